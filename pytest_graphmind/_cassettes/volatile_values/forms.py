"""How each kind of volatile value is written. A value only ever stands for another of its own form."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from ..._options import VolatileKind


@dataclass(frozen=True)
class Form:
    # As the option has it.
    kind: VolatileKind
    # What stands in its place while requests are compared.
    mask: str
    pattern: re.Pattern[str]
    # How far it is from one value to another, if values of this form follow each other as days do.
    step: Callable[[str, str], int | None] = lambda old, new: None
    is_one_to_one: bool = True
    # Whether a value that both runs have is the same thing in both, rather than chance.
    identifies: bool = True
    # Whether this run's value is what it looks like.
    is_genuine: Callable[[str], bool] = lambda value: True


def _days(layouts: Iterable[str], old: str, new: str) -> int | None:
    for layout in layouts:
        with suppress(ValueError):
            first, second = (
                datetime.strptime(re.sub(r"^[A-Za-z]+day,? |^\w{3}, |,", "", it), layout) for it in (old, new)
            )
            return (second - first).days
    return None


def _count(old: str, new: str) -> int | None:
    """For numbered names, such as job-7."""
    first, second = (re.fullmatch(r"(\D*)([0-9]{1,18})(\D*)", value) for value in (old, new))
    is_alike = first and second and first.group(1, 3) == second.group(1, 3)
    return int(second[2]) - int(first[2]) if first and second and is_alike else None


def _direction(old: str, new: str) -> int:
    return 1 if new > old else -1


_NAME = r"/[\w.@~-]+"
_USUAL_TMP_PATH = rf"(?:{_NAME})*/pytest-of-[\w.@-]+/pytest-\d+(?:/popen-gw\d+)?{_NAME}"


def _is_made_by_pytest(path: str) -> bool:
    """Below a `--basetemp`, only the link that pytest puts beside its folders tells them from others."""
    with suppress(OSError):
        return bool(re.fullmatch(_USUAL_TMP_PATH, path) or any(Path(path).parent.glob("*current")))
    return False


def _date(mask: str, pattern: str, *layouts: str) -> Form:
    return Form("date", mask, re.compile(pattern), partial(_days, layouts))


def _timestamp(mask: str, pattern: str) -> Form:
    return Form("timestamp", mask, re.compile(pattern), _direction, is_one_to_one=False)


_HEX = "[0-9a-fA-F]"
_DAY, _MONTH = r"(?:[12]\d|3[01]|0?[1-9])", r"(?:1[0-2]|0?[1-9])"
_ISO_DATE = r"(?<!\d)[12]\d{3}-(?:1[0-2]|0[1-9])-(?:[12]\d|3[01]|0[1-9])"
_MONTH_NAME = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?"
    "|(?:Nov|Dec)(?:ember)?)"
)
_WEEKDAY = r"\b(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day,?|,) )?"
_MINUTE, _SECOND = r"(?:[01]\d|2[0-3]):[0-5]\d", r":[0-5]\d(?:\.\d+|,\d{3}\b)?"
_NUMBER = r"\d{1,9}(?:\.\d+)?(?:e-\d\d)?"
_FORMS = [
    Form("uuid", "<uuid>", re.compile(rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}")),
    # The version and variant of a random one keep most digests, which tell of content, from passing for it.
    Form(
        "uuid", "<uuid in hex>", re.compile(r"(?<![0-9a-f])[0-9a-f]{12}[47][0-9a-f]{3}[89ab][0-9a-f]{15}(?![0-9a-f])")
    ),
    _date("<date>", rf"{_ISO_DATE}(?!\d)", "%Y-%m-%d"),
    _date("<date, month first>", rf"{_WEEKDAY}{_MONTH_NAME} {_DAY},? [12]\d{{3}}\b", "%B %d %Y", "%b %d %Y"),
    _date("<date, day first>", rf"{_WEEKDAY}{_DAY} {_MONTH_NAME},? [12]\d{{3}}\b", "%d %B %Y", "%d %b %Y"),
    _date("<date, year first>", rf"(?<!\d)[12]\d{{3}}/{_MONTH}/{_DAY}(?!\d)", "%Y/%m/%d"),
    _date(
        "<date, year last>", rf"(?<![\d/.]){_DAY}([/.]){_DAY}\1[12]\d{{3}}(?!\d)", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y"
    ),
    _timestamp("<timestamp>", rf"{_ISO_DATE}[T ]{_MINUTE}(?:{_SECOND})?(?:Z|[+-]\d\d:?\d\d)?(?!\d)"),
    _timestamp("<timestamp, time of day>", rf"(?<![\d:]){_MINUTE}{_SECOND}(?!:?\d)"),
    # Without its fraction it could be any number.
    _timestamp("<timestamp in seconds>", r"(?<![\d.])1[5-9]\d{8}\.\d+"),
    # Not minutes, hours or days alone: in a prompt those are terms, and nothing that was measured.
    Form(
        "duration",
        "<duration>",
        re.compile(
            rf"(?<![\w.+/-])(?!\d{{3}}0s)(?:\d+h ?)?(?:\d+m ?)?{_NUMBER} ?"
            r"(?:[nuµμm]?s|secs?|(?:milli|micro)?seconds?)\b"
            r"|(?<![\d:])\d:[0-5]\d:[0-5]\d\.\d{6}\b"
        ),
        is_one_to_one=False,
        identifies=False,
    ),
    Form(
        "tmp_path",
        "<tmp_path>",
        re.compile(rf"(?<![\w.@~-])(?:(?:{_NAME})+/test_\w*\d|{_USUAL_TMP_PATH}(?<=\d))(?![\w@~-]|\.\w)"),
        is_genuine=_is_made_by_pytest,
    ),
]


def forms_of(kinds: Iterable[VolatileKind]) -> list[Form]:
    kinds = list(kinds)
    patterns = [kind for kind in kinds if isinstance(kind, re.Pattern)]
    own = [Form(pattern, f"<volatile {number}>", pattern, _count) for number, pattern in enumerate(patterns, 1)]
    return own + [form for form in _FORMS if form.kind in kinds]

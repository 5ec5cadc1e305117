"""Differences between JSON values, by path, worded to fit a terminal."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

ABSENT: object = type("Absent", (), {"__repr__": lambda self: "(absent)"})()

Path = tuple[str | int, ...]


class Difference(NamedTuple):
    path: Path
    old: object
    new: object

    @property
    def where(self) -> str:
        return clip(printable(dotted(self.path)), 120)

    def brief(self) -> str:
        """The changed words alone, such as `"helpful" -> "friendly"`."""
        old, new = self.old, self.new
        if isinstance(old, str) and isinstance(new, str):
            start, tail = changed_words(old, new)
            old, new = old[start : len(old) - tail], new[start : len(new) - tail]
            if (start or tail) and not (old and new):
                return f"added {show(new, 40)}" if new else f"removed {show(old, 40)}"
        return f"{show(old, 40)} -> {show(new, 40)}"

    def sides(self, width: int = 100) -> tuple[str, str]:
        """Both values, cut to the part around their first difference."""
        old, new = _text(self.old), _text(self.new)
        start = 0 if max(len(old), len(new)) <= width else max(0, shared_length(old, new) - width // 3)
        lead = "..." if start else ""
        return lead + printable(clip(old[start:], width)), lead + printable(clip(new[start:], width))


def differences(old: object, new: object, path: Path = ()) -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            yield from differences(pair[0], pair[1], (*path, index))
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Difference(path, old, new)


def places(value: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Every value with its path. An object or an array comes after what it holds."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, step))
    yield path, value


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the start that two sequences share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


def dotted(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def show(value: object, width: int = 100) -> str:
    return printable(clip(_text(value), width))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], limit: int, wrap: Callable[[str], str] = str, noun: str = "") -> list[str]:
    """As many as the limit allows, and then how many more there are."""
    more = len(items) - limit
    rest = count(more, f"more {noun}") if noun else f"{more:,} more"
    return [*map(wrap, items[:limit]), *[f"and {rest}"] * (more > 0)]


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def printable(text: str) -> str:
    """Escapes whatever could steer a terminal or hide in it."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _text(value: object) -> str:
    return repr(value) if value is ABSENT else json.dumps(value, ensure_ascii=False, default=repr)


def changed_words(old: str, new: str) -> tuple[int, int]:
    """How many characters the two share at each end, in whole words."""
    start = shared_length(old, new)
    while start and old[start - 1].isalnum():
        start -= 1
    tail = shared_length(old[start:][::-1], new[start:][::-1])
    while tail and old[-tail].isalnum():
        tail -= 1
    return start, tail

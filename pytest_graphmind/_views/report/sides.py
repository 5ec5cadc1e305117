"""Two texts side by side, with the words that differ marked."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from ..._base.diff import shared_length
from ..._base.json_values import Json, JsonObject

_CONTEXT_LINES, _MAX_ROWS = 4, 300
_CONTEXT_CHARACTERS, _CHANGED_CHARACTERS = 300, 4000
# Matching is quadratic. Past the first number of lines or words it goes by the rare ones, and past the second the
# whole changed stretch is marked.
_MAX_EXACT, _MAX_MATCHED = 300, 8000
_ESCAPE = re.compile(r"\\.")
_WORD = re.compile(r"\w+|\W")

# A side of a row is None, or pieces of text of which every second one is marked. A number is that many lines left out.
Row = int | JsonObject


def comparable(value: Json) -> str:
    """The lines of a prompt are lines here too."""
    if isinstance(value, str):
        return value
    text = json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)
    return _ESCAPE.sub(lambda escape: "\\n\n" if escape[0] == "\\n" else escape[0], text)


def rows(old: str, new: str) -> list[Row]:
    before, after = old.split("\n"), new.split("\n")
    result: list[Row] = []
    stretches = list(_stretches(before, after))
    for index, (same, left, right) in enumerate(stretches):
        if same:
            result += _context(left, _CONTEXT_LINES * (index > 0), _CONTEXT_LINES * (index < len(stretches) - 1))
        else:
            pairs = list(zip_longest(left, right))
            room = max(0, _MAX_ROWS - len(result))
            result += [_changed(*pair) for pair in pairs[:room]]
            result += [{"omitted": len(pairs) - room}] if len(pairs) > room else []
    return result


def _stretches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[bool, Sequence[str], Sequence[str]]]:
    head = shared_length(old, new)
    tail = shared_length(old[head:][::-1], new[head:][::-1])
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    yield True, old[:head], new[:head]
    if (size := max(len(left), len(right))) > _MAX_MATCHED:
        yield False, left, right
    else:
        for tag, a, a_end, b, b_end in SequenceMatcher(None, left, right, autojunk=size > _MAX_EXACT).get_opcodes():
            yield tag == "equal", left[a:a_end], right[b:b_end]
    yield True, old[len(old) - tail :], new[len(new) - tail :]


def _context(lines: Sequence[str], head: int, tail: int) -> list[Row]:
    def same(some: Sequence[str]) -> list[Row]:
        return [{"same": _shortened(line, _CONTEXT_CHARACTERS)} for line in some]

    skipped = len(lines) - head - tail
    if skipped < 4:
        return same(lines)
    return [*same(lines[:head]), skipped, *same(lines[len(lines) - tail :])]


def words(old: str, new: str) -> tuple[list[str], list[str]]:
    """Each text as pieces, of which every second one is not in the other."""
    sides = [""], [""]
    for same, *stretches in _stretches(_WORD.findall(old), _WORD.findall(new)):
        for pieces, text in zip(sides, map("".join, stretches), strict=True):
            if same:
                pieces[-1] += text
            elif text and len(pieces) > 1 and pieces[-1] in ("", " "):  # One phrase reads better than its words.
                pieces[-2] += pieces[-1] + text
                pieces[-1] = ""
            elif text:
                pieces += [text, ""]
    return sides


def _changed(old: str | None, new: str | None) -> Row:
    limits = _CONTEXT_CHARACTERS, _CHANGED_CHARACTERS
    left, right = (
        [_shortened(text, limits[at % 2]) for at, text in enumerate(side)] for side in words(old or "", new or "")
    )
    return {"old": None if old is None else [*left], "new": None if new is None else [*right]}


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"

"""Values as text to read. Each must have been scrubbed whole before, since no scrubber knows a piece of a secret."""

from __future__ import annotations

import json
import re
from typing import TypeAlias

from ..._base.diff import clip
from ..._base.json_values import Json, JsonObject
from ..._cassettes import files

# A part of the page, which `assets/transcript.js` draws by its `kind`.
Item: TypeAlias = JsonObject

_LONGEST, _LONGEST_SUMMARY, _LINE = 400_000, 100, 72
_ENCODED = re.compile(r"(data:[\w/+.;=-]+,)?(?=.*\d)[A-Za-z0-9+/_-]{200,}=*")


def item(kind: str, **fields: Json) -> Item:
    return {"kind": kind, **{name: value for name, value in fields.items() if value}}


def table(title: str, head: list[str], rows: list[list[Json]], note: str = "") -> Item:
    """A section of an entry. `assets/entry.js` says what a cell may be."""
    return item("table", title=title, head=[*head], rows=[*rows], note=note)


def link(text: str, entry: str) -> JsonObject:
    return {"text": text, "link": entry}


def shortened(text: str) -> str:
    more, half = len(text) - _LONGEST, _LONGEST // 2
    return text if more <= 0 else f"{text[:half]}\n… {more:,} characters left out …\n{text[-half:]}"


def brief(text: str) -> str:
    return clip(" ".join(text[: 4 * _LONGEST_SUMMARY].split()), _LONGEST_SUMMARY)


def parsed(text: str) -> Json:
    """Agents mostly report JSON."""
    try:
        return files.parse_json(text)
    except files.Unreadable:
        return text


def pretty(value: Json) -> str:
    """Like JSON, but what is short stays on one line, and a long text stands as it was written."""
    return shortened(value if isinstance(value, str) else _laid_out(value, ""))


def _laid_out(value: Json, indent: str) -> str:
    if isinstance(value, str) and len(value) > _LINE:
        encoded = _ENCODED.fullmatch(value)
        return f"<{encoded[1] or ''}{len(value):,} characters of encoded data>" if encoded else f'"{value}"'
    inner = indent + "  "
    if isinstance(value, dict):
        ends, parts = "{}", [f"{_laid_out(name, '')}: {_laid_out(each, inner)}" for name, each in value.items()]
    elif isinstance(value, list):
        ends, parts = "[]", [_laid_out(each, inner) for each in value]
    else:
        return json.dumps(value, ensure_ascii=False)
    if len(indent) + len(line := ", ".join(parts)) <= _LINE and "\n" not in line:
        return ends[0] + line + ends[1]
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{ends[1]}" if parts else ends

"""The stored form of a graph: an indented tree, one fact a line, which can be read back."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._base.json_values import Json, JsonObject

HEADER = "# graphmind graph 1"
NEW_CONVERSATION = "(new conversation)"
# Facts whose values are our own words. All others are JSON.
_IN_WORDS = ("decision", "fault", "status", "stops", "fails")
_LONGEST_TEXT, _LONGEST_VALUE, _KEPT = 200, 400, 120
# Spelled out, because what Python calls printable changes with its version.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\xa0\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff]")
_BARE_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_HEAD = re.compile(r"(run|step|tool|server tool|asks for|node) ")
_STUB = re.compile(r"(.*)\.\.\. <(\d+) characters, sha256 [0-9a-f]{16}>", re.DOTALL)
_decode = json.JSONDecoder().raw_decode


@dataclass
class GraphEntry:
    """A run, a step or a tool. A step's name is its number among its siblings."""

    kind: str
    name: str = ""
    arguments: JsonObject | None = None
    facts: list[tuple[str, Json]] = field(default_factory=list)
    children: list[GraphEntry] = field(default_factory=list)
    opens_conversation: bool = False
    # For drawing only, and not stored: chains of one stage ran side by side.
    stage: int = 0
    chain: int = 0

    @property
    def call(self) -> str:
        if self.arguments is None:
            return label(self.name)
        listed = ", ".join(f"{label(name)}={literal(value)}" for name, value in sorted(self.arguments.items()))
        return f"{label(self.name)}({listed})"

    def lines(self, numbered: bool = True) -> Iterator[str]:
        head = f"{self.kind} {self.call}" if numbered or self.kind != "step" else "step"
        yield f"{head} {NEW_CONVERSATION}" if self.opens_conversation and numbered else head
        for name, value in self.facts:
            yield f"  {name}: {worded(name, value)}"
        for child in self.children:
            yield from (f"  {line}" for line in child.lines(numbered))

    def walk(self) -> Iterator[GraphEntry]:
        yield self
        for child in self.children:
            yield from child.walk()


def worded(fact: str, value: Json) -> str:
    return _visible(str(value)) if fact in _IN_WORDS else literal(value)


def literal(value: Json) -> str:
    return _visible(json.dumps(value, ensure_ascii=False, sort_keys=True))


def label(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else literal(name)


def _visible(text: str) -> str:
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def clipped(value: Json) -> Json:
    """A long value keeps its start, and a digest of the whole, so that a change anywhere in it still shows."""
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else _stub(value, value)
    if isinstance(value, dict):
        short: Json = {key: clipped(item) for key, item in value.items()}
    elif isinstance(value, list):
        short = [clipped(item) for item in value]
    else:
        return value
    if len(json.dumps(short, ensure_ascii=False)) <= _LONGEST_VALUE:
        return short
    return _stub(json.dumps(value, ensure_ascii=False, sort_keys=True), value)


def _stub(text: str, value: Json) -> str:
    digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
    return f"{text[:_KEPT]}... <{len(text)} characters, sha256 {digest}>"


def unclipped(text: str) -> tuple[str, int]:
    """As much of a value's text as was kept, and the length of the whole."""
    stub = _STUB.fullmatch(text)
    return (stub[1], int(stub[2])) if stub else (text, len(text))


def dumps(entries: list[GraphEntry]) -> str:
    return "\n".join([HEADER, *(line for entry in entries for line in entry.lines())])


def tidy(text: str) -> str:
    """Undoes what editors and git do to a text file."""
    return "\n".join(line.rstrip(" \t\r") for line in text.removeprefix("\ufeff").split("\n") if line.strip())


def loads(text: str) -> list[GraphEntry]:
    """Raises ValueError, with the line, if this is not the text of a graph."""
    header, *lines = tidy(text).split("\n")
    if header != HEADER:
        raise ValueError(f"its first line is not {HEADER!r}")
    root = GraphEntry("root")
    parents = [root]
    for number, line in enumerate(lines, 2):
        content = line.lstrip(" ")
        depth = (len(line) - len(content)) // 2
        try:
            parent = parents[depth]
            if head := _HEAD.match(content):
                parent.children.append(_read_head(head[1], content, head.end()))
                parents[depth + 1 :] = parent.children[-1:]
            else:
                name, value = content.split(": ", 1)
                parent.facts.append((name, value if name in _IN_WORDS else json.loads(value)))
        except (ValueError, IndexError, RecursionError):
            raise ValueError(f"line {number} is not part of a graph") from None
    return root.children


def _read_head(kind: str, text: str, at: int) -> GraphEntry:
    name, at = _read_name(text, at)
    entry = GraphEntry(kind, name, opens_conversation=text[at:] == f" {NEW_CONVERSATION}")
    if text.startswith("(", at):
        entry.arguments = {}
        at += 1
        while text[at] != ")":
            name, at = _read_name(text, at + 2 * text.startswith(", ", at))
            entry.arguments[name], at = _decode(text, at + 1)
    return entry


def _read_name(text: str, at: int) -> tuple[str, int]:
    if bare := _BARE_NAME.match(text, at):
        return bare[0], bare.end()
    name, at = _decode(text, at)
    return str(name), at

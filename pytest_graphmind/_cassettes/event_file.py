"""The events of a run as they are stored: scrubbed, and linear in the length of the conversation."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .._base.diff import dotted, shared_length
from .._base.event_log import RawEvent
from .._wire.dialects import DEFAULT
from ..events import _PAYLOADS, Event, Payload
from . import files
from .scrub import Scrubber

Envelope = dict[str, Any]

# The protocol's own words, which a `scrub` pattern must not touch.
_VOCABULARY = {"kind", "status", "point", "reason", "action", "by", "cause", "sources", "pauseId", "sdk"}
_CASSETTE_START = re.compile(r'\s*(\{\s*"(format|calls|version|interactions)"|(interactions|requests|version):)')


def stored_form(events: Iterable[RawEvent], scrubber: Scrubber) -> list[Envelope]:
    """Envelopes that are safe to write anywhere.

    A step's input holds only the messages added since the previous step of its invocation, with
    `messagesBefore` counting the rest. It leaves out a `system` or `tools` that has not changed.
    """
    envelopes = []
    previous: dict[str, dict[str, Any]] = {}
    deltas: dict[tuple[Any, str], list[dict[str, str]]] = defaultdict(list)
    for event in events:
        payload = event.payload
        if event.type == "node.token":
            payload = {**payload, "deltas": [dict(delta) for delta in payload["deltas"]]}
            for delta in payload["deltas"]:
                deltas[payload.get("callId"), delta["t"]].append(delta)
        else:
            if event.type == "node.started" and payload["kind"] == "llm" and isinstance(payload.get("input"), dict):
                invocation = payload["instanceId"].rpartition(":")[0]
                earlier, previous[invocation] = previous.get(invocation, {}), payload["input"]
                payload = {**payload, "input": _added(payload["input"], earlier)}
            payload = _scrubbed(payload, scrubber, event.type in _PAYLOADS)
        kind = event.type if event.type in _PAYLOADS else scrubber.text(event.type)
        envelopes.append({**event.to_wire(), "type": kind, "payload": payload})
    for (_, channel), parts in deltas.items():
        pieces = scrubber.pieces([delta["v"] for delta in parts], is_json=channel == "tool-args")
        for delta, piece in zip(parts, pieces, strict=True):
            delta["v"] = piece
    return envelopes


def _added(current: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    messages, before = current.get("messages", []), earlier.get("messages", [])
    known = shared_length(messages, before)
    while known < min(len(messages), len(before)) and (
        DEFAULT.without_cache_marks(messages[known]) == DEFAULT.without_cache_marks(before[known])
    ):
        known += 1
    kept = {
        name: value for name, value in current.items() if name not in ("system", "tools") or earlier.get(name) != value
    }
    return {**kept, "messages": messages[known:], "messagesBefore": known}


def _scrubbed(payload: dict[str, Any], scrubber: Scrubber, is_standard: bool) -> dict[str, Any]:
    if not is_standard:
        return scrubber.mapping(payload, lambda value: scrubber.value(value, user_data=True))
    result = {}
    of_tool = str(payload.get("nodeId", "tool:")).startswith("tool:")
    for name, value in payload.items():
        if name == "error" and isinstance(value, dict):
            value = {key: text for key, text in value.items() if key != "stack"}  # It names this machine's folders.
        if name in _VOCABULARY:
            result[name] = value
        elif of_tool and name == "input":
            result[name] = scrubber.arguments(value)
        else:
            user_data = name == "meta" or (of_tool and name == "output")
            result[name] = scrubber.value(value, user_data)
    return result


def dumps(envelopes: Iterable[Envelope]) -> str:
    return files.with_escapes("".join(json.dumps(envelope, ensure_ascii=False) + "\n" for envelope in envelopes))


def load(path: Path) -> list[Envelope]:
    """The envelopes of a file. Each field that `events` types is of that type."""
    with files.reading(path):
        text = files.read_text(path)
        if _CASSETTE_START.match(text):
            raise files.Unreadable("it is a cassette; its events are in the .events.ndjson file beside it")
        # Not splitlines(), which also breaks at characters that a JSON string may hold.
        lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip().split("\n")
        if lines[0].strip() in ("[", "{") and len(lines) > 1:
            raise files.Unreadable("it is indented JSON, but an events file has one whole event on each line")
        return [_envelope(line, number) for number, line in enumerate(lines, 1) if line.strip()]


def _envelope(line: str, number: int) -> Envelope:
    try:
        envelope = files.parse_json(line)
    except files.Unreadable as error:
        cause = str(error)
        raise files.Unreadable(f"line {number}{cause[6:] if cause.startswith('line 1,') else ': ' + cause}") from None
    if not isinstance(envelope, dict) or "gm" not in envelope or not isinstance(envelope.get("type"), str):
        raise files.Unreadable(f"line {number} is not an event")
    if type(envelope["gm"]) is int and envelope["gm"] > 1:
        raise files.Unreadable(
            f"line {number} has a newer format version, {envelope['gm']}, and this release reads 1; "
            "upgrade pytest-graphmind"
        )
    try:
        _PAYLOADS.get(envelope["type"], Payload).model_validate(envelope.get("payload"), strict=True)
        Event.model_validate(envelope, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = dotted(first["loc"]) or "payload"
        raise files.Unreadable(f"line {number} is not an event: {place}: {first['msg']}") from None
    return envelope

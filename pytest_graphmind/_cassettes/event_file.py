"""The events of a run as they are stored: scrubbed, and linear in the length of the conversation."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from .._base.diff import dotted, shared_length
from .._base.event_log import Envelope, RawEvent
from .._base.json_values import Json, JsonObject, as_list, objects_in
from .._wire.dialects import DEFAULT
from ..errors import CassetteError
from ..events import _PAYLOADS, Event, Payload
from . import files
from .scrub import Scrubber

# The protocol's own words, which a `scrub` pattern must not touch.
_VOCABULARY = {"kind", "status", "point", "reason", "action", "by", "cause", "sources", "pauseId", "sdk"}
_REPEATED = DEFAULT.VOCABULARY.repeated
_CASSETTE_START = re.compile(r'\s*(\{\s*"(format|calls|version|interactions)"|(interactions|requests|version):)')


def stored_form(events: Iterable[RawEvent], scrubber: Scrubber) -> list[Envelope]:
    """Envelopes that are safe to write anywhere.

    A step's input holds only the messages added since the previous step of its invocation, with
    `messagesBefore` counting the rest. It leaves out a system prompt or tools that have not changed.
    """
    shortened = []
    previous: dict[str, JsonObject] = {}
    for event in events:
        if step := _step_input(event):
            invocation, whole = step
            event = event._replace(payload={**event.payload, "input": _news(whole, previous.get(invocation, {}))})
            previous[invocation] = whole
        shortened.append(event)
    return [event.to_wire() for event in scrubbed(shortened, scrubber)]


def with_whole_inputs(envelopes: Iterable[Envelope]) -> Iterator[RawEvent]:
    """Puts back what `stored_form` leaves out."""
    previous: dict[str, JsonObject] = {}
    for envelope in envelopes:
        event = RawEvent(envelope["seq"], envelope["ts"], envelope["runId"], envelope["type"], envelope["payload"])
        match _step_input(event):
            case invocation, {"messagesBefore": int(known), "messages": list(added), **rest}:
                earlier = previous.get(invocation, {})
                whole = {name: value for name, value in earlier.items() if name in _REPEATED} | rest
                previous[invocation] = {**whole, "messages": as_list(earlier.get("messages"))[:known] + added}
                event = event._replace(payload={**event.payload, "input": previous[invocation]})
        yield event


def _step_input(event: RawEvent) -> tuple[str, JsonObject] | None:
    """The invocation and the input, if the event starts a step."""
    match event.type, event.payload:
        case "node.started", {"kind": "llm", "instanceId": str(step), "input": dict(given)}:
            return f"{event.run_id} {step.rpartition(':')[0]}", given
    return None


def _news(current: JsonObject, earlier: JsonObject) -> JsonObject:
    messages, before = as_list(current.get("messages")), as_list(earlier.get("messages"))
    known = shared_length(messages, before)
    while known < min(len(messages), len(before)) and (
        DEFAULT.without_cache_marks(messages[known]) == DEFAULT.without_cache_marks(before[known])
    ):
        known += 1
    kept = {name: value for name, value in current.items() if name not in _REPEATED or earlier.get(name) != value}
    return {**kept, "messages": messages[known:], "messagesBefore": known}


def scrubbed(events: Iterable[RawEvent], scrubber: Scrubber) -> list[RawEvent]:
    """Copies of the events. The tokens of one call are scrubbed as one text."""
    result = []
    deltas: dict[tuple[str, Json], list[JsonObject]] = defaultdict(list)
    for event in events:
        if event.type == "node.token":
            copies = [dict(delta) for delta in objects_in(event.payload["deltas"])]
            payload: JsonObject = {**event.payload, "deltas": copies}
            for delta in copies:
                deltas[str(payload.get("callId")), delta["t"]].append(delta)
        else:
            payload = _scrubbed(event.payload, scrubber, event.type in _PAYLOADS)
        kind = event.type if event.type in _PAYLOADS else scrubber.text(event.type)
        result.append(event._replace(type=kind, payload=payload))
    for (_, channel), parts in deltas.items():
        pieces = scrubber.pieces([str(delta["v"]) for delta in parts], is_json=channel == "tool-args")
        for delta, piece in zip(parts, pieces, strict=True):
            delta["v"] = piece
    return result


def _scrubbed(payload: JsonObject, scrubber: Scrubber, is_standard: bool) -> JsonObject:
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
        elif of_tool and name == "output":
            result[name] = scrubber.result(value)
        else:
            result[name] = scrubber.value(value, user_data=name == "meta")
    return result


def needs_scrubbing(path: Path, scrubber: Scrubber) -> bool:
    """Whether a file holds what would not be written now. Its streamed text is also in the replies."""
    try:
        payloads = [(event["type"], event["payload"]) for event in load(path) if event["type"] != "node.token"]
    except CassetteError:
        return path.exists() and path.stat().st_size > 0  # A run may have had no events.
    return any(_scrubbed(payload, scrubber, kind in _PAYLOADS) != payload for kind, payload in payloads)


def dumps(envelopes: Iterable[Envelope]) -> str:
    return files.with_escapes("".join(json.dumps(envelope, ensure_ascii=False) + "\n" for envelope in envelopes))


def name_owner(envelopes: list[Envelope], owner: str) -> None:
    for first in envelopes[:1]:
        first["payload"] = {**first["payload"], "owner": owner}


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
    return cast(Envelope, envelope)

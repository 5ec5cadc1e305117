"""The events of a run as they are stored: scrubbed, and linear in the length of the conversation."""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from .._base.diff import dotted, shared_length
from .._base.event_log import Envelope, RawEvent
from .._base.json_values import Json, JsonObject, as_list, as_object, objects_in
from .._wire.dialects import DEFAULT, VOCABULARIES
from ..errors import CassetteError
from ..events import _PAYLOADS, Event, Payload
from . import files
from .scrub import Scrubber

# The protocol's own words, which a `scrub` pattern must not touch.
_VOCABULARY = {"kind", "status", "point", "reason", "action", "by", "cause", "sources", "pauseId", "sdk"}
_REPEATED = [*dict.fromkeys(name for words in VOCABULARIES for name in words.repeated)]
_MAX_REPEATED = 20_000_000
_CASSETTE_START = re.compile(r'\s*(\{\s*"(format|calls|version|interactions)"|(interactions|requests|version):)')


def stored_form(events: Iterable[RawEvent], scrubber: Scrubber) -> list[Envelope]:
    """Envelopes that are safe to write anywhere. A step's input refers back to what earlier steps have sent."""
    shortener, shortened = _Shortener(), []
    references: dict[int, JsonObject] = {}
    for event in events:
        if step := _step_input(event):
            news, references[event.seq] = shortener.split(event.seq, *step)
            event = event._replace(payload={**event.payload, "input": news})
        shortened.append(event)
    safe = scrubbed(shortened, scrubber)
    # These numbers come in last, where no `scrub` pattern can reach them.
    for event in safe:
        if event.seq in references:
            as_object(event.payload["input"]).update(references[event.seq])
    return [event.to_wire() for event in safe]


class _Shortener:
    """Writes each stretch of a history once, wherever in it something changes. docs/formats.md has the layout."""

    def __init__(self) -> None:
        # Steps share their messages, so each is read once. The events keep them alive.
        self._texts: dict[int, str] = {}
        self._previous: dict[str, tuple[JsonObject, list[str]]] = {}
        self._histories: dict[int, list[str]] = {}
        # The latest step and index at which each message stood, with the one that followed it.
        self._places: dict[tuple[str, str], tuple[int, int]] = {}

    def _text(self, message: Json) -> str:
        if id(message) not in self._texts:
            self._texts[id(message)] = json.dumps(DEFAULT.without_cache_marks(message), sort_keys=True)
        return self._texts[id(message)]

    def split(self, seq: int, invocation: str, given: JsonObject) -> tuple[JsonObject, JsonObject]:
        """What is new in the input of a step, and the references to the rest."""
        messages = as_list(given.get("messages"))
        texts = [self._text(message) for message in messages]
        earlier, before = self._previous.get(invocation, ({}, []))
        at = known = shared_length(texts, before)
        new, repeats = [], []
        while at < len(texts):
            # The last message is what the step is about, so it is always there to read.
            if at < len(texts) - 2 and (place := self._places.get((texts[at], texts[at + 1]))):
                source, start = place
                length = shared_length(texts[at:-1], self._histories[source][start:])
                repeats.append({"at": at, "seq": source, "start": start, "stop": start + length})
                at += length
            else:
                new.append(messages[at])
                at += 1
        self._previous[invocation], self._histories[seq] = (given, texts), texts
        self._places.update({pair: (seq, index) for index, pair in enumerate(itertools.pairwise(texts))})
        kept = {name: value for name, value in given.items() if name not in _REPEATED or earlier.get(name) != value}
        return {**kept, "messages": new}, {
            "messagesBefore": known,
            **({"messagesRepeated": repeats} if repeats else {}),
        }


def left_out(given: JsonObject) -> int:
    """How many messages a stored input only refers to."""
    known = given.get("messagesBefore")
    return (known if isinstance(known, int) else 0) + sum(stop - start for _, _, start, stop in _repeats(given))


def _repeats(given: JsonObject) -> Iterator[tuple[int, int, int, int]]:
    for repeat in as_list(given.get("messagesRepeated")):
        match repeat:
            case {"at": int(at), "seq": int(seq), "start": int(start), "stop": int(stop)}:
                yield at, seq, start, stop


def with_whole_inputs(envelopes: Iterable[Envelope]) -> Iterator[RawEvent]:
    """Puts back what `stored_form` leaves out. Raises Unreadable."""
    previous: dict[str, JsonObject] = {}
    histories: dict[int, list[Json]] = {}
    total = 0
    for event in map(RawEvent.from_wire, envelopes):
        match _step_input(event):
            case invocation, {"messagesBefore": int(known), "messages": list(added), **rest}:
                earlier = previous.get(invocation, {})
                messages = as_list(earlier.get("messages"))[:known] + added
                for at, seq, start, stop in _repeats(rest):
                    messages[at:at] = repeated = histories.get(seq, [])[start:stop]
                    # References can double a history at each step.
                    if (total := total + len(repeated)) > _MAX_REPEATED:
                        raise files.Unreadable(f"its steps repeat more than {_MAX_REPEATED:,} messages, the limit")
                rest.pop("messagesRepeated", None)
                whole = {name: value for name, value in earlier.items() if name in _REPEATED} | rest
                previous[invocation], histories[event.seq] = {**whole, "messages": messages}, messages
                event = event._replace(payload={**event.payload, "input": previous[invocation]})
        yield event


def _step_input(event: RawEvent) -> tuple[str, JsonObject] | None:
    """The invocation and the input, if the event starts a step."""
    match event.type, event.payload:
        case "node.started", {"kind": "llm", "instanceId": str(step), "input": dict(given)}:
            return f"{event.run_id} {step.rpartition(':')[0]}", given
    return None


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
        files.refuse_conflict(text := files.read_text(path))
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

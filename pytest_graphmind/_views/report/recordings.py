"""The transcript of a harness, of a cassette, of an events file, or of a cassette with its events."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.event_log import Envelope, RawEvent
from ..._base.json_values import JsonObject, as_object
from ..._cassettes import event_file, files, store
from ..._cassettes.recording import Recording
from ..._cassettes.scrub import Scrubber
from ..._engine.state.calls import ToolCall
from ..._engine.state.steps import StepCall
from ..._wire.request import Part
from ..graph.nodes import Node, gather
from . import talks
from .runs import Transcriber

if TYPE_CHECKING:
    from ..._engine.session import Session

_EVENTS = re.compile(r'\s*\{[^\n]*"gm"\s*:\s*\d+[^\n]*\}[ \t\r]*(\n|$)')
_NO_CASSETTE = "Events keep each reply's text and calls. Its thinking and citations are in the cassette."
_NO_START = "This file lacks the start of its run."


def of_session(session: Session) -> JsonObject:
    others = [exchange for exchange in session.playback.state.this_run().exchanges if not exchange.request.is_step]
    others = store.scrubbed(Recording(others), session.scrubber).exchanges
    envelopes, calls = session.stored_events(), list(session.journal.calls)
    root, parts = gather(envelopes), dict[int, Part]()
    known = {str(call.id): talks.of_step(call) for call in calls if isinstance(call, StepCall)}
    said = {step: known.get(str(step.started.get("callId"))) or talks.of_events(step, parts) for step in _steps(root)}
    held = {pause: output for call in calls if isinstance(call, ToolCall) for pause, output in call.held_outputs}
    run = Transcriber(said, session.scrubber, held).run(root, envelopes, others)
    is_cut = envelopes and envelopes[0]["seq"] > 1
    return _noted(run, [f"A live harness keeps only its last {len(envelopes):,} events."] if is_cut else [])


def of_file(path: Path) -> JsonObject:
    scrubber = Scrubber()
    scrubber.learn_from_environment()
    with files.reading(path):
        is_events = path.suffix in (".ndjson", ".jsonl") or _EVENTS.match(files.read_text(path)[:10_000])
    if is_events:
        return _noted(_of_events(path, Recording(), scrubber) or {}, [_NO_CASSETTE])
    recording, beside = store.load(path), store.companion(path, store.EVENTS)
    run = _of_events(beside, store.scrubbed(recording, scrubber), scrubber) if beside.exists() else None
    notes = [f"{beside.name} does not tell of all these calls, so it is not shown."] * (beside.exists() and not run)
    return _noted(run or of_recording(recording, scrubber), notes)


def of_recording(recording: Recording, scrubber: Scrubber) -> JsonObject:
    safe = store.scrubbed(recording, scrubber)
    root, said = gather([]), {}
    for seq, talk in enumerate(talks.of_exchanges(safe.exchanges), 1):
        ending: JsonObject = {"status": "ok" if talk.succeeded else "error"}
        start, end = (RawEvent(seq, 0, "", "", payload).to_wire() for payload in (JsonObject(), ending))
        root.children.append(step := Node("llm", "step", start, {}, end=end))
        said[step] = talk
    lost = recording.passed_over
    notes = [f"Requests to other services that could not be read: {lost}."] if lost else []
    # The results of the others are in the conversation.
    asked = {block.name for talk in said.values() for block in talk.said}
    served = [result for result in safe.tool_results if result.name not in asked]
    return _noted(Transcriber(said, scrubber).run(root, (), safe.exchanges, served), notes)


def _of_events(path: Path, recording: Recording, scrubber: Scrubber) -> JsonObject | None:
    """None if they leave out a step of the recording."""
    # Another program may have written the file, and a report gets passed around.
    events = event_file.scrubbed(map(RawEvent.from_wire, event_file.load(path)), scrubber)
    safe = [event._replace(payload=as_object(scrubber.value(event.payload, user_data=True))) for event in events]
    with files.reading(path):
        envelopes: list[Envelope] = [e.to_wire() for e in event_file.with_whole_inputs(map(RawEvent.to_wire, safe))]
    root, parts, recorded = gather(envelopes), dict[int, Part](), talks.of_exchanges(recording.exchanges)
    said = {step: talks.with_recorded(talks.of_events(step, parts), recorded) for step in _steps(root)}
    if recorded:
        return None
    run = Transcriber(said, scrubber).run(root, envelopes, recording.exchanges)
    return _noted(run, [_NO_START] if envelopes and envelopes[0]["seq"] > 1 else [])


def _steps(root: Node) -> list[Node]:
    return sorted((node for node in root.walk() if node.kind == "llm"), key=lambda node: node.start["seq"])


def _noted(run: JsonObject, notes: Iterable[str]) -> JsonObject:
    text = " ".join([str(run.get("note", "")), *notes]).strip()
    return {**run, "note": text} if text else run

"""The events of a file: an events file's own, those beside a cassette, or as many as a cassette alone implies."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..._base.event_log import STEP, Envelope, RawEvent
from ..._base.json_values import JsonObject, as_object
from ..._cassettes import event_file, files, store
from ..._cassettes.recording import Exchange
from ..._cassettes.scrub import Scrubber
from ..._engine.state.steps import shown_reply, shown_request, shown_usage
from ..._wire.dialects import KEY_VARIABLES, dialect_of, reply_in

_EVENTS = re.compile(r'\s*\{[^\n]*"gm"\s*:\s*\d+[^\n]*\}[ \t\r]*(\n|$)')


def events_of(path: Path) -> tuple[list[Envelope], bool]:
    """Also says whether they are real, and so have times."""
    scrubber = Scrubber()
    scrubber.learn(map(os.environ.get, KEY_VARIABLES))
    with files.reading(path):
        is_events = path.suffix in (".ndjson", ".jsonl") or _EVENTS.match(files.read_text(path)[:10_000])
    if not is_events:
        recording = store.scrubbed(store.load(path), scrubber)
        beside = store.companion(path, ".events.ndjson")
        if not beside.exists():
            steps = [exchange for exchange in recording.exchanges if exchange.request.is_step]
            server_tools: dict[str, JsonObject] = {}
            implied = (event for at, step in enumerate(steps) for event in _implied(str(at), step, server_tools))
            raw = [RawEvent(seq, 0, "run", *event) for seq, event in enumerate(implied, 1)]
            return event_file.stored_form(raw, scrubber), False
        path = beside
    # Another program may have written the file, and a report gets passed around.
    events = event_file.scrubbed(map(RawEvent.from_wire, event_file.load(path)), scrubber)
    safe = (event._replace(payload=as_object(scrubber.value(event.payload, user_data=True))) for event in events)
    return [event.to_wire() for event in safe], True


def _implied(number: str, exchange: Exchange, server_tools: dict[str, JsonObject]) -> Iterator[tuple[str, JsonObject]]:
    request, response = exchange.request, exchange.response
    step = {"nodeId": STEP, "instanceId": f"recording:s{number}"}
    given = {**request.portable_body, **shown_request(request)}
    yield "node.started", {**step, "kind": "llm", "name": "step", "input": given}
    reply = reply_in(response, dialect_of(request))
    if not (reply and reply.raw):
        error = {"name": f"HTTP {response.status}", "message": response.content.decode(errors="replace")}
        yield "node.error", {**step, "error": error}
        yield "node.finished", {**step, "status": "error", "sources": ["recorded"]}
        return
    for call in reply.server_requests:
        tool = server_tools[call.id] = {"nodeId": f"tool:{call.name}", "instanceId": call.id, "serverExecuted": True}
        place: JsonObject = {"parentId": STEP, "toolUseIndex": call.index}
        yield "node.started", {**tool, **place, "kind": "tool", "name": call.name, "input": call.input}
    for result in reply.server_results:
        if started := server_tools.pop(result.id, None):
            yield "node.finished", {**started, "status": "error" if result.failed else "ok", "output": result.output}
    usage, output = shown_usage(reply.usage.counts()), shown_reply(reply, response.ended is None)
    yield "node.finished", {**step, "status": "ok", "sources": ["recorded"], "usage": usage, "output": output}

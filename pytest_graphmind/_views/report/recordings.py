"""The events of a file: an events file's own, those beside a cassette, or as many as a cassette alone implies."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._base.event_log import RawEvent
from ..._base.json_values import as_object
from ..._cassettes import event_file, files, store
from ..._cassettes.event_file import Envelope
from ..._cassettes.recording import Exchange
from ..._cassettes.scrub import Scrubber
from ..._wire.anthropic.messages import blocks_of, text_of
from ..._wire.dialects import dialect_of, reply_in

_EVENTS = re.compile(r'\s*\{[^\n]*"gm"\s*:\s*\d+[^\n]*\}[ \t\r]*(\n|$)')
_USAGE = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadTokens",
    "cache_creation_input_tokens": "cacheCreationTokens",
}


def events_of(path: Path) -> tuple[list[Envelope], bool]:
    """Also says whether they are real, and so have times."""
    scrubber = Scrubber()
    with files.reading(path):
        is_events = path.suffix in (".ndjson", ".jsonl") or _EVENTS.match(files.read_text(path)[:10_000])
    if not is_events:
        recording = store.scrubbed(store.load(path), scrubber)
        beside = store.companion(path, ".events.ndjson")
        if not beside.exists():
            steps = [exchange for exchange in recording.exchanges if exchange.request.is_step]
            implied = (event for number, step in enumerate(steps) for event in _implied(str(number), step))
            raw = [RawEvent(seq, 0, "run", *event) for seq, event in enumerate(implied, 1)]
            return event_file.stored_form(raw, scrubber), False
        path = beside
    # Another program may have written the file, and a report gets passed around.
    return [as_object(scrubber.value(event, user_data=True)) for event in event_file.load(path)], True


def _implied(number: str, exchange: Exchange) -> Iterator[tuple[str, dict[str, Any]]]:
    response, message = (
        exchange.response,
        reply.raw if (reply := reply_in(exchange.response, dialect_of(exchange.request))) else {},
    )
    step = {"nodeId": "llm:step", "instanceId": f"recording:s{number}"}
    request = {**exchange.request.portable_body, "messages": [part.value for part in exchange.request.messages or ()]}
    yield "node.started", {**step, "kind": "llm", "name": "step", "input": request}
    blocks = blocks_of(message)
    for index, block in enumerate(blocks):
        if block.get("type") in ("server_tool_use", "mcp_tool_use"):
            name = str(block.get("name"))
            tool = {"nodeId": f"tool:{name}", "instanceId": str(block.get("id")), "serverExecuted": True}
            result = next((other for other in blocks if other.get("tool_use_id") == block.get("id")), {})
            place = {"parentId": "llm:step", "toolUseIndex": index}
            yield "node.started", {**tool, **place, "kind": "tool", "name": name, "input": block.get("input")}
            yield "node.finished", {**tool, "status": "ok", "output": result.get("content")}
    if not message:
        error = {"name": f"HTTP {response.status}", "message": response.content.decode(errors="replace")}
        yield "node.error", {**step, "error": error}
        yield "node.finished", {**step, "status": "error", "sources": ["recorded"]}
        return
    counts = as_object(message.get("usage"))
    usage = {field: counts[name] for name, field in _USAGE.items() if type(counts.get(name)) is int}
    calls = [block for block in blocks if block.get("type") == "tool_use"]
    output = {"text": text_of(message), "stopReason": message.get("stop_reason"), "toolCalls": calls}
    output["incomplete"] = response.ended is not None
    yield "node.finished", {**step, "status": "ok", "sources": ["recorded"], "usage": usage, "output": output}

"""To and from the blocks in which a test writes a reply, which are also what a person is shown.

These translations are for looking and for scripts. What is stored and matched is the raw wire.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from ..._base.json_values import Json, JsonObject, as_object, objects_in
from ..anthropic.replies import as_reply, without_ids
from ..meaning import ModelReply, Reply, ToolRequest, Usage

STOP_REASONS = {"stop": "end_turn", "tool-calls": "tool_use", "length": "max_tokens", "content-filter": "refusal"}


def content_blocks(content: Json) -> list[Json]:
    if isinstance(content, list):
        return [*map(_part_block, content)]
    return [] if content in (None, "") else [{"type": "text", "text": content}]


def _part_block(part: Json) -> Json:
    match part:
        case {"type": "text" | "input_text" | "output_text"}:
            rest = others(as_object(part), "annotations", "logprobs")
            return {**rest, "type": "text", "citations": citations(as_object(part).get("annotations"))}
        case {"type": "thinking", "thinking": list(parts)}:
            return thinking_block("".join(str(each.get("text", "")) for each in objects_in(parts)))
    return part


def citations(annotations: Json) -> list[Json]:
    cited = [as_object(each.get("url_citation")) or each for each in objects_in(annotations)]
    return [{"title": each.get("title") or each.get("filename"), "url": each.get("url")} for each in cited]


def thinking_block(text: str) -> JsonObject:
    return {"type": "thinking", "thinking": text} if text else {"type": "redacted_thinking"}


def call_block(request: ToolRequest, kind: str = "tool_use") -> JsonObject:
    broken = {} if request.input_text is None else {"partial_json": request.input_text}
    return {"type": kind, "id": request.id, "name": request.name, "input": request.input, **broken}


def result_block(id: str, content: Json) -> JsonObject:
    shown = content_blocks(content) if isinstance(content, list) else content
    return {"type": "tool_result", "tool_use_id": id, "content": shown}


def others(fields: JsonObject, *known: str) -> JsonObject:
    """The fields that say something, beside the known ones."""
    return {name: item for name, item in fields.items() if name not in known and item not in (None, [])}


def arguments_text(block: JsonObject) -> str:
    """Those of a scripted call, as the model would write them."""
    if isinstance(text := block.get("partial_json", block.get("input")), str):
        return text
    return json.dumps(block.get("input"), ensure_ascii=False, separators=(",", ":"))


def scripted_usage(scripted: Reply) -> Usage:
    counts = as_object(scripted.details.get("usage"))
    return Usage(*[count if type(count := counts.get(name)) is int else None for name in Usage._fields])


def whole_reply(said: ModelReply, blocks: Iterable[Json]) -> Reply:
    """A reply that is given as the API wrote it. Its own dialect sends it so, and another sends its text and calls."""
    kept = [others(block, "citations") for block in objects_in([*blocks]) if block.get("type") in ("text", "tool_use")]
    usage = {"usage": counts} if (counts := said.usage.counts()) else {}
    portable = as_reply({"content": kept, "stop_reason": STOP_REASONS.get(said.finish_reason), **usage})
    return replace(portable, verbatim=said.raw, source=repr(said.raw))


def repeated_reply(whole: Reply, keep_ids: bool) -> Reply:
    if keep_ids:
        return replace(whole, id=str(as_object(whole.verbatim).get("id") or "") or None)
    return without_ids(whole.blocks)

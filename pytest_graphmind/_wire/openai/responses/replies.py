"""A scripted reply as a response, and a response as a scripted reply."""

from __future__ import annotations

from ...._base.json_values import Json, JsonObject, as_list
from ...meaning import Reply
from ..blocks import arguments_text, repeated_reply, scripted_usage, whole_reply
from ..content import usage_body
from .items import reply as read
from .reading import shown_reply

_INCOMPLETE = {
    **dict.fromkeys(
        ("max_tokens", "model_context_window_exceeded", "length", "max_output_tokens"), "max_output_tokens"
    ),
    **dict.fromkeys(("refusal", "content_filter"), "content_filter"),
}


def scripted(value: JsonObject) -> Reply | None:
    if not isinstance(value.get("output"), list):
        return None
    return whole_reply(read(value), as_list(shown_reply(value).get("content")))


def repeated(body: JsonObject, keep_ids: bool) -> Reply:
    whole = scripted({"output": [], **body, "usage": None})  # Its tokens were counted when it was played.
    assert whole
    return repeated_reply(whole, keep_ids)


def render(reply: Reply, model: str | None, number: int) -> JsonObject:
    # With a recorded reply's id, a changed reply would pass for it in a history that the server holds.
    id, usage = reply.id or f"resp_scripted_{number}", usage_body(scripted_usage(reply), "input", "output")
    reason = _INCOMPLETE.get(reply.stop_reason or "")
    body: JsonObject = {
        "id": id,
        "object": "response",
        "created_at": 1,
        "model": reply.details.get("model", model or "scripted"),
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    if reply.verbatim and "output" in reply.verbatim:
        return {**body, **reply.verbatim, "id": id, "usage": reply.verbatim.get("usage") or usage}
    output = [_item(block, f"scripted_{number}_{index}") for index, block in enumerate(reply.blocks)]
    if reason and output and "status" in output[-1]:
        output[-1] = {**output[-1], "status": "incomplete"}
    return {**body, "output": output, "usage": usage}


def _item(block: JsonObject, tag: str) -> JsonObject:
    """A block of any other kind is one of the API's own items."""
    part: Json
    match block["type"]:
        case "tool_use":
            call = {"call_id": block.get("id") or f"call_{tag}", "name": block.get("name")}
            call["arguments"] = arguments_text(block)
            return {"id": f"fc_{tag}", "type": "function_call", "status": "completed", **call}
        case "thinking" | "redacted_thinking":
            summary = [{"type": "summary_text", "text": text} for text in [block.get("thinking")] if text]
            return {"id": f"rs_{tag}", "type": "reasoning", "summary": summary, "encrypted_content": tag}
        case "text":
            part = {"type": "output_text", "text": block.get("text"), "annotations": [], "logprobs": []}
        case "refusal" | "output_text":
            part = block
        case _:
            return block
    return {"id": f"msg_{tag}", "type": "message", "status": "completed", "role": "assistant", "content": [part]}

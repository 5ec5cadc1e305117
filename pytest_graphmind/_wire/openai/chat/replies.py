"""A scripted reply as a completion, and a completion as a scripted reply."""

from __future__ import annotations

from ...._base.json_values import Json, JsonObject, as_list
from ....errors import UsageError
from ...meaning import Reply
from ..blocks import arguments_text, repeated_reply, scripted_usage, whole_reply
from ..content import usage_body
from .messages import reply as read
from .reading import shown_reply

_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "pause_turn"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
# The field of a message that each kind of block adds to. The block's text is under the name of its kind.
_FIELDS = {"text": "content", "thinking": "reasoning_content", "refusal": "refusal"}


def scripted(value: JsonObject) -> Reply | None:
    if not isinstance(value.get("choices"), list):
        return None
    return whole_reply(read(value), as_list(shown_reply(value).get("content")))


def repeated(body: JsonObject, keep_ids: bool) -> Reply:
    whole = scripted({"choices": [], **body, "usage": None})  # Its tokens were counted when it was played.
    assert whole
    return repeated_reply(whole, keep_ids)


def render(reply: Reply, model: str | None, number: int) -> JsonObject:
    id, usage = reply.id or f"chatcmpl-scripted-{number}", usage_body(scripted_usage(reply), "prompt", "completion")
    body: JsonObject = {"id": id, "object": "chat.completion", "created": 1, "model": model or "scripted"}
    if reply.verbatim and "choices" in reply.verbatim:
        return {**body, **reply.verbatim, "id": id, "usage": reply.verbatim.get("usage") or usage}
    message: JsonObject = {"role": "assistant", "content": None, "refusal": None}
    calls: list[Json] = []
    for index, block in enumerate(reply.blocks):
        if (kind := str(block["type"])) in _FIELDS:
            message[_FIELDS[kind]] = f"{message.get(_FIELDS[kind]) or ''}{block.get(kind, '')}"
        elif kind == "tool_use":
            function = {"name": block.get("name"), "arguments": arguments_text(block)}
            call_id = block.get("id") or f"call_scripted_{number}_{index}"
            calls.append({"id": call_id, "type": "function", "function": function})
        elif kind in ("function", "custom"):
            calls.append(block)
        elif kind != "redacted_thinking":
            raise UsageError(
                f"a reply of Chat Completions has no place for a {kind!r} block. "
                "Use strings, tool_use(...) and thinking(...), or give a whole completion."
            )
    message |= {"tool_calls": calls} if calls else {}
    stop = reply.stop_reason or ("tool_use" if calls else "end_turn")
    choice: Json = {"index": 0, "message": message, "logprobs": None, "finish_reason": _FINISH_REASONS.get(stop, stop)}
    return {**body, "model": reply.details.get("model", body["model"]), "choices": [choice], "usage": usage}

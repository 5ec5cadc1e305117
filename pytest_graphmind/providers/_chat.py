"""Between the Messages API's shapes, in which a history is kept, and those of Chat Completions."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

from .._base.json_values import Json, JsonObject, as_text, objects_in
from .._wire.meaning import ToolRequest
from .._wire.openai import chat
from .._wire.openai.blocks import STOP_REASONS
from .._wire.openai.chat.messages import THINKING
from ..errors import UsageError
from ..rules import _request as wire
from ..rules._binding import digest
from ..rules._openai import LONGEST_CHAT_ID
from ..rules._request import Block, Data, as_object, blocks_of
from ..rules._vendors import OPENAI
from ._shape import room_for
from ._types import Request

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# Each is for the budgets from its number up.
_EFFORTS = (("high", 16384), ("medium", 4096), ("low", 0))
# In this API, these take tools only with their reasoning switched off.
_TOOLS_WITHOUT_REASONING = re.compile(r"gpt-5\.[4-9]")


def chat_body(request: Request, model: str, parallel_tool_calls: bool) -> dict[str, object]:
    system = [_part(block) for block in blocks_of(request.system, "system")]
    messages = [{"role": "system", "content": _content(system)}] * bool(system)
    for index, message in enumerate(request.messages):
        blocks = blocks_of(message.get("content"), f"messages[{index}].content")
        is_reply = message.get("role") == "assistant"
        messages += _said(message, blocks, model) if is_reply else _told(message.get("role"), blocks, model)
    # OpenAI's newer models take only the first name, and some other servers only the second.
    limit = "max_completion_tokens" if OPENAI.answers(model, None) else "max_tokens"
    body: dict[str, object] = {"model": model, limit: room_for(request), "messages": messages}
    if request.stop_sequences:
        body["stop"] = list(request.stop_sequences)
    if request.tools:
        body["tools"] = [*map(_tool, request.tools)]
        choice = request.tool_choice or {}
        if choice:
            named = {"type": "function", "function": {"name": choice.get("name")}}
            body["tool_choice"] = _CHOICES.get(as_text(choice.get("type")), named)
        if not parallel_tool_calls or choice.get("disable_parallel_tool_use"):
            body["parallel_tool_calls"] = False
        if _TOOLS_WITHOUT_REASONING.match(model):
            body["reasoning_effort"] = "none"
    if (budget := request.thinking_budget) is not None:
        body["reasoning_effort"] = next((effort for effort, least in _EFFORTS if budget >= least), "low")
    elif request.temperature is not None:
        body["temperature"] = request.temperature
    return body


def _tool(tool: Data) -> Data:
    if "input_schema" not in tool:
        raise UsageError(f"openai() cannot offer {tool.get('name')!r}: only Claude knows a tool with no input_schema")
    given = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
    return {"type": "function", "function": {**given, "parameters": tool["input_schema"]}}


def _call_id(id: str, model: str) -> str:
    return f"call_{digest(id)[:24]}" if len(id) > LONGEST_CHAT_ID and OPENAI.answers(model, None) else id


def _said(message: Data, blocks: list[Block], model: str) -> list[dict[str, object]]:
    parts = [_part(block) for block in blocks if block.type not in ("tool_use", *wire.THINKING)]
    said: dict[str, object] = {"role": "assistant", "content": "".join(as_text(it.get("text")) for it in parts) or None}
    calls = [
        {
            "id": _call_id(block.text("id"), model),
            "type": "function",
            "function": {
                "name": block.text("name"),
                "arguments": json.dumps(block.data.get("input"), ensure_ascii=False),
            },
        }
        for block in blocks
        if block.type == "tool_use"
    ]
    # Some servers need their own thinking back in the middle of a tool loop.
    if calls and as_object(message.get("replay")).get("model") == model:
        thinking = "".join(block.text("thinking") for block in blocks if not block.text("signature"))
        said |= {THINKING[0]: thinking} if thinking else {}
    return [said | {"tool_calls": calls}] if calls else [said] * bool(said["content"])


def _told(role: object, blocks: list[Block], model: str) -> Iterator[dict[str, object]]:
    """Each result is a message of its own. It holds only text, so its pictures and files follow in the next."""
    rest: list[Data] = []
    for block in blocks:
        if block.type != "tool_result":
            rest.append(_part(block))
            continue
        parts = [*map(_part, blocks_of(block.data.get("content"), f"{block.path}.content"))]
        text = "\n".join(as_text(part["text"]) for part in parts if "text" in part)
        rest += [part for part in parts if "text" not in part]
        content = f"Error: {text}" if block.data.get("is_error") else text
        yield {"role": "tool", "tool_call_id": _call_id(block.text("tool_use_id"), model), "content": content}
    if rest or not blocks:
        yield {"role": role, "content": _content(rest)}


def _content(parts: list[Data]) -> object:
    return parts[0].get("text", parts) if len(parts) == 1 else parts or ""


def _part(block: Block) -> Data:
    source = as_object(block.data.get("source"))
    inline = f"data:{source.get('media_type')};base64,{source.get('data')}"
    match block.type, source.get("type"):
        case "text", _:
            return {"type": "text", "text": block.text()}
        case "image", "base64" | "url":
            return {"type": "image_url", "image_url": {"url": source.get("url") or inline}}
        case "document", "text":
            return {"type": "text", "text": source.get("data")}
        case "document", "base64":
            return {"type": "file", "file": {"filename": block.text("title") or "document.pdf", "file_data": inline}}
    kind = f"{block.type!r} block" + f" whose source is a {source.get('type')!r}" * bool(source)
    raise UsageError(f"openai() cannot send {block.path}: Chat Completions has nothing like a {kind}")


def as_message(completion: JsonObject) -> JsonObject | None:
    choices = objects_in(completion.get("choices"))
    if not choices or not isinstance(said := choices[0].get("message"), Mapping):
        return None
    reply = chat.reply(completion)
    thinking = next(filter(None, (as_text(said.get(name)) for name in THINKING)), "")
    content: list[Json] = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
    content += [{"type": "text", "text": reply.text}, *(_use(call, reply.id) for call in reply.requests)]
    return {
        "id": completion.get("id"),
        "model": reply.model,
        "content": content,
        "stop_reason": STOP_REASONS.get(reply.finish_reason, reply.stop_reason),
        "usage": reply.usage.counts(),
    }


def _use(call: ToolRequest, reply_id: str) -> JsonObject:
    # A call that came with no id needs one that no other turn has.
    id = f"call_{digest([reply_id, call.index])[:24]}" if call.id == f"unnamed_{call.index}" else call.id
    block: JsonObject = {"type": "tool_use", "id": id, "name": call.name}
    if call.input_text is None and isinstance(call.input, dict):
        return {**block, "input": call.input}
    return {**block, "input": {}, "partial_json": call.input_text or json.dumps(call.input)}

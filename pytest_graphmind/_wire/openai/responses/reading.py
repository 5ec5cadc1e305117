"""Items and replies as a person is shown them."""

from __future__ import annotations

from functools import partial

from ...._base.json_values import Json, JsonObject, as_list, as_object, objects_in
from ...anthropic import reading
from ...blocks import Block
from ...request import Request
from ..blocks import call_block, content_blocks, others, result_block, thinking_block
from ..wording import OpenAIWording
from .items import is_call, is_hosted, kind_of, outcome_of, request_of, turn


def shown_message(message: Json) -> Json:
    if not isinstance(message, dict):
        return message
    said, kind = turn(message), kind_of(message)
    role = message.get("role") or ("assistant" if said.by_model else "user")
    if kind == "message":
        blocks = content_blocks(message.get("content"))
    elif kind == "reasoning":
        parts = objects_in(message.get("summary")) + objects_in(message.get("content"))
        blocks = [thinking_block("\n".join(str(part.get("text") or "") for part in parts))]
    elif said.reports:
        blocks = [result_block(report.id, outcome_of(message).output) for report in said.reports]
    elif is_call(message) and is_hosted(message):
        id, output, failed = outcome_of(message)
        result = {"type": "server_tool_result", "tool_use_id": id, "content": output, "is_error": failed}
        blocks = [call_block(request_of(message, 0), "server_tool_use"), *[result] * bool(output or failed)]
    else:
        blocks = [*map(call_block, said.requests)] or [others(message, "status")]
    return {"role": role, "content": blocks}


def shown_reply(body: JsonObject) -> JsonObject:
    if not isinstance(items := body.get("output"), list):
        return {}
    blocks = [block for item in items for block in as_list(as_object(shown_message(item)).get("content"))]
    return {"content": blocks, "error": body.get("error")}


wording = partial(OpenAIWording, shown_message, shown_reply)


def instruction_blocks(request: Request) -> list[Block]:
    return message_blocks({"role": "system", "content": request.get("instructions")})


def message_blocks(message: Json) -> list[Block]:
    return reading.message_blocks(shown_message(message))


def reply_blocks(body: JsonObject) -> list[Block]:
    return reading.reply_blocks(shown_reply(body))

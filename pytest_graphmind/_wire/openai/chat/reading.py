"""Messages and replies as a person is shown them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...._base.json_values import Json, JsonObject, as_object, objects_in
from ...anthropic import reading
from ...blocks import Block, Kind, Speaker
from ...request import Request
from ..blocks import call_block, citations, content_blocks, others, result_block, thinking_block
from ..content import text_of
from ..wording import OpenAIWording
from .messages import THINKING, turn

_IN_BLOCKS = (
    "role",
    "content",
    "refusal",
    "annotations",
    "tool_calls",
    "function_call",
    "reasoning_details",
    *THINKING,
)


def shown_message(message: Json) -> Json:
    if not isinstance(message, dict) or "role" not in message:
        return message
    said = turn(message)
    if said.reports:
        return {"role": "user", "content": [result_block(report.id, report.content) for report in said.reports]}
    blocks = content_blocks(message.get("content"))
    if blocks and (cited := citations(message.get("annotations"))):
        blocks[-1] = {**as_object(blocks[-1]), "citations": cited}
    thoughts = [text for name in THINKING if (text := text_of(message.get(name)))]
    if details := objects_in(message.get("reasoning_details")):
        thoughts.append("".join(text_of(each.get("text") or each.get("summary")) for each in details))
    refusals = [{"type": "refusal", "refusal": text} for text in [message.get("refusal")] if text]
    content = [*map(thinking_block, thoughts[:1]), *blocks, *refusals, *map(call_block, said.requests)]
    return {"role": message["role"], "content": content, **others(message, *_IN_BLOCKS)}


def shown_reply(body: JsonObject) -> JsonObject:
    choices = objects_in(body.get("choices"))
    said = [as_object(shown_message({"role": "assistant", **as_object(each.get("message"))})) for each in choices]
    if not said:
        return {} if body.get("object") != "chat.completion" else {"content": []}
    return {**said[0], **({"other choices": [each["content"] for each in said[1:]]} if said[1:] else {})}


wording = partial(OpenAIWording, shown_message, shown_reply)


def instruction_blocks(request: Request) -> list[Block]:
    return []


def message_blocks(message: Json) -> list[Block]:
    blocks = reading.message_blocks(shown_message(message))
    if author := as_object(message).get("name"):
        blocks = [replace(block, name=f"from {author}") if block.kind is Kind.TEXT else block for block in blocks]
    media = [(name, value) for name in ("audio", "images") if (value := as_object(message).get(name))]
    filled = [(name, value) for name, value in media if not isinstance(value, dict) or any(value.values())]
    return blocks + [Block(Kind.OTHER, Speaker.MODEL, name=name, value=value) for name, value in filled]


def reply_blocks(body: JsonObject) -> list[Block]:
    blocks: list[Block] = []
    for number, choice in enumerate(objects_in(body.get("choices")), 1):
        said = message_blocks({"role": "assistant", **as_object(choice.get("message"))})
        if number > 1:  # The agent runs none of its calls.
            said = [
                Block(Kind.TEXT, Speaker.MODEL, each.text or f"{each.name} {each.value}", f"choice {number}")
                for each in said
            ]
        blocks += said
    return blocks

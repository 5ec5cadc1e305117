"""`reply`, `tool_use` and `thinking`. A test writes its replies in this dialect's blocks."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pydantic import BaseModel
from pydantic_core import from_json

from ..._base.json_values import Json, JsonObject, as_object
from ...errors import UsageError
from ..meaning import Reply
from .messages import blocks_of

# A message's id is made anew: with a recorded reply's, a changed reply would pass for it in a server-held thread.
_NO_DETAILS = ("id", "type", "role", "content", "stop_reason")


class CutArguments(dict[str, Json]):
    """Arguments whose JSON `text` breaks off. A stream delivers that text, and a plain reply what is whole of it."""

    def __init__(self, text: str = "") -> None:
        self.text = text
        with contextlib.suppress(ValueError):
            # A number at the very end may have gone on.
            self.update(as_object(from_json(text.rstrip("0123456789.+-"), allow_partial=True)))


def tool_use(name: str, input: Mapping[str, object] | str | None = None, *, id: str | None = None) -> dict[str, object]:
    """A block in which the model calls a tool. The id is made up unless you give one.

    A string is the JSON text of the arguments, which may break off.
    """
    if not isinstance(name, str) or not isinstance(input, Mapping | str | None):
        raise UsageError(f"tool_use() takes a name and a mapping of arguments, not {name!r} and {input!r}")
    return {"type": "tool_use", "id": id, "name": name, "input": input if isinstance(input, str) else dict(input or {})}


def thinking(text: str) -> dict[str, object]:
    """A thinking block with a made-up signature."""
    return {"type": "thinking", "thinking": text, "signature": None}


def reply(*blocks: str | Mapping[str, object] | BaseModel, stop_reason: str | None = None) -> Reply:
    """One reply of the model, made of strings, `tool_use(...)`, `thinking(...)` and raw content blocks.

    It stops with `tool_use` if it calls a tool, and otherwise with `end_turn`.
    """
    given = [*map(unwrapped, blocks)]
    for block in given:
        if not isinstance(block, str) and not (isinstance(block, Mapping) and "type" in block):
            raise UsageError(f"reply() takes strings, tool_use(...), thinking(...) and content blocks, not {block!r}")
    plain = tuple(
        as_plain_json({"type": "text", "text": block} if isinstance(block, str) else block) for block in given
    )
    arguments = [*map(_source, plain), *[f"stop_reason={stop_reason!r}"] * bool(stop_reason)]
    return Reply(plain, stop_reason, f"reply({', '.join(arguments)})")


def unwrapped(value: object) -> object:
    """One of the SDK's objects as it came over the wire, without what the SDK has parsed out of it."""
    if not isinstance(value, BaseModel):
        return value
    fields = value.model_dump(by_alias=True, exclude_unset=True, exclude={"parsed_output"}, mode="json", warnings=False)
    if fields.get("type") == "message":
        fields["content"] = [*map(unwrapped, getattr(value, "content", ()))]
    return fields


def as_plain_json(value: object) -> JsonObject:
    def plain(item: object) -> object:
        if not isinstance(item, Mapping | BaseModel):
            raise TypeError(f"{item!r} is not one")
        return dict(item) if isinstance(item, Mapping) else unwrapped(item)

    try:
        return as_object(json.loads(json.dumps(value, allow_nan=False, default=plain)))
    except (TypeError, ValueError) as error:
        raise UsageError(f"a model can only reply with JSON values: {error}") from None


def _source(block: JsonObject) -> str:
    match block:
        case {"type": "text", "text": text} if len(block) == 2:
            return repr(text)
        case {"type": "thinking", "thinking": text, "signature": None}:
            return f"thinking({text!r})"
        case {"type": "tool_use", "id": None, "name": name, "input": arguments}:
            return f"tool_use({name!r}, {arguments!r})"
    return repr(block)


def as_reply(value: object) -> Reply:
    """Accepts a reply, a single block, or a whole message as the API, the SDK or a debugger writes it."""
    if isinstance(value, Reply):
        return value
    value = unwrapped(value)
    if isinstance(value, Mapping) and isinstance(value.get("content"), list) and value.get("type") in (None, "message"):
        return _whole(
            as_plain_json({**value, "content": None}), reply(*value["content"], stop_reason=value.get("stop_reason"))
        )
    if isinstance(value, str) or (isinstance(value, Mapping) and "type" in value):
        return reply(value)
    raise UsageError(f"a model step is answered with reply(...), not with {value!r}")


def _whole(message: JsonObject, content: Reply) -> Reply:
    details: JsonObject = {name: item for name, item in message.items() if name not in _NO_DETAILS and item is not None}
    if not isinstance(details.get("usage", {}), dict):
        raise UsageError(f"the usage of a message is a mapping of counts, not {details['usage']!r}")
    source = repr({"content": [*content.blocks], "stop_reason": content.stop_reason, **details})
    return replace(content, source=source, details=details) if details else content


def as_written(scripted: Reply) -> JsonObject:
    """For an event. It leaves out the ids and signatures that are yet to be made up."""
    blocks = [{key: item for key, item in block.items() if item is not None} for block in scripted.blocks]
    return {"content": blocks, "stop_reason": scripted.stop_reason, **scripted.details}


def reply_of_event(value: Json) -> Reply:
    scripted = as_reply(value)
    blanks = {"tool_use": {"id": None}, "thinking": {"signature": None}}
    blocks = [{**block, **blanks.get(str(block["type"]), {}), **block} for block in scripted.blocks]
    return _whole(scripted.details, reply(*blocks, stop_reason=scripted.stop_reason))


def repeated(body: JsonObject, keep_ids: bool) -> Reply:
    if keep_ids:  # The next request of a server-held thread names the reply's.
        # Its tokens were counted when it was played.
        return replace(as_reply({**body, "usage": None}), id=str(body.get("id") or "") or None)
    return without_ids(block for block in blocks_of(body) if block.get("type") in ("text", "tool_use"))


def without_ids(blocks: Iterable[JsonObject]) -> Reply:
    return reply(*({**block, "id": None} if "id" in block else block for block in blocks))


def render(reply: Reply, model: str | None, number: int) -> JsonObject:
    content = [dict(block) for block in reply.blocks]
    for index, block in enumerate(content):
        if block["type"] == "tool_use" and not block.get("id"):
            block["id"] = f"toolu_scripted_{number}_{index}"
        if block["type"] == "server_tool_use" and not block.get("id"):
            block["id"] = f"srvtoolu_scripted_{number}_{index}"
        if index and block.get("tool_use_id", "") is None:
            block["tool_use_id"] = content[index - 1].get("id")
        if block["type"] == "tool_use" and isinstance(text := block.get("input"), str):
            block["input"] = CutArguments(text)
        if block["type"] == "thinking" and block.get("signature") is None:
            block["signature"] = f"scripted-signature-{number}-{index}"
    calls_tools = any(block["type"] == "tool_use" for block in content)
    return {
        "id": reply.id or f"msg_scripted_{number}",
        "type": "message",
        "role": "assistant",
        "model": model or "scripted",
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if calls_tools else "end_turn"),
        "stop_sequence": None,
        **reply.details,
        "usage": {"input_tokens": 0, "output_tokens": 0, **as_object(reply.details.get("usage"))},
    }

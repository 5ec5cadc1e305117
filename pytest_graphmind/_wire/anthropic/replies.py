"""Scripted model replies: `reply`, `tool_use` and `thinking`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import UsageError

Block = dict[str, Any]


def tool_use(name: str, input: Mapping[str, Any] | None = None, *, id: str | None = None) -> Block:
    """A block in which the model calls a tool. The id is made up unless you give one."""
    if not isinstance(name, str) or not isinstance(input, Mapping | None):
        raise UsageError(f"tool_use() takes a name and a mapping of arguments, not {name!r} and {input!r}")
    return {"type": "tool_use", "id": id, "name": name, "input": dict(input or {})}


def thinking(text: str) -> Block:
    """A thinking block with a made-up signature."""
    return {"type": "thinking", "thinking": text, "signature": None}


def reply(*blocks: str | Mapping[str, Any], stop_reason: str | None = None) -> Reply:
    """One reply of the model, made of strings, `tool_use(...)`, `thinking(...)` and raw content blocks.

    It stops with `tool_use` if it calls a tool, and otherwise with `end_turn`.
    """
    for block in blocks:
        if not isinstance(block, str) and not (isinstance(block, Mapping) and "type" in block):
            raise UsageError(f"reply() takes strings, tool_use(...), thinking(...) and content blocks, not {block!r}")
    content = [{"type": "text", "text": block} if isinstance(block, str) else dict(block) for block in blocks]
    try:
        return Reply(tuple(json.loads(json.dumps(content, allow_nan=False))), stop_reason)
    except (TypeError, ValueError) as error:
        raise UsageError(f"a model can only reply with JSON values: {error}") from None


@dataclass(frozen=True)
class Reply:
    blocks: tuple[Block, ...]
    stop_reason: str | None = None

    def to_message(self, model: str | None, number: int) -> dict[str, Any]:
        """The Messages API's JSON. Ids come from `number`, so a recording that echoes them replays."""
        content = [dict(block) for block in self.blocks]
        for index, block in enumerate(content):
            if block["type"] == "tool_use" and not block.get("id"):
                block["id"] = f"toolu_scripted_{number}_{index}"
            if block["type"] == "thinking" and block.get("signature") is None:
                block["signature"] = f"scripted-signature-{number}-{index}"
        calls_tools = any(block["type"] == "tool_use" for block in content)
        return {
            "id": f"msg_scripted_{number}",
            "type": "message",
            "role": "assistant",
            "model": model or "scripted",
            "content": content,
            "stop_reason": self.stop_reason or ("tool_use" if calls_tools else "end_turn"),
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def __repr__(self) -> str:
        """Source that builds this reply."""
        arguments = [_source(block) for block in self.blocks]
        if self.stop_reason:
            arguments.append(f"stop_reason={self.stop_reason!r}")
        return f"reply({', '.join(arguments)})"


def _source(block: Block) -> str:
    match block:
        case {"type": "text", "text": text} if len(block) == 2:
            return repr(text)
        case {"type": "thinking", "thinking": text, "signature": None}:
            return f"thinking({text!r})"
        case {"type": "tool_use", "id": None, "name": name, "input": arguments}:
            return f"tool_use({name!r}, {arguments!r})"
    return repr(block)


def as_reply(value: object) -> Reply:
    """Accepts a reply, a single block, or a whole message as the API or a debugger writes it."""
    if isinstance(value, Reply):
        return value
    if isinstance(value, Mapping) and isinstance(value.get("content"), list) and value.get("type") in (None, "message"):
        return reply(*value["content"], stop_reason=value.get("stop_reason"))
    if isinstance(value, str) or (isinstance(value, Mapping) and "type" in value):
        return reply(value)
    raise UsageError(f"a model step is answered with reply(...), not with {value!r}")

"""Between a whole reply and the events that stream it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# The field of each delta type that holds a piece of text.
DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "signature_delta": "signature",
    "compaction_delta": "content",
}


def blocks_of(message: Any) -> list[Json]:
    """The content blocks of a message, whatever else a malformed one holds."""
    content = message.get("content") if isinstance(message, dict) else None
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def text_of(message: Any) -> str:
    if isinstance(message, dict) and isinstance(message.get("content"), str):
        return str(message["content"])
    return "".join(str(block.get("text") or "") for block in blocks_of(message) if block.get("type") == "text")


class MessageBuilder:
    """Joins stream events into the reply. It passes over whatever it does not know."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[Any, Json] = {}
        self._pieces: dict[Any, dict[str, list[str]]] = {}

    def feed(self, event: Json) -> tuple[str, str] | None:
        """Returns the field and the text that a delta adds."""
        try:
            kind = event["type"]
            if kind == "content_block_delta":
                delta = event["delta"]
                field = DELTA_FIELDS.get(delta["type"])
                if field and type(piece := delta[field]) is str:
                    self._pieces[event["index"]].setdefault(field, []).append(piece)
                    return field, piece
                if delta["type"] == "citations_delta":
                    block = self._blocks[event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            elif kind == "content_block_start":
                self._blocks[event["index"]] = {**event["content_block"]}
                self._pieces[event["index"]] = {}
            elif kind == "message_start":
                self._message = {**event["message"]}
            elif kind == "message_delta":
                self._message.update(event["delta"])
                counts = {name: count for name, count in event["usage"].items() if count is not None}
                self._message["usage"] = {**(self._message.get("usage") or {}), **counts}
        except (KeyError, TypeError, ValueError, AttributeError):
            pass
        return None

    def block(self, index: Any) -> Json:
        if not isinstance(index, int) or index not in self._blocks:
            return {}
        block = dict(self._blocks[index])
        for field, pieces in self._pieces[index].items():
            text = "".join(pieces)
            if field != "partial_json":
                block[field] = str(block.get(field) or "") + text
            elif text:
                try:
                    block["input"] = json.loads(text)
                except (ValueError, RecursionError):
                    block["partial_json"] = text
        return block

    def message(self) -> Json:
        return {**self._message, "content": [*blocks_of(self._message), *map(self.block, self._blocks)]}


def to_events(message: Json) -> Iterator[Json]:
    """Streams a reply word by word, as the API would."""
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": message["stop_sequence"]}
    yield {"type": "message_start", "message": {**message, "content": [], **dict.fromkeys(ending)}}
    for index, block in enumerate(message["content"]):
        start, deltas = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, piece in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, DELTA_FIELDS[kind]: piece}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": message["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def _split_block(block: Json) -> tuple[Json, list[tuple[str, str]]]:
    def words(kind: str, text: str) -> list[tuple[str, str]]:
        return [(kind, word) for word in re.findall(r"\s*\S+|\s+", text)]

    match block:
        case {"type": "text", "text": str(text)}:
            return {**block, "text": ""}, words("text_delta", text)
        case {"type": "thinking", "thinking": str(text), "signature": str(signature)}:
            deltas = [*words("thinking_delta", text), ("signature_delta", signature)]
            return {**block, "thinking": "", "signature": ""}, deltas
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "input": arguments}:
            return {**block, "input": {}}, words("input_json_delta", json.dumps(arguments))
    return block, []

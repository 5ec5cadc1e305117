"""Between a whole reply and the events that stream it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..._base.json_values import JsonObject, as_list, as_object, objects_in
from ..frames import EXCEPTION_TYPE, Frame
from ..meaning import Channel, EventKind, News, Piece, ToolRequest
from ..pieces import word_by_word
from ..request import Request
from .messages import blocks_of, tool_request
from .replies import CutArguments

# The field of each delta type that holds a piece of text.
DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "signature_delta": "signature",
    "compaction_delta": "content",
}
_CHANNELS: dict[str, Channel] = {"text": "text", "thinking": "reasoning", "partial_json": "tool-args"}
_KINDS: dict[object, EventKind] = {
    "content_block_delta": "delta",
    "message_stop": "end",
    "error": "error",
    "ping": "ping",
}
# The fields of a message that are known only at its end, by where `message_delta` has them.
_IN_THE_DELTA = ("stop_reason", "stop_sequence", "stop_details", "container")
_BESIDE_THE_DELTA = ("context_management",)
_INCOMPLETE = "incomplete_"


def delta_event(kind: str, index: int, text: str) -> Frame:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, DELTA_FIELDS[kind]: text}}


def event_kind(frame: Frame) -> EventKind:
    if isinstance(frame, str):
        return "ping"
    return _KINDS.get(str(frame.get("type"))) or ("error" if EXCEPTION_TYPE in frame else "other")


def opened_tool_requests(frame: Frame) -> list[ToolRequest]:
    block = as_object(as_object(frame).get("content_block"))
    return [tool_request(block, 0)] if block.get("type") == "tool_use" else []


def pieces(frame: Frame) -> list[Piece]:
    match frame:
        # A signature holds no readable text.
        case {"delta": {"type": str(kind), **delta}} if (field := DELTA_FIELDS.get(kind, "signature")) != "signature":
            if isinstance(text := delta.get(field), str):
                return [Piece(str(as_object(frame).get("index")), _CHANNELS.get(field, "text"), text)]
    return []


def with_texts(frame: Frame, texts: list[str]) -> Frame:
    delta = as_object(as_object(frame)["delta"])
    return {**as_object(frame), "delta": {**delta, DELTA_FIELDS[str(delta["type"])]: texts[0]}}


class MessageBuilder:
    """Joins stream events into the reply. It passes over whatever it does not know."""

    # Only the last event says so.
    is_whole = False

    def __init__(self) -> None:
        self._message: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}

    @property
    def reply_id(self) -> str:
        return str(self._message.get("id"))

    def feed(self, frame: Any) -> Sequence[News]:
        # One `try` is quicker than checking the shape of each of thousands of events.
        try:
            kind = frame["type"]
            if kind == "content_block_delta":
                delta = frame["delta"]
                field = DELTA_FIELDS.get(delta["type"])
                if field and type(text := delta[field]) is str:
                    self._pieces[frame["index"]].setdefault(field, []).append(text)
                    return ((_CHANNELS[field], text),) if field in _CHANNELS else ()
                if delta["type"] == "citations_delta":
                    block = self._blocks[frame["index"]]
                    block["citations"] = [*as_list(block.get("citations")), delta["citation"]]
            elif kind == "content_block_start":
                self._blocks[frame["index"]] = {**frame["content_block"]}
                self._pieces[frame["index"]] = {}
                if self._message.get("incomplete_content"):
                    self._message["incomplete_content"] = []  # A fallback model has taken over.
            elif kind == "content_block_stop" and frame.get("incomplete"):
                self._leave_out(frame["index"])
            elif kind == "content_block_stop" and self._blocks[frame["index"]].get("type") == "tool_use":
                return (tool_request(self._block(frame["index"]), frame["index"]),)
            elif kind == "message_start":
                self._message = {**frame["message"]}
            elif kind == "message_delta":
                self._message.update(frame["delta"])
                self._message.update({name: frame[name] for name in _BESIDE_THE_DELTA if frame.get(name)})
                counts = {name: count for name, count in frame["usage"].items() if count is not None}
                self._message["usage"] = {**as_object(self._message.get("usage")), **counts}
        except (KeyError, TypeError, ValueError, AttributeError):
            pass
        return ()

    def _block(self, index: int) -> JsonObject:
        block = dict(self._blocks[index])
        for field, parts in self._pieces[index].items():
            text = "".join(parts)
            if field != "partial_json":
                block[field] = str(block.get(field) or "") + text
            elif text:
                try:
                    block["input"] = json.loads(text)
                except (ValueError, RecursionError):
                    block["partial_json"] = text
        return block

    def _leave_out(self, index: int) -> None:
        """Moves a block that was cut off to where a plain reply has it."""
        block = {name: item for name, item in self._block(index).items() if name not in ("input", "signature")}
        del self._blocks[index]
        if "id" in block:
            block["tool_use_id"] = block.pop("id")
            block["partial_json"] = "".join(self._pieces[index].get("partial_json", ()))
        self._message["incomplete_content"] = [{**block, "type": f"{_INCOMPLETE}{block['type']}"}]

    def body(self) -> JsonObject:
        return {**self._message, "content": [*blocks_of(self._message), *map(self._block, self._blocks)]}


stream_reader = MessageBuilder


def events_of(body: JsonObject, request: Request | None = None) -> Iterator[Frame]:
    """Streams a reply word by word, as the API would."""
    ending, beside = (
        {name: body[name] for name in names if name in body} for names in (_IN_THE_DELTA, _BESIDE_THE_DELTA)
    )
    usage, blocks = as_object(body["usage"]), blocks_of(body)
    opening: JsonObject = {name: [] for name in ("content", "incomplete_content") if name in body}
    opening["usage"] = {name: count for name, count in usage.items() if name != "iterations"} | {"output_tokens": 0}
    yield {"type": "message_start", "message": {**body, **opening, **dict.fromkeys(ending | beside)}}
    for index, block in enumerate(blocks + objects_in(body.get("incomplete_content"))):
        start, deltas = _split_block(block) if index < len(blocks) else _split_incomplete(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, text in deltas:
            yield delta_event(kind, index, text)
        yield {"type": "content_block_stop", "index": index, **({} if index < len(blocks) else {"incomplete": True})}
    yield {"type": "message_delta", "delta": ending, "usage": usage, **beside}
    yield {"type": "message_stop"}


def _split_incomplete(item: JsonObject) -> tuple[JsonObject, list[tuple[str, str]]]:
    block = {**item, "type": str(item.get("type")).removeprefix(_INCOMPLETE)}
    if "tool_use_id" not in block:
        return _split_block({"signature": "", **block} if block["type"] == "thinking" else block)
    block["id"], block["input"] = block.pop("tool_use_id"), {}
    return block, [("input_json_delta", str(block.pop("partial_json", "")))]


def _split_block(block: JsonObject) -> tuple[JsonObject, list[tuple[str, str]]]:
    def words(kind: str, text: str) -> list[tuple[str, str]]:
        return [(kind, word) for word in word_by_word(text)]

    match block:
        case {"type": "text", "text": str(text)}:
            return {**block, "text": ""}, words("text_delta", text)
        case {"type": "thinking", "thinking": str(text), "signature": str(signature)}:
            deltas = [*words("thinking_delta", text), ("signature_delta", signature)]
            return {**block, "thinking": "", "signature": ""}, deltas
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "input": arguments}:
            text = arguments.text if isinstance(arguments, CutArguments) else json.dumps(arguments)
            return {**block, "input": {}}, words("input_json_delta", text)
    return block, []

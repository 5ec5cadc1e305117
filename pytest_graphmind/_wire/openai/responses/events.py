"""Between a whole reply and the events that stream it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...._base.json_values import JsonObject, as_object, objects_in
from ...frames import Frame, Framing, event_of, in_place_of
from ...meaning import Channel, EventKind, News, Piece, ToolRequest
from ...pieces import word_by_word
from ...request import Request
from ..errors import error_body
from ..streams import Rows
from .items import OWN_CALLS, kind_of, request_of

# The field that each event's text goes to: of the item, or of a part in one of the item's lists.
_TEXTS: dict[str, tuple[Channel, str, str, str]] = {
    "output_text": ("text", "content", "output_text", "text"),
    "refusal": ("text", "content", "refusal", "refusal"),
    "reasoning_text": ("reasoning", "content", "reasoning_text", "text"),
    "reasoning_summary_text": ("reasoning", "summary", "summary_text", "text"),
    "function_call_arguments": ("tool-args", "", "function_call", "arguments"),
    "custom_tool_call_input": ("tool-args", "", "custom_tool_call", "input"),
    "mcp_call_arguments": ("tool-args", "", "mcp_call", "arguments"),
    "code_interpreter_call_code": ("tool-args", "", "code_interpreter_call", "code"),
}
_DELTAS = {f"response.{name}.delta": target for name, target in _TEXTS.items()}
_STREAMED_AS = {kind: (name, field) for name, (_, _, kind, field) in _TEXTS.items()}
_KINDS: dict[str, EventKind] = {
    **dict.fromkeys(_DELTAS, "delta"),
    **dict.fromkeys(("response.completed", "response.incomplete", "response.done"), "end"),
    **dict.fromkeys(("response.failed", "error"), "error"),
    **dict.fromkeys(("keepalive", "ping"), "ping"),
}


def event_kind(frame: Frame) -> EventKind:
    if not (event := event_of(frame)):
        return "ping"
    return _KINDS.get(str(event.get("type"))) or ("error" if event.get("error") else "other")


def opened_tool_requests(frame: Frame) -> list[ToolRequest]:
    """A host may send a call whole, and so any event that holds one may be the first."""
    event = event_of(frame)
    items = [as_object(event.get("item")), *objects_in(as_object(event.get("response")).get("output"))]
    return [request_of(item, 0) for item in items if item.get("type") in OWN_CALLS]


def pieces(frame: Frame) -> list[Piece]:
    event = event_of(frame)
    if not isinstance(text := event.get("delta"), str):
        return []
    kind = str(event.get("type"))
    place = [event.get(name) for name in ("output_index", "item_id", "content_index", "summary_index")]
    block = f"{kind} {place[0] if place[0] is not None else place[1]} {place[2]} {place[3]}"
    return [Piece(block, _DELTAS[kind][0] if kind in _DELTAS else "text", text)]


def with_texts(frame: Frame, texts: list[str]) -> Frame:
    return in_place_of(frame, {**event_of(frame), "delta": texts[0]})


_ROWS = Rows(pieces, with_texts)
packed, unpacked = _ROWS.packed, _ROWS.unpacked


class _Item:
    def __init__(self, fields: JsonObject) -> None:
        self.fields = fields
        self.texts: dict[tuple[str, str], list[str]] = {}

    def whole(self) -> JsonObject:
        item = dict(self.fields)
        for (event_type, _), parts in self.texts.items():
            _, among, kind, field = _DELTAS[event_type]
            if among:
                item[among] = [*objects_in(item.get(among)), {"type": kind, field: "".join(parts)}]
            else:
                item[field] = "".join(parts)
        return item


class ResponseBuilder:
    """Joins events into the reply. It passes over whatever it does not know."""

    def __init__(self) -> None:
        self._response: JsonObject = {}
        self._items: list[_Item] = []
        # Some hosts name an item by its place, and some by one of its ids.
        self._by_name: dict[str, _Item] = {}
        self.is_whole = False

    @property
    def reply_id(self) -> str:
        return str(self._response.get("id"))

    def feed(self, frame: Frame) -> Sequence[News]:
        event = event_of(frame)
        kind = str(event.get("type"))
        if kind in _DELTAS and isinstance(text := event.get("delta"), str):
            channel, among, part, _ = _DELTAS[kind]
            bare = {"type": "message", "role": "assistant"} if channel == "text" else {"type": "reasoning"}
            item = self._item(event, {}) or self._add(event, {**bare} if among else {"type": part})
            place = repr(event.get("content_index", event.get("summary_index")))
            item.texts.setdefault((kind, place), []).append(text)
            return [(channel, text)]
        if kind.startswith("response.output_item.") and (fields := as_object(event.get("item"))):
            item = self._item(event, fields) or self._add(event, fields)
            item.fields, item.texts = fields, {}
            if kind.endswith(".done") and fields.get("type") in OWN_CALLS:
                return [request_of(fields, self._items.index(item))]
        elif response := as_object(event.get("response")):
            self._response |= response
            self.is_whole = _KINDS.get(kind) == "end"
        return ()

    @staticmethod
    def _names(event: JsonObject, item: JsonObject) -> list[str]:
        if (index := event.get("output_index")) is not None:
            return [repr(index)]
        return [repr(id) for id in (event.get("item_id"), item.get("id"), item.get("call_id")) if id] or [""]

    def _item(self, event: JsonObject, fields: JsonObject) -> _Item | None:
        return next(filter(None, map(self._by_name.get, self._names(event, fields))), None)

    def _add(self, event: JsonObject, fields: JsonObject) -> _Item:
        self._items.append(item := _Item(fields))
        self._by_name.update(dict.fromkeys(self._names(event, fields), item))
        return item

    def body(self) -> JsonObject:
        """The last event has the whole output, except on a few hosts."""
        return {**self._response, "output": self._response.get("output") or [item.whole() for item in self._items]}


stream_reader = ResponseBuilder
_Events = Iterator[tuple[str, JsonObject]]


def events_of(body: JsonObject, request: Request | None = None) -> Iterator[Frame]:
    """Streams a reply word by word, as the API would."""
    opening = {**body, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None, "error": None}
    events: list[tuple[str, JsonObject]] = [("created", {"response": opening}), ("in_progress", {"response": opening})]
    for index, item in enumerate(objects_in(body.get("output"))):
        events += [(name, {"output_index": index, **fields}) for name, fields in _split_item(item)]
    status = body.get("status")
    events.append((str(status) if status in ("incomplete", "failed") else "completed", {"response": body}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _split_item(item: JsonObject) -> _Events:
    at: JsonObject = {"item_id": item.get("id")}
    lists = [name for name in ("summary", "content") if isinstance(item.get(name), list)]
    start = {**item, **{name: [] for name in lists}, **({"status": "in_progress"} if "status" in item else {})}
    yield "output_item.added", {"item": _emptied(start)}
    yield from _split_text(item, at | {"name": item["name"]} if "name" in item else at)
    for among in lists:
        name = "content_part" if among == "content" else "reasoning_summary_part"
        for index, part in enumerate(objects_in(item[among])):
            place = at | {f"{among}_index": index}
            yield f"{name}.added", {**place, "part": _emptied(part)}
            yield from _split_text(part, place | {"logprobs": []} if part.get("type") == "output_text" else place)
            yield f"{name}.done", {**place, "part": part}
    yield "output_item.done", {"item": item}


def _emptied(holder: JsonObject) -> JsonObject:
    _, field = _STREAMED_AS.get(kind_of(holder), ("", ""))
    return {**holder, field: ""} if isinstance(holder.get(field), str) else holder


def _split_text(holder: JsonObject, place: JsonObject) -> _Events:
    name, field = _STREAMED_AS.get(kind_of(holder), ("", ""))
    if isinstance(text := holder.get(field), str):
        nameless = {key: item for key, item in place.items() if key != "name"}
        yield from ((f"{name}.delta", {**nameless, "delta": word}) for word in word_by_word(text))
        yield f"{name}.done", {**place, field: text}


def error_event(status: int, message: str | None, framing: type[Framing]) -> Frame:
    """The SDK raises for the nested error, and its type for this event has the same fields outside."""
    body = error_body(status, message)
    return {**as_object(body["error"]), "type": "error", "sequence_number": 0, **body}

"""Between a whole reply and the chunks that stream it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...._base.diff import Path
from ...._base.json_values import Json, JsonObject, as_list, as_object, objects_in
from ...frames import Frame, Framing, event_of, in_place_of
from ...meaning import Channel, EventKind, News, Piece, ToolRequest
from ...pieces import word_by_word
from ...request import Request
from ..content import text_of
from ..errors import error_body
from ..streams import DONE, Rows, is_done
from .messages import THINKING, call_request, requests_of

_CHANNELS: dict[str, Channel] = {"content": "text", "refusal": "text", **dict.fromkeys(THINKING, "reasoning")}
# The texts that come in pieces. Any other is sent whole, and some hosts send it again with each chunk.
_JOINED = frozenset({*_CHANNELS, "arguments", "input", "transcript", "data"})


def _deltas(frame: Frame) -> list[JsonObject]:
    return [as_object(choice.get("delta")) for choice in objects_in(event_of(frame).get("choices"))]


def event_kind(frame: Frame) -> EventKind:
    if not (event := event_of(frame)):
        return "end" if is_done(frame) else "ping"
    if event.get("error"):
        return "error"
    choice, *others = objects_in(event.get("choices")) or [{}]
    delta = as_object(choice.get("delta"))
    if others or not delta or choice.get("finish_reason") or delta.get("role"):
        return "other"
    opens_a_call = (delta.get("tool_calls") or delta.get("function_call")) and opened_tool_requests(event)
    return "other" if opens_a_call else "delta"


def opened_tool_requests(frame: Frame) -> list[ToolRequest]:
    return [request for delta in _deltas(frame) for request in requests_of(delta) if request.name]


def _places(event: JsonObject) -> Iterator[tuple[Path, Piece]]:
    """Each text that a chunk adds, with where it stands."""
    for at, choice in enumerate(as_list(event.get("choices"))):
        delta, path = as_object(as_object(choice).get("delta")), ("choices", at, "delta")
        number = as_object(choice).get("index")
        for name, text in delta.items():
            if name in _CHANNELS and isinstance(text, str):
                yield (*path, name), Piece(f"{number} {name}", _CHANNELS[name], text)
            elif name == "function_call" and isinstance(text := as_object(text).get("arguments"), str):
                yield (*path, name, "arguments"), Piece(f"{number} {name}", "tool-args", text)
            elif name in ("tool_calls", "reasoning_details"):
                for place, item in enumerate(as_list(text)):
                    block = f"{number} {name} {as_object(item).get('index')}"
                    match item:
                        case {"function": {"arguments": str(part)}}:
                            yield (*path, name, place, "function", "arguments"), Piece(block, "tool-args", part)
                        case {"custom": {"input": str(part)}}:
                            yield (*path, name, place, "custom", "input"), Piece(block, "tool-args", part)
                        case {"text": str(part)}:
                            yield (*path, name, place, "text"), Piece(block, "reasoning", part)


def pieces(frame: Frame) -> list[Piece]:
    return [piece for _, piece in _places(event_of(frame))]


def with_texts(frame: Frame, texts: list[str]) -> Frame:
    event = event_of(frame)
    for (path, _), text in zip([*_places(event)], texts, strict=True):
        event = _replaced(event, path, text)
    return in_place_of(frame, event)


def _replaced(value: Any, path: Path, text: str) -> Any:
    copied = value.copy()
    copied[path[0]] = _replaced(value[path[0]], path[1:], text) if path[1:] else text
    return copied


_ROWS = Rows(pieces, with_texts)
packed, unpacked = _ROWS.packed, _ROWS.unpacked


class _Pieces(list[str]):
    """A text that is still growing. Adding to a string each time would take quadratic time."""


def _merge(whole: dict[str, Any], delta: JsonObject) -> None:
    for name, item in delta.items():
        known = whole.get(name)
        if isinstance(item, str) and name in _JOINED:
            if type(known) is list:
                known += [{"type": "text", "text": item}] * bool(item)
            elif isinstance(known, _Pieces):
                known.append(item)
            else:
                whole[name] = _Pieces([item])
        elif isinstance(item, dict):
            whole[name] = known = as_object(known)
            _merge(known, item)
        elif isinstance(item, list):
            text = "".join(known) if isinstance(known, _Pieces) else ""
            whole[name] = known = known if type(known) is list else [{"type": "text", "text": text}] * bool(text)
            known += item
        elif item or known is None:
            whole[name] = item


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _joined(item) for name, item in value.items()}
    return "".join(value) if isinstance(value, _Pieces) else [*value] if isinstance(value, list) else value


class _Choice:
    def __init__(self) -> None:
        self.fields: JsonObject = {"finish_reason": None}
        self._message: JsonObject = {"role": "assistant", "content": None}
        self._calls: list[JsonObject] = []
        self._by_index: dict[str, JsonObject] = {}

    def add(self, choice: JsonObject) -> Iterator[News]:
        delta = dict(as_object(choice.get("delta")))
        calls = objects_in(delta.pop("tool_calls", None))
        _merge(self._message, delta)
        _merge(self.fields, {name: item for name, item in choice.items() if name not in ("delta", "message")})
        for name, channel in _CHANNELS.items():
            if (text := text_of(delta.get(name))) and not (name == THINKING[1] and delta.get(THINKING[0])):
                yield channel, text
        for call in calls:
            yield from self._add_to_call(call)
        if choice.get("finish_reason"):
            yield from requests_of(self.message())

    def _add_to_call(self, delta: JsonObject) -> Iterator[News]:
        """Some hosts number no call, or give each the number 0. Then only a second name tells that the next opens."""
        call, function = self._by_index.get(index := repr(delta.get("index"))), as_object(delta.get("function"))
        if call and function.get("name") and (delta["id"] != call.get("id") if delta.get("id") else self._ended(call)):
            call = None
        if call is None:
            if self._calls and self._ended(self._calls[-1]):
                yield call_request(_joined(self._calls[-1]), len(self._calls) - 1)
            self._calls.append(call := {})
            self._by_index[index] = call
        _merge(
            call,
            {name: item for name, item in delta.items() if name != "index" and not (name == "id" and call.get("id"))},
        )
        if text := text_of(function.get("arguments") or as_object(delta.get("custom")).get("input")):
            yield "tool-args", text

    @staticmethod
    def _ended(call: JsonObject) -> bool:
        whole = _joined(call)
        return bool(as_object(whole.get("function")).get("arguments")) and call_request(whole, 0).input_text is None

    def message(self) -> JsonObject:
        return as_object(_joined(self._message)) | ({"tool_calls": [*map(_joined, self._calls)]} if self._calls else {})


class CompletionBuilder:
    """Joins chunks into the reply. It passes over whatever it does not know."""

    def __init__(self) -> None:
        self._fields: JsonObject = {}
        self._choices: dict[str, _Choice] = {}

    @property
    def reply_id(self) -> str:
        return str(self._fields.get("id"))

    @property
    def is_whole(self) -> bool:
        return bool(self._choices) and all(choice.fields["finish_reason"] for choice in self._choices.values())

    def feed(self, frame: Frame) -> Sequence[News]:
        event, news = event_of(frame), list[News]()
        self._fields.update({name: item for name, item in event.items() if item and name != "obfuscation"})
        for choice in objects_in(event.get("choices")):
            if (index := str(choice.get("index") or 0)) not in self._choices:
                self._choices[index] = _Choice()
            added = [*self._choices[index].add(choice)]
            news += added if index == "0" else ()
        return news

    def body(self) -> JsonObject:
        choices = [{**_joined(each.fields), "message": each.message()} for _, each in sorted(self._choices.items())]
        return {**self._fields, "object": "chat.completion", "choices": choices}


stream_reader = CompletionBuilder


def events_of(body: JsonObject, request: Request | None = None) -> Iterator[Frame]:
    """Streams a reply word by word, as the API would."""
    head = {name: item for name, item in body.items() if name not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    for index, choice in enumerate(objects_in(body.get("choices"))):
        for delta in _split_message(as_object(choice.get("message"))):
            yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        yield {**head, "choices": [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
    if request and as_object(request.get("stream_options")).get("include_usage"):
        yield {**head, "choices": [], "usage": body.get("usage")}
    yield DONE


def _split_message(message: JsonObject) -> Iterator[Json]:
    texts = {name: text for name in (*THINKING, "content", "refusal") if isinstance(text := message.get(name), str)}
    yield {name: "" if name in texts else item for name, item in message.items() if name != "tool_calls"}
    yield from ({name: word} for name, text in texts.items() for word in word_by_word(text))
    for index, call in enumerate(objects_in(message.get("tool_calls"))):
        words = word_by_word((function := as_object(call.get("function"))).get("arguments"))
        yield {
            "tool_calls": [{"index": index, **call, **({"function": {**function, "arguments": ""}} if words else {})}]
        }
        for word in words:
            yield {"tool_calls": [{"index": index, "function": {"arguments": word}}]}


def error_event(status: int, message: str | None, framing: type[Framing]) -> Frame:
    return error_body(status, message)

"""Our own cassette format. docs/formats.md describes it."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, ValidationError, convert, structs

from .._base.json_values import Json, JsonObject, dump_json
from .._wire.dialects import dialect_of, route_of
from .._wire.reader import without_secret_parameters
from .._wire.request import Part, Request
from .._wire.response import Ending, Response
from . import plain
from .compression import unpack
from .files import MAX_BYTES, RECORD_AGAIN, Unreadable, check_nesting, with_escapes
from .recording import Exchange, Recording, ToolResult, kept_headers

NAME = "pytest-graphmind"
VERSION = 2

_MAX_MESSAGES = 20_000_000
_TOO_MANY = f"the requests hold more than {_MAX_MESSAGES:,} messages in all, which is the limit"
_NOT_IN_HEADERS = re.compile(r"[^ -~]")
_LINE_WIDTH = 100
_compact = json.JSONEncoder(ensure_ascii=False).encode


class _Strict(Struct, forbid_unknown_fields=True):
    pass


class _Span(_Strict):
    from_call: int | None = None
    start: Annotated[int, Meta(ge=0)] = 0
    stop: Annotated[int, Meta(ge=0)] = 0
    new: list[Any] = []


class _Request(_Strict):
    method: str
    endpoint: str
    url: str = ""
    api_version: str | None = None
    betas: list[str] | None = None
    body: dict[str, Any] = {}
    same_as_call: dict[str, int] = {}
    messages: list[_Span] | None = None


class _PlainRequest(_Strict):
    method: str
    url: str
    query: dict[str, Any] | UnsetType = UNSET
    headers: dict[str, str] | UnsetType = UNSET
    body: Any = UNSET
    form: dict[str, Any] | UnsetType = UNSET
    text: str | UnsetType = UNSET


class _Response(_Strict):
    status: Annotated[int, Meta(ge=100, le=999)]
    headers: dict[str, str | list[str]]
    reason: str = ""
    body: Any = UNSET
    events: list[Any] | None = None
    text: str | None = None
    base64: str | None = None
    compressed: str | None = None
    ended: Ending | None = None
    key_order: str = ""


class _Call(_Strict):
    call: int
    host: str
    response: _Response | None
    request: _Request | None = None
    http: _PlainRequest | None = None
    in_teardown: bool = False
    optional: bool = False


class _ToolResult(_Strict):
    tool: str
    arguments: Any
    returned: Any = UNSET
    raised: Any = UNSET
    in_teardown: bool = False
    optional: bool = False
    key_order: str = ""


class _File(_Strict):
    format: str
    version: int
    calls: list[_Call]
    served_tools: list[str] = []
    tool_results: list[_ToolResult] = []
    departures: list[str] = []
    wrapped_late: list[str] = []


def storable_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The allowed headers, in characters that every HTTP library takes."""
    kept = kept_headers(headers)
    if (text := "".join([*kept, *kept.values()])).isascii() and text.isprintable():
        return kept
    return {_NOT_IN_HEADERS.sub("?", name): _NOT_IN_HEADERS.sub("?", value) for name, value in kept.items()}


def decode(document: JsonObject) -> Recording:
    if (version := document.get("version")) is None:
        raise Unreadable("it has no 'version'")
    if version not in range(1, VERSION + 1):
        advice = "; upgrade pytest-graphmind" if isinstance(version, int) and version > VERSION else ""
        age = "a newer" if advice else "an unknown"
        raise Unreadable(f"it has {age} format version, {version!r}, and this release reads 1 to {VERSION}{advice}")
    try:
        file = convert(document, _File)
    except ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        cause += "; take it out, or upgrade pytest-graphmind" * ("unknown field" in cause)
        raise Unreadable(f"{place.removesuffix('`')}: {cause}" if place else cause) from None
    # References can double a history at each call, so they are counted before they are followed.
    spans = [span for call in file.calls if call.request for span in call.request.messages or ()]
    if sum([abs(span.stop - span.start) + len(span.new) for span in spans]) > _MAX_MESSAGES:
        raise Unreadable(_TOO_MANY)
    recording = Recording(
        served_tools=set(file.served_tools), departures=set(file.departures), wrapped_late=set(file.wrapped_late)
    )
    requests: dict[int, Request] = {}
    for index, call in enumerate(file.calls):
        try:
            if call.call in requests:
                raise ValueError(f"there is already a call {call.call}, as after a merge; {RECORD_AGAIN}")
            request = requests[call.call] = _decode_request(call, requests)
            if call.response is None:
                recording.unanswered.append(request)
            else:
                response = _decode_response(call.response, request, file.version)
                recording.exchanges.append(Exchange(request, response, call.in_teardown, call.optional))
        except KeyError as error:
            raise Unreadable(f"calls[{index}] refers to {error}, which no earlier call holds") from None
        except ValueError as error:
            raise Unreadable(f"calls[{index}]: {error}") from None
    for index, result in enumerate(file.tool_results):
        if (raised := result.raised is not UNSET) == (result.returned is not UNSET):
            raise Unreadable(f"tool_results[{index}] needs exactly one of 'returned' and 'raised'")
        outcome = result.raised if raised else result.returned
        if not _is_well_formed(outcome):
            raise Unreadable(f"tool_results[{index}] has a '$kind' that is not laid out as one")
        _restore_key_order(outcome, result.key_order)
        marks = result.in_teardown, result.optional
        recording.tool_results.append(ToolResult(result.tool, result.arguments, outcome, raised, *marks))
    return recording


def _is_well_formed(value: Json) -> bool:
    """Whether each typed value, as `values` encodes it, has its parts."""
    if isinstance(value, dict) and "$kind" in value:
        if not (isinstance(value["$kind"], str) and "value" in value and isinstance(value.get("fields", {}), dict)):
            return False
        value = [value["value"], *value.get("fields", {}).values()]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return all(map(_is_well_formed, items))


def _decode_request(call: _Call, earlier: dict[int, Request]) -> Request:
    if call.http and call.response and not call.request:
        given = {name: value for name, value in structs.asdict(call.http).items() if value is not UNSET}
        return plain.request_with(given.pop("method"), given.pop("url"), given)
    if (stored := call.request) is None or call.http:
        raise ValueError("it needs either a 'request', or an 'http' and a response")
    fields = {name: Part(value) for name, value in stored.body.items()}
    for name, number in stored.same_as_call.items():
        fields[name] = earlier[number].fields[name]
    messages: list[Part] = []
    for span in stored.messages or ():
        if span.from_call is not None:
            source = earlier[span.from_call].messages or []
            if not span.start < span.stop <= len(source):
                raise ValueError(f"call {span.from_call} has no messages from {span.start} to {span.stop}")
            messages += source[span.start : span.stop]
        elif span.start or span.stop:
            raise ValueError(f"the messages from {span.start} to {span.stop} need a 'from_call'")
        messages += map(Part, span.new)
    sent = None if stored.messages is None else messages
    return Request(
        stored.method,
        call.host,
        without_secret_parameters(stored.endpoint),
        route_of(stored.method, stored.endpoint),
        fields,
        sent,
        stored.url or _usual_url(call.host, stored),
        stored.api_version,
        None if stored.betas is None else tuple(sorted(set(stored.betas))),
    )


def _usual_url(host: str, request: Request | _Request) -> str:
    return f"https://{host}{request.endpoint}"


def _decode_response(stored: _Response, request: Request, version: int) -> Response:
    if (stored.body is UNSET) + (stored.events, stored.text, stored.base64).count(None) != 3:
        raise ValueError("its response needs exactly one of 'body', 'events', 'text' and 'base64'")
    body = None if stored.body is UNSET else stored.body
    raw = None if stored.base64 is None else base64.b64decode(stored.base64, validate=True)
    raw = raw if stored.text is None else stored.text.encode()
    is_exact = version > 1 and not request.route.is_step and stored.events is None
    if stored.key_order:
        below = None if is_exact or request.is_plain else dialect_of(request).VOCABULARY.arguments
        _restore_key_order(stored.events or body, stored.key_order, below)
    pairs = [
        (name, value)
        for name, values in stored.headers.items()
        for value in ([values] if isinstance(values, str) else values)
    ]
    if request.is_plain:
        response = plain.response_of(stored.status, stored.reason, pairs)
        response.raw, response.ended = dump_json(body) if raw is None else raw, stored.ended
        packed = stored.compressed and base64.b64decode(stored.compressed, validate=True)
        # The readable body has the last word, so that it can be edited.
        if packed and unpack(packed, plain.header(pairs, "content-encoding"), MAX_BYTES, False) == response.raw:
            response.compressed = packed
        return response
    headers = storable_headers(pairs)
    if is_exact and raw is not None and not stored.ended:
        return Response.of_content(stored.status, headers, raw, is_exact=True)
    events = None if stored.events is None else dialect_of(request).unpacked(stored.events)
    return Response(stored.status, headers, body, events, raw, stored.ended)


def encode(recording: Recording) -> str:
    requests = _RequestWriter()
    calls: list[Json] = []
    entries: list[tuple[Request, Exchange | None]] = [(exchange.request, exchange) for exchange in recording.exchanges]
    entries += [(request, None) for request in recording.unanswered]
    for number, (request, exchange) in enumerate(entries, 1):
        call: JsonObject = {"call": number, "host": request.host}
        if request.is_plain:
            fields = {name: value for name, value in request.body.items() if value or name != "query"}
            call["http"] = {"method": request.method, "url": request.url, **fields}
        else:
            call["request"] = requests.write(request, number)
        call["response"] = _encode_response(exchange.response, request) if exchange else None
        marks = _present(in_teardown=exchange.in_teardown, optional=exchange.optional) if exchange else {}
        calls.append(call | marks)
    if sum(len(request.messages or ()) for request, _ in entries) > _MAX_MESSAGES:
        raise Unreadable(_TOO_MANY)
    results = [
        {"tool": result.name, "arguments": result.arguments, "raised" if result.raised else "returned": result.outcome}
        | _present(key_order=_key_order(result.outcome))
        | _present(in_teardown=result.in_teardown, optional=result.optional)
        for result in recording.tool_results
    ]
    document: JsonObject = {"format": NAME, "version": VERSION, "calls": calls}
    document |= _present(served_tools=sorted(recording.served_tools), tool_results=results)
    document |= _present(departures=sorted(recording.departures), wrapped_late=sorted(recording.wrapped_late))
    check_nesting(document)
    return with_escapes(_layout(document, "", None)) + "\n"


class _RequestWriter:
    """Writes each message and each long field once, and refers back to it afterwards."""

    def __init__(self) -> None:
        self._texts: dict[Part, str] = {}
        self._fields: dict[tuple[str, str], int] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._messages: dict[int, list[str]] = {}

    def _text(self, part: Part) -> str:
        if part not in self._texts:
            self._texts[part] = json.dumps(part.value, sort_keys=True)
        return self._texts[part]

    def write(self, request: Request, number: int) -> JsonObject:
        body, same = {}, {}
        for name, part in request.fields.items():
            text = self._text(part)
            first = self._fields.setdefault((name, text), number)
            if first != number and (name in dialect_of(request).VOCABULARY.repeated or len(text) > _LINE_WIDTH):
                same[name] = first
            else:
                body[name] = part.value
        url = "" if request.url == _usual_url(request.host, request) else request.url
        stored: JsonObject = {"method": request.method, "endpoint": request.endpoint}
        stored |= _present(url=url, api_version=request.api_version)
        stored |= {} if request.betas is None else {"betas": list(request.betas)}
        stored |= _present(body=body, same_as_call=same)
        sent = request.sent_messages
        return stored if sent is None else {**stored, "messages": self._spans(sent, number)}

    def _spans(self, parts: list[Part], number: int) -> list[dict[str, Any]]:
        texts = self._messages[number] = [self._text(part) for part in parts]
        spans: list[dict[str, Any]] = []
        for part, text in zip(parts, texts, strict=True):
            last = spans[-1] if spans else {}
            if "stop" in last and self._messages[last["from_call"]][last["stop"] : last["stop"] + 1] == [text]:
                last["stop"] += 1
            elif text in self._places:
                call, index = self._places[text]
                spans.append({"from_call": call, "start": index, "stop": index + 1})
            elif "new" in last:
                last["new"].append(part.value)
            else:
                spans.append({"new": [part.value]})
        # Of a message that repeats, the first place has the longest run after it.
        self._places.update({text: (number, index) for index, text in reversed([*enumerate(texts)])})
        return spans


def _encode_response(response: Response, request: Request) -> JsonObject:
    stored: JsonObject = {"status": response.status} | _present(reason=response.reason)
    if request.is_plain:
        stored["headers"] = {key: text.split("\n") if "\n" in text else text for key, text in response.headers.items()}
    else:
        stored["headers"] = storable_headers(response.headers.items())
    value = plain.as_json(response.content) if request.is_plain else response.json
    if (frames := response.frames) is not None:
        stored["events"] = dialect_of(request).packed(frames)
    elif response.raw is None or (value is not None and dump_json(value) == response.raw):
        stored["body"] = value
    else:
        try:
            stored["text"] = response.raw.decode()
        except UnicodeDecodeError:
            stored["base64"] = base64.b64encode(response.raw).decode()
    below = dialect_of(request).VOCABULARY.arguments if request.is_step or "events" in stored else None
    order = _key_order(stored.get("events") or stored.get("body"), below)
    packed = response.compressed and base64.b64encode(response.compressed).decode()
    return stored | _present(compressed=packed or None, ended=response.ended, key_order=order)


def _present(**fields: Json) -> JsonObject:
    return {name: value for name, value in fields.items() if value}


def _layout(value: Json, indent: str, key: str | None) -> str:
    """Indented JSON in which a short value, or one stream event, takes one line."""
    if not isinstance(value, dict | list) or not value:
        return _compact(value)
    if len(indent) > 6 and len(line := _compact(value)) <= _LINE_WIDTH:
        return line
    inner = indent + "  "
    if isinstance(value, dict):
        items = [f"{_compact(name)}: {_layout(item, inner, name)}" for name, item in value.items()]
    else:
        items = [_compact(item) if key == "events" else _layout(item, inner, None) for item in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{closing}"


# An agent that turns tool arguments or results into text sends their key order on to the model.
# So the order is written down, and a formatter that sorts the file's keys cannot change the replay.


def _ordered_objects(value: Json, below: str | None) -> Iterator[JsonObject]:
    """The objects below any field of that name, or all of them."""
    if isinstance(value, list):
        for item in value:
            yield from _ordered_objects(item, below)
    elif isinstance(value, dict):
        if below is None and len(value) > 1:
            yield value
        for key in sorted(value):
            yield from _ordered_objects(value[key], None if key == below else below)


def _key_order(value: Json, below: str | None = None) -> str:
    orders = []
    for mapping in _ordered_objects(value, below):
        ranks = {key: rank for rank, key in enumerate(sorted(mapping))}
        orders.append("" if list(mapping) == list(ranks) else ",".join(str(ranks[key]) for key in mapping))
    return ";".join(orders).rstrip(";")


def _restore_key_order(value: Json, orders: str, below: str | None = None) -> None:
    if not orders:
        return
    for mapping, order in zip(_ordered_objects(value, below), orders.split(";"), strict=False):
        keys = {str(rank): key for rank, key in enumerate(sorted(mapping))}
        ranks = order.split(",") if order else list(keys)
        if sorted(ranks) == sorted(keys):
            for rank in ranks:
                mapping[keys[rank]] = mapping.pop(keys[rank])

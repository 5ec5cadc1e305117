"""Plain HTTP, as a tool sends and gets it, turned into the requests and responses that a recording holds."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from .._base.json_values import Json, JsonObject, as_list, as_object
from .._wire.request import PLAIN, Part, Request
from .._wire.response import Response
from .compression import Damaged, pack, unpack
from .files import MAX_BYTES, Unreadable, check_nesting

Headers = list[tuple[str, str]]

FORM = "application/x-www-form-urlencoded"
# A request has at most one of these fields: its body as JSON, as a form, or as text.
BODIES = ("body", "form", "text")
_DEFAULT_PORT = re.compile(r"^(http://[^/]*):80(?=/)|^(https://[^/]*):443(?=/)")
_BOUNDARY = re.compile(r'boundary="?([^";]+)')


class Sent(NamedTuple):
    """A request as it would leave, with all of its secrets."""

    method: str
    url: str
    headers: Headers
    body: bytes


def _name(pair: tuple[str, str]) -> str:
    return pair[0].lower()


def header(headers: Iterable[tuple[str, str]], name: str) -> str:
    return next((value for key, value in headers if key.lower() == name), "")


def as_text(body: bytes) -> str:
    return body.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_json(body: bytes) -> Json:
    """The object or array in a body, or None. Servers mislabel JSON too often to go by the content type."""
    try:
        value = json.loads(body)
        check_nesting([[[[[value]]]]])  # As deep as it stands in a cassette.
    except (ValueError, RecursionError, Unreadable):
        return None
    return value if isinstance(value, dict | list) else None


def by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return values


def _parameters(query: str) -> JsonObject:
    found = by_name(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))
    return {name: values if values[1:] else values[0] for name, values in found.items()}


def _encoded(parameters: Json) -> str:
    pairs = [(name, item) for name, value in as_object(parameters).items() for item in as_list(value) or [value]]
    return urlencode(pairs, safe="<>", errors="backslashreplace")


def request_of(sent: Sent) -> Request:
    parts = urlsplit(sent.url)
    # As every library would spell it. An escaped slash is not a slash.
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path or '/'}"
    address = "%2F".join(map(unquote, re.split("(?i)%2F", _DEFAULT_PORT.sub(r"\1\2", address))))
    headers = {
        name: ", ".join(values)
        for name, values in by_name((k.lower(), v) for k, v in sorted(sent.headers, key=_name)).items()
    }
    if headers.get("host", "").lower() in (parts.netloc.rpartition("@")[2].lower(), address.split("/")[2]):
        del headers["host"]
    kind, body = headers.get("content-type", ""), sent.body
    if encoding := headers.get("content-encoding"):
        with contextlib.suppress(Damaged):
            body = unpack(body, encoding, MAX_BYTES)
    fields: JsonObject = {"query": _parameters(parts.query), "headers": headers}
    if (value := as_json(body)) is not None:
        fields["body"] = value
    elif kind.startswith(FORM) and re.fullmatch(rb"[^\s=]+=\S*", body):  # urllib puts this label on any body.
        fields["form"] = _parameters(as_text(body))
    elif boundary := _BOUNDARY.search(kind):
        headers["content-type"] = kind.replace(boundary[1], "boundary")
        fields["text"] = as_text(body).replace(f"--{boundary[1]}", "--boundary")
    elif body:
        fields["text"] = as_text(body)
    return request_with(sent.method.upper(), address, fields)


def request_with(method: str, address: str, fields: Mapping[str, Json]) -> Request:
    """Without the field `headers`, they are unknown, and match any."""
    host, path = re.split(r"^(?:\w+://([^/]*))?", address, maxsplit=1)[1:]
    host = re.sub(r":\d*$", "", host or "").strip("[]")
    query = f"?{_encoded(fields['query'])}" if fields.get("query") else ""
    parts = {name: Part(value) for name, value in fields.items()}
    return Request(method, host, path + query, PLAIN, parts, None, address)


def as_sent(request: Request) -> Sent:
    """What is left of a stored request. Headers that are digests are not in it."""
    url = quote(request.url, safe="/:@%[]<>!$&'()*+,;=", errors="backslashreplace")
    url += f"?{_encoded(request.get('query'))}" if request.get("query") else ""
    headers = [(name, str(value)) for name, value in as_object(request.get("headers")).items()]
    text = json.dumps(request.get("body")) if "body" in request.fields else _encoded(request.get("form"))
    body = as_bytes(text or str(request.get("text") or ""))
    return Sent(request.method, url, [item for item in headers if not item[1].startswith("sha256:")], body)


def response_of(status: int, reason: str, headers: Headers) -> Response:
    """Its body is yet to be given, with `fill`."""
    joined = {name: "\n".join(values) for name, values in by_name((k, _one_line(v)) for k, v in headers).items()}
    return Response(status, joined, raw=b"", reason=_one_line(reason))


def _one_line(text: str) -> str:
    return re.sub(r"[\r\n]+\s*", " ", text)


def fill(response: Response, body: bytes) -> None:
    """The body is held decompressed, so that it can be read and scrubbed."""
    encoding = header(response.headers.items(), "content-encoding")
    response.raw = unpack(body, encoding, MAX_BYTES, is_whole=not response.ended) if encoding else body
    response.compressed = None if response.raw == body else body


def on_the_wire(response: Response) -> tuple[Headers, bytes]:
    """The headers and the body as they came, or as they would have come after scrubbing."""
    headers = [(name, value) for name, values in response.headers.items() for value in values.split("\n")]
    body = response.content
    body = response.compressed or (body and pack(body, header(headers, "content-encoding").lower()))
    if body and not response.ended:  # The answer to a HEAD request has a length but no body.
        headers = [(name, str(len(body)) if name.lower() == "content-length" else value) for name, value in headers]
    return headers, body

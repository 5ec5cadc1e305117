"""A vcrpy cassette, in any of the layouts that projects store."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .._base.json_values import dump_json
from .._wire.dialect import Dialect
from .._wire.dialects import DEFAULT, DIALECTS
from .._wire.frames import AWS, SSE, AwsFraming, framing_for
from .._wire.reader import RequestReader, split_url
from .._wire.response import Response
from . import plain, secrets
from .compression import Damaged, unpack
from .files import MAX_BYTES, TOO_DEEP, TOO_LARGE, Unreadable, check_nesting
from .format import storable_headers
from .masking import credentials_in
from .plain import Headers, Sent
from .recording import Exchange, Recording

_SSE_START = re.compile(rb"\s*(event|data|):")
# The key that marks a `.http.yaml`, which held the tools' requests beside a cassette of version 1.
_MARK = "graphmind"
# An SDK's request for a token, which a replay does not make, or a call of a model through another API.
_NOT_THE_TOOLS = re.compile(
    r"//(oauth2\.googleapis\.com|sts\.[\w.-]*amazonaws\.com|login\.microsoftonline\.com)/"
    r"|/converse\b"
)


def is_vcr(document: Mapping[str, object]) -> bool:
    return _MARK in document or "interactions" in document or {"requests", "responses"} <= document.keys()


def decode(document: dict[str, Any]) -> Recording:
    if is_ours := _MARK in document:
        _check_mark(document)
    recording = Recording(foreign=True)
    reader = RequestReader()
    room = MAX_BYTES
    number = 1
    try:
        for stored_request, stored_response in _read_pairs(document):
            url, headers = _text(stored_request["uri"]), _lowered(_read_headers(stored_request))
            dialect = _dialect(url, headers, stored_request)
            # In our own file, only a tool's own client can have called the default API.
            if dialect and not (is_ours and dialect is DEFAULT):
                received = _lowered(_read_headers(stored_response))
                content = unpack(_read_content(stored_request), dict(headers).get("content-encoding"), room)
                body = unpack(
                    _read_content(stored_response), dict(received).get("content-encoding"), room - len(content)
                )
                room -= len(content) + len(body)
                response = _response(_read_status(stored_response), storable_headers(received), body)
                url = url if "/" in url else dialect.guessed_url(content, response.json)
                # Projects filter headers, so a file that shows no betas may have had some.
                request = replace(reader.read(_text(stored_request["method"]), url, content, dict(headers)), betas=None)
                response.raw = None if request.is_step and response.json is not None else response.raw
                check_nesting([request.body, response.json, response.frames])
                recording.exchanges.append(Exchange(request, response, stored_response.get("in_teardown") is True))
                recording.secrets.update(secrets.in_request(url, headers + received))
            else:
                recording.secrets.update(credentials_in(headers))
                try:
                    recording.exchanges.append(exchange := _plain(url, headers, stored_request, stored_response))
                    exchange.optional = not is_ours and bool(_NOT_THE_TOOLS.search(url))
                    room -= len(exchange.response.content) + len(dump_json(exchange.request.body))
                except (KeyError, TypeError, ValueError, AttributeError):
                    if is_ours:
                        raise
                    recording.passed_over += 1  # Nothing odd about other traffic may spoil the model's calls.
            if room < 0:
                raise Unreadable(TOO_LARGE)
            number += 1
    except KeyError as error:
        raise Unreadable(f"interaction {number} has no {error}; the file may be truncated") from None
    except RecursionError:
        raise Unreadable(f"interaction {number}: {TOO_DEEP}") from None
    except Unreadable as error:
        raise Unreadable(f"interaction {number}: {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Unreadable(f"interaction {number} is not laid out as vcrpy writes it ({error})") from None
    return recording


def _dialect(url: str, headers: Headers, asked: dict[str, Any]) -> Dialect | None:
    try:
        content = _read_content(asked)
    except (TypeError, ValueError, AttributeError):
        content = b""
    return next((one for one in DIALECTS.values() if one.recognises(*split_url(url), dict(headers), content)), None)


def _check_mark(document: dict[str, Any]) -> None:
    if document[_MARK] != 1:
        raise Unreadable(f"its format is version {document[_MARK]!r:.20}, not 1; upgrade pytest-graphmind")
    # YAML that was cut short is usually still valid YAML.
    if not document.get("version"):
        raise Unreadable("its last line, `version: 1`, is missing, so the file looks truncated")


def _plain(url: str, sent: Headers, asked: dict[str, Any], stored: dict[str, Any]) -> Exchange:
    """The request's headers are not compared. A body that cannot be unpacked stays as it is."""
    status, headers, body = stored.get("status"), _read_headers(stored), _read_content(stored)
    reason = str(status.get("message") or "") if isinstance(status, dict) else ""
    response = plain.response_of(_read_status(stored), reason, headers)
    try:
        plain.fill(response, body)
    except Damaged:
        response.raw = body
    if response.compressed is None:  # The recorder has decompressed it.
        response.headers = {key: text for key, text in response.headers.items() if key.lower() != "content-encoding"}
    request = plain.request_of(Sent(_text(asked["method"]), url, sent, _read_content(asked)))
    del request.fields["headers"]
    return Exchange(request, response, stored.get("in_teardown") is True)


def _lowered(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def _read_pairs(document: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    if "interactions" in document:
        return ((item["request"], item["response"]) for item in document["interactions"])
    return zip(document["requests"], document["responses"], strict=True)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _read_headers(stored: dict[str, Any]) -> list[tuple[str, str]]:
    headers = stored.get("headers") or {}
    return [
        (_text(name), _text(value))
        for name, values in (headers.items() if isinstance(headers, dict) else headers)
        for value in (values if isinstance(values, list) else [values])
    ]


def _read_status(stored: dict[str, Any]) -> int:
    status = stored["status_code"] if "status_code" in stored else stored["status"]
    code = int(status["code"] if isinstance(status, dict) else status)
    if not 100 <= code <= 999:
        raise ValueError(f"{code} is not an HTTP status")
    return code


def _read_content(stored: dict[str, Any]) -> bytes:
    if "parsed_body" in stored:
        return json.dumps(stored["parsed_body"]).encode()
    match stored["content"] if "content" in stored else stored.get("body"):
        case {"base64_string": str(encoded)} if encoded:
            return base64.b64decode(encoded, validate=True)
        # cassetter names the type of each body.
        case {"type": "none"}:
            return b""
        case {"type": "binary", "content": digits}:
            return bytes.fromhex(digits)
        case {"type": "json", "content": value}:
            return json.dumps(value).encode()
        case {"string": body} | {"type": "text", "content": body} | body:
            pass
    if isinstance(body, dict):
        return json.dumps(body).encode()
    return b"".join(map(_bytes, body if isinstance(body, list) else [body or b""]))


def _bytes(chunk: str | bytes) -> bytes:
    if not isinstance(chunk, str):
        return chunk
    # JSON cannot hold bytes, so gzip data gets there with a character for each.
    return chunk.encode("latin-1") if chunk.startswith("\x1f\x8b") else chunk.encode(errors="surrogateescape")


def _response(status: int, headers: dict[str, str], content: bytes) -> Response:
    # Projects filter or redact this header, so the body has the last word.
    declared = headers.get("content-type", "")
    if AwsFraming.starts(content):
        headers["content-type"] = AWS
    elif _SSE_START.match(content):
        headers["content-type"] = declared if declared.startswith(SSE) else SSE
    elif content.lstrip()[:1] == b"{" and ("/" not in declared or framing_for(declared)):
        headers["content-type"] = "application/json"
    return Response.of_content(status, headers, content, is_exact=True)

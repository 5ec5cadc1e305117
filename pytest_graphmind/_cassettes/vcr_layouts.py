"""The Anthropic traffic in a vcrpy cassette, in any of the layouts that projects store."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from .._wire.frames import AWS, SSE, AwsFraming, framing_for
from .._wire.request import Request, RequestReader
from .._wire.response import Response
from . import secrets
from .files import MAX_BYTES, TOO_DEEP, TOO_LARGE, Unreadable, check_nesting
from .recording import Exchange, Recording, kept_headers

_ANTHROPIC_ENDPOINT = re.compile(r"/v1/messages|/model/|/publishers/anthropic/")
_SSE_START = re.compile(rb"\s*(event|data):")
_CHUNK = 1 << 20


def is_vcr(document: dict[str, Any]) -> bool:
    return "interactions" in document or {"requests", "responses"} <= document.keys()


def decode(document: dict[str, Any]) -> Recording:
    recording = Recording(foreign=True)
    reader = RequestReader()
    room = MAX_BYTES
    number = 1
    try:
        for stored_request, stored_response in _pairs(document):
            sent, received = _headers(stored_request), _headers(stored_response)
            content = _unpack(_content(stored_request), dict(sent), room)
            url = stored_request["uri"]
            request = reader.read(stored_request["method"], url, content, dict(sent).get("content-type", ""))
            if _is_anthropic(request, dict(sent)):
                body = _unpack(_content(stored_response), dict(received), room - len(content))
                room -= len(content) + len(body)
                response = _response(_status(stored_response), kept_headers(received), body)
                check_nesting([request.body, response.json, response.frames])
                recording.exchanges.append(Exchange(request, response))
                found = [*secrets.in_headers(sent + received)]
                secrets.redact_url(url, found)
                recording.secrets.update(found)
            number += 1
    except KeyError as error:
        raise Unreadable(f"interaction {number} has no {error}; the file may be truncated") from None
    except RecursionError:
        raise Unreadable(f"interaction {number}: {TOO_DEEP}") from None
    except Unreadable as error:
        raise Unreadable(f"interaction {number}: {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise Unreadable(f"interaction {number} is not laid out as vcrpy writes it ({error})") from None
    return recording


def _pairs(document: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    if "interactions" in document:
        return ((item["request"], item["response"]) for item in document["interactions"])
    return zip(document["requests"], document["responses"], strict=True)


def _is_anthropic(request: Request, headers: dict[str, str]) -> bool:
    return (
        bool(_ANTHROPIC_ENDPOINT.match(request.endpoint))
        or "anthropic" in request.host
        or ("anthropic-version" in headers)
    )


def _headers(stored: dict[str, Any]) -> list[tuple[str, str]]:
    def text(value: Any) -> str:
        value = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        return re.sub(r"[^ -~]", "?", value)

    return [
        (text(name).lower(), text(value))
        for name, values in (stored.get("headers") or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _status(stored: dict[str, Any]) -> int:
    status = stored["status_code"] if "status_code" in stored else stored["status"]
    code = int(status["code"] if isinstance(status, dict) else status)
    if not 100 <= code <= 999:
        raise ValueError(f"{code} is not an HTTP status")
    return code


def _content(stored: dict[str, Any]) -> bytes:
    if "parsed_body" in stored:
        return json.dumps(stored["parsed_body"]).encode()
    body = stored["content"] if "content" in stored else stored.get("body")
    if isinstance(body, dict):
        body = body["string"] if "string" in body else json.dumps(body)
    chunks = body if isinstance(body, list) else [body or b""]
    return b"".join(chunk.encode(errors="surrogateescape") if isinstance(chunk, str) else chunk for chunk in chunks)


def _response(status: int, headers: dict[str, str], content: bytes) -> Response:
    # Projects filter or redact this header, so the body has the last word.
    declared = headers.get("content-type", "")
    if AwsFraming.starts(content):
        headers["content-type"] = AWS
    elif _SSE_START.match(content):
        headers["content-type"] = declared if declared.startswith(SSE) else SSE
    elif content.lstrip()[:1] == b"{" and ("/" not in declared or framing_for(declared)):
        headers["content-type"] = "application/json"
    return Response.of_content(status, headers, content)


def _unpack(content: bytes, headers: dict[str, str], room: int) -> bytes:
    """Decompresses a body. Its header may be stale or filtered out, so gzip is known by its first bytes."""
    encoding = "gzip" if content[:2] == b"\x1f\x8b" else headers.get("content-encoding", "").lower()
    if encoding not in ("gzip", "deflate", "br", "zstd") or _is_plain(content):
        return content
    try:
        size = 0
        for chunk in _decompress(content, encoding):
            size += len(chunk)
            if size > room:
                raise Unreadable(TOO_LARGE)
        return b"".join(_decompress(content, encoding))
    except Unreadable:
        raise
    except ImportError:
        raise Unreadable("its body is compressed with zstd; run `pip install zstandard`") from None
    except Exception as error:
        raise Unreadable(f"its {encoding} body is damaged ({error})") from None


def _is_plain(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return AwsFraming.starts(content)


def _decompress(content: bytes, encoding: str) -> Iterator[bytes]:
    if encoding == "br":
        import brotli

        brotli_reader = brotli.Decompressor()
        while chunk := brotli_reader.process(content, output_buffer_limit=_CHUNK):
            content = b""
            yield chunk
        finished = brotli_reader.is_finished()
    elif encoding == "zstd":
        import zstandard

        yield from zstandard.ZstdDecompressor().read_to_iter(content, write_size=_CHUNK)
        finished = True
    else:
        reader = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while chunk := reader.decompress(content, _CHUNK):
            content = reader.unconsumed_tail
            yield chunk
        finished = reader.eof
    if not finished:
        raise EOFError("it stops short")

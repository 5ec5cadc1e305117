"""The model calls in a vcrpy cassette, in any of the layouts that projects store."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from .._wire.dialects import DIALECTS
from .._wire.frames import AWS, SSE, AwsFraming, framing_for
from .._wire.reader import RequestReader, split_url
from .._wire.response import Response
from . import secrets
from .files import MAX_BYTES, TOO_DEEP, Unreadable, check_nesting, read_at_most
from .format import storable_headers
from .recording import Exchange, Recording

_SSE_START = re.compile(rb"\s*(event|data|):")
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


def is_vcr(document: Mapping[str, object]) -> bool:
    return "interactions" in document or {"requests", "responses"} <= document.keys()


def decode(document: dict[str, Any]) -> Recording:
    recording = Recording(foreign=True)
    reader = RequestReader()
    room = MAX_BYTES
    number = 1
    try:
        for stored_request, stored_response in read_pairs(document):
            sent = read_headers(stored_request)
            # Other traffic is not even unpacked, so nothing odd about it can spoil the file.
            url = _text(stored_request["uri"])
            if dialect := next((one for one in DIALECTS.values() if one.recognises(*split_url(url), dict(sent))), None):
                received = read_headers(stored_response)
                content = unpack(read_content(stored_request), dict(sent), room)
                body = unpack(read_content(stored_response), dict(received), room - len(content))
                room -= len(content) + len(body)
                response = _response(read_status(stored_response), storable_headers(received), body)
                if "/" not in url:
                    url = dialect.guessed_url(content, response.json)
                method = _text(stored_request["method"])
                request = reader.read(method, url, content, dict(sent).get("content-type", ""))
                check_nesting([request.body, response.json, response.frames])
                recording.exchanges.append(Exchange(request, response))
                recording.secrets.update(secrets.in_request(url, sent + received))
            else:
                # A tool may have passed its key on to the model.
                recording.secrets.update(secrets.in_headers(sent))
                recording.passed_over += 1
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


def read_pairs(document: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    if "interactions" in document:
        return ((item["request"], item["response"]) for item in document["interactions"])
    return zip(document["requests"], document["responses"], strict=True)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def read_headers(stored: dict[str, Any]) -> list[tuple[str, str]]:
    headers = stored.get("headers") or {}
    return [
        (_text(name).lower(), _text(value))
        for name, values in (headers.items() if isinstance(headers, dict) else headers)
        for value in (values if isinstance(values, list) else [values])
    ]


def read_status(stored: dict[str, Any]) -> int:
    status = stored["status_code"] if "status_code" in stored else stored["status"]
    code = int(status["code"] if isinstance(status, dict) else status)
    if not 100 <= code <= 999:
        raise ValueError(f"{code} is not an HTTP status")
    return code


def read_content(stored: dict[str, Any]) -> bytes:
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
    return Response.of_content(status, headers, content)


def unpack(content: bytes, headers: dict[str, str], room: int) -> bytes:
    """Decompresses a body. Its header may be stale or filtered out, so the first bytes count for more."""
    declared = _MAGIC.get(content[:2]) or headers.get("content-encoding", "identity").lower()
    if declared == "identity" or _is_plain(content):
        return content
    # Brotli has no mark of its own, which makes it the likeliest meaning of a redacted header.
    encoding = declared if declared in ("gzip", "zstd", "deflate") else "br"
    try:
        return read_at_most(room, lambda limit: _decompress(content, encoding, limit))
    except Unreadable:
        raise
    except Exception as error:  # Each library has errors of its own.
        if encoding != declared:
            return content
        raise Unreadable(f"its {encoding} body is damaged ({error})") from None


def _is_plain(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return AwsFraming.starts(content)


def _decompress(content: bytes, encoding: str, limit: int) -> bytes:
    """Stops once it has `limit` bytes."""
    if encoding == "br":
        import brotli

        brotli_reader = brotli.Decompressor()
        body, finished = brotli_reader.process(content, output_buffer_limit=limit), brotli_reader.is_finished()
    elif encoding == "zstd":
        import zstandard

        # Its output cannot be limited, but 64 bytes never make more than a few megabytes.
        body, start, finished = bytearray(), 0, True
        while start < len(content) and len(body) < limit:
            if finished:  # A stream may be sent as many frames.
                zstd_reader = zstandard.ZstdDecompressor().decompressobj()
            body += zstd_reader.decompress(piece := content[start : start + 64])
            start, finished = start + len(piece) - len(zstd_reader.unused_data), zstd_reader.eof
    else:
        has_header = encoding == "gzip" or (content[0] & 15 == 8 and int.from_bytes(content[:2]) % 31 == 0)
        reader = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
        body, finished = reader.decompress(content, limit), reader.eof
    if not finished and len(body) < limit:
        raise EOFError("it stops short")
    return bytes(body)

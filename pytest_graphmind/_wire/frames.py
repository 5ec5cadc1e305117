"""Stream framing: server-sent events, and the binary frames that Bedrock uses instead.

A frame is the event's JSON object, whose `type` is its name if it has either. Anything else, such as a comment or an
event with another name, is kept as its raw text so that it passes through unchanged.
"""

from __future__ import annotations

import base64
import json
import re
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from .._base.json_values import Json, JsonObject, as_object, dump_json

Frame = JsonObject | str

SSE = "text/event-stream"
AWS = "application/vnd.amazon.eventstream"
EXCEPTION_TYPE = ":exception-type"

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_PLAIN_EVENT = re.compile(r"(?:event: ?([^\r\n]*)\r?\n)?data: ?([^\r\n]*)\r?\n\r?\n")
_json_lines = msgspec.json.Encoder().encode_lines


class Row(NamedTuple):
    """Successive deltas that differ only in their text, which is their last value. A long reply has thousands."""

    event: Callable[[str], Frame]
    texts: list[str]


def unrolled(events: Iterable[Frame | Row]) -> list[Frame]:
    return [frame for item in events for frame in (map(item.event, item.texts) if isinstance(item, Row) else (item,))]


def fields_of(text: str) -> tuple[str, str]:
    """The name and the data of a server-sent event."""
    if plain := _PLAIN_EVENT.fullmatch(text):
        return plain[1] or "", plain[2]
    lines = [line.partition(":") for line in re.split(r"\r\n|\n|\r", text)]
    name = "".join(value.strip() for field, _, value in lines if field == "event")
    return name, "\n".join(value for field, _, value in lines if field == "data")


def event_of(frame: Frame) -> JsonObject:
    """Its object, also if it is kept as text. OpenAI's SDK reads an event whatever its name."""
    if not isinstance(frame, str):
        return frame
    try:
        return as_object(json.loads(fields_of(frame)[1]))
    except (ValueError, RecursionError):
        return {}


def in_place_of(frame: Frame, event: JsonObject) -> Frame:
    if not isinstance(frame, str):
        return event
    name = fields_of(frame)[0]
    return f"event: {name}\n" * bool(name) + f"data: {dump_json(event).decode()}\n\n"


def checked_frame(stored: Json) -> Frame:
    """Raises ValueError for what no stream could have given."""
    if isinstance(stored, str):
        stored.encode(errors="surrogateescape")
    elif not isinstance(stored, dict):
        raise ValueError("an event of its response is neither an object nor text")
    return stored


class Framing:
    """Server-sent events. An instance splits one stream."""

    content_type = SSE

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[tuple[Frame, bytes]]:
        """The frames that this chunk completes, each with its bytes."""
        seen, start, frames = len(self._buffer), 0, []
        self._buffer += chunk
        while end := self._frame_end(start, seen):
            data = bytes(self._buffer[start:end])
            frames.append((self._decode(data), data))
            start = end
        del self._buffer[:start]
        return frames

    def finish(self) -> list[tuple[Frame, bytes]]:
        rest, self._buffer = bytes(self._buffer), bytearray()
        return [(self._raw(rest), rest)] if rest else []

    @classmethod
    def split(cls, content: bytes) -> list[Frame]:
        framing = cls()
        return [frame for frame, _ in framing.feed(content) + framing.finish()]

    def _frame_end(self, start: int, seen: int) -> int:
        blank = _BLANK_LINE.search(self._buffer, max(start, seen - 2))
        return blank.end() if blank else 0

    def _raw(self, data: bytes) -> str:
        return data.decode(errors="surrogateescape")

    def _decode(self, data: bytes) -> Frame:
        name, payload = fields_of(text := self._raw(data))
        try:
            event = json.loads(payload)
        except (ValueError, RecursionError):
            return text
        return event if isinstance(event, dict) and event.get("type", None if name else "") == name else text

    @staticmethod
    def encode(frame: Frame) -> bytes:
        if isinstance(frame, str):
            return frame.encode(errors="surrogateescape")
        if not frame.get("type"):
            return b"data: %b\n\n" % dump_json(frame)
        return b"event: %b\ndata: %b\n\n" % (str(frame.get("type")).encode(errors="replace"), dump_json(frame))

    @classmethod
    def encode_row(cls, row: Row) -> Iterable[bytes]:
        head, _, tail = cls.encode(row.event("")).rpartition(b'""')
        try:
            return [head + text + tail for text in _json_lines(row.texts).splitlines()]
        except UnicodeEncodeError:  # Half of a surrogate pair.
            return map(cls.encode, unrolled([row]))


class AwsFraming(Framing):
    """AWS event-stream messages: lengths and a checksum, headers, a payload and another checksum."""

    content_type = AWS

    @staticmethod
    def starts(content: bytes) -> bool:
        return len(content) >= 16 and zlib.crc32(content[:8]).to_bytes(4) == content[8:12]

    def _frame_end(self, start: int, seen: int) -> int:
        end = start + max(16, int.from_bytes(self._buffer[start : start + 4]))
        return end if end <= len(self._buffer) else 0

    def _raw(self, data: bytes) -> str:
        return data.decode("latin-1")

    def _decode(self, data: bytes) -> Frame:
        payload_start = 12 + int.from_bytes(data[4:8])
        headers = data[12:payload_start]
        try:
            payload = json.loads(data[payload_start:-4])
            if (at := headers.find(EXCEPTION_TYPE.encode())) >= 0:
                at += len(EXCEPTION_TYPE) + 3
                return {EXCEPTION_TYPE: headers[at : at + int.from_bytes(headers[at - 2 : at])].decode(), **payload}
            return {**json.loads(base64.b64decode(payload["bytes"]))}
        except (ValueError, KeyError, TypeError, RecursionError):
            return self._raw(data)

    @staticmethod
    def encode(frame: Frame) -> bytes:
        if isinstance(frame, str):
            return frame.encode("latin-1", errors="replace")
        if EXCEPTION_TYPE in frame:
            names = {EXCEPTION_TYPE: str(frame[EXCEPTION_TYPE])[:200], ":message-type": "exception"}
            payload = dump_json({key: value for key, value in frame.items() if key != EXCEPTION_TYPE})
        else:
            names = {":event-type": "chunk", ":message-type": "event"}
            payload = b'{"bytes":"%b"}' % base64.b64encode(dump_json(frame))
        headers = b""
        for name, value in {**names, ":content-type": "application/json"}.items():
            text = value.encode(errors="replace")
            headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(text)) + text
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
        return message + zlib.crc32(message).to_bytes(4)

    @classmethod
    def encode_row(cls, row: Row) -> Iterable[bytes]:
        return map(cls.encode, unrolled([row]))


def framing_for(content_type: str) -> type[Framing] | None:
    return {SSE: Framing, AWS: AwsFraming}.get(content_type.partition(";")[0].strip().lower())

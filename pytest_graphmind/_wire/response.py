"""A response as we keep it: decoded, and split into frames if it is a stream."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from .anthropic.events import MessageBuilder, to_events
from .frames import Frame, Framing, dump_json, framing_for


@dataclass
class Response:
    """Its body is `frames`, else `raw`, else `json`."""

    status: int
    headers: dict[str, str]
    json: Any = None
    frames: list[Frame] | None = None
    raw: bytes | None = None
    # Why a stream stops short: the connection broke, or the reader left.
    ended: Literal["cut", "abandoned"] | None = None

    @classmethod
    def of_content(cls, status: int, headers: dict[str, str], content: bytes) -> Response:
        if framing := framing_for(headers.get("content-type", "")):
            return cls(status, headers, frames=framing.split(content))
        if "json" in headers.get("content-type", "").partition(";")[0][-4:]:
            try:
                return cls(status, headers, json=json.loads(content))
            except (ValueError, RecursionError):
                pass
        return cls(status, headers, raw=content)

    @classmethod
    def of_message(cls, message: dict[str, Any], framing: type[Framing] | None) -> Response:
        if framing:
            return cls(200, {"content-type": framing.content_type}, frames=list(to_events(message)))
        return cls(200, {"content-type": "application/json"}, json=message)

    @property
    def framing(self) -> type[Framing]:
        return framing_for(self.headers.get("content-type", "")) or Framing

    @property
    def content(self) -> bytes:
        if self.frames is not None:
            return b"".join(map(self.framing.encode, self.frames))
        return dump_json(self.json) if self.raw is None else self.raw

    @property
    def message(self) -> dict[str, Any] | None:
        """The model's reply, or as much of it as arrived."""
        if not 200 <= self.status < 300:
            return None
        if self.frames is None:
            return self.json if isinstance(self.json, dict) else None
        builder = MessageBuilder()
        for frame in self.frames:
            if isinstance(frame, dict):
                builder.feed(frame)
        return builder.message()

"""A response as we keep it: decoded, and split into frames if it is a stream."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal

from .._base.json_values import Json, dump_json
from .frames import Frame, Framing, framing_for


@dataclass
class Response:
    """Its body is `frames`, else `raw`, else `json`."""

    status: int
    headers: dict[str, str]
    json: Json = None
    frames: list[Frame] | None = None
    raw: bytes | None = None
    # Why a stream stops short: the connection broke or stalled, or the reader left.
    ended: Literal["cut", "timeout", "abandoned"] | None = None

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

    @property
    def framing(self) -> type[Framing]:
        return framing_for(self.headers.get("content-type", "")) or Framing

    @property
    def content(self) -> bytes:
        if self.frames is not None:
            return b"".join(map(self.framing.encode, self.frames))
        return dump_json(self.json) if self.raw is None else self.raw

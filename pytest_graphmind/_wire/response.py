"""A response as we keep it: decoded, and split into frames if it is a stream."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from .._base.json_values import Json, dump_json
from .frames import Frame, Framing, Row, framing_for, unrolled
from .meaning import ModelReply

Ending = Literal["cut", "abandoned", "timeout"]


@dataclass
class Response:
    """Its body is `events`, else `raw`, else `json`. With both of the last two, `raw` is the very bytes of `json`."""

    status: int
    # The values of a header that came several times are on lines of their own.
    headers: dict[str, str]
    json: Json = None
    events: Sequence[Frame | Row] | None = None
    raw: bytes | None = None
    # Why a stream stops short: the connection broke, the reader left, or it stalled.
    ended: Ending | None = None
    # Of plain HTTP: the status line's words, and the body as it came if that was compressed.
    reason: str = ""
    compressed: bytes | None = None
    # Of a recorded reply that is ready to be played: its content, and what that says.
    ready: tuple[bytes, ModelReply] | None = field(default=None, init=False, compare=False, repr=False)

    @classmethod
    def of_content(cls, status: int, headers: dict[str, str], content: bytes, is_exact: bool = False) -> Response:
        if framing := framing_for(headers.get("content-type", "")):
            return cls(status, headers, events=framing.split(content))
        if "json" in headers.get("content-type", "").partition(";")[0][-4:]:
            try:
                return cls(status, headers, json=json.loads(content), raw=content if is_exact else None)
            except (ValueError, RecursionError):
                pass
        return cls(status, headers, raw=content)

    @property
    def is_unavailable(self) -> bool:
        """Its status says more of the server or the account than of the request."""
        return self.status in (401, 429) or self.status >= 500

    @property
    def frames(self) -> list[Frame] | None:
        """A new list, with one for each event."""
        return None if self.events is None else unrolled(self.events)

    @property
    def framing(self) -> type[Framing]:
        return framing_for(self.headers.get("content-type", "")) or Framing

    @property
    def content(self) -> bytes:
        if self.events is not None:
            return b"".join(map(self.framing.encode, unrolled(self.events)))
        return dump_json(self.json) if self.raw is None else self.raw

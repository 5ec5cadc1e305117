"""The ways in which a model request can fail, for `gm.fail("llm:step", ...)`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ..errors import UsageError
from .dialect import Dialect
from .response import Response

_InAStream = Literal["cut_stream", "end_stream", "stream_error", "timeout"]


@dataclass(frozen=True)
class Fault:
    """Its repr is the source that builds it."""

    kind: Literal["http_error", "too_long", "connection_error", "cancel"] | _InAStream
    source: str
    after: int | None = None
    status: int = 0
    message: str | None = None
    retry_after: float | None = None
    # It spares a request whose history has no more bytes than this.
    over: int = 0

    def __repr__(self) -> str:
        return self.source

    def response(self, dialect: Dialect) -> Response:
        headers = {"content-type": "application/json", dialect.VOCABULARY.request_id: "req_fault"}
        headers |= {} if self.retry_after is None else {"retry-after": str(self.retry_after)}
        body = dialect.too_long_body() if self.kind == "too_long" else dialect.error_body(self.status, self.message)
        return Response(self.status, headers, json=body)

    def breaking(self, stream: Response, dialect: Dialect) -> Response:
        events = stream.frames or []
        # Some hosts send more after the event that ends the reply.
        ends = (at for at, event in enumerate(events) if dialect.event_kind(event) == "end")
        events = events[: min(self.after or 0, next(ends, len(events) - (stream.ended is None)))]
        if self.kind == "end_stream":
            return replace(stream, events=events, ended=None)
        if self.kind != "stream_error":
            return replace(stream, events=events, ended="timeout" if self.kind == "timeout" else "cut")
        return replace(stream, events=[*events, dialect.error_event(529, None, stream.framing)], ended=None)


def http_error(status: int, *, message: str | None = None, retry_after: float | None = None) -> Fault:
    """The API answers with this status and its usual error body."""
    if type(status) is not int or not 400 <= status <= 599:
        raise UsageError(f"http_error() takes a status from 400 to 599, not {status!r}")
    options = {"message": message, "retry_after": retry_after}
    extras = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
    return Fault("http_error", f"http_error({status}{extras})", None, status, message, retry_after)


def too_long(over: int = 0) -> Fault:
    """The API's own error for a full context window. With `over`, only for a history of more bytes than that."""
    if type(over) is not int or over < 0:
        raise UsageError(f"too_long() takes a number of bytes from 0 up, not {over!r}")
    return Fault("too_long", f"too_long(over={over})" if over else "too_long()", status=400, over=over)


def cancel(after: int | None = None) -> Fault:
    """The user stops the agent: asyncio's main task is cancelled, and elsewhere KeyboardInterrupt is raised.

    It strikes a tool or a step once. With `after`, it strikes a stream once this many events have come.
    """
    return Fault("cancel", "cancel()") if after is None else _stream_fault("cancel", after)


def connection_error() -> Fault:
    """The connection cannot be made."""
    return Fault("connection_error", "connection_error()")


def timeout(after: int | None = None) -> Fault:
    """The request times out, without the wait. With `after`, a stream stalls once this many events have come."""
    return Fault("timeout", "timeout()") if after is None else _stream_fault("timeout", after)


def cut_stream(after: int = 1) -> Fault:
    """The connection drops after this many events, and at the latest just before its last."""
    return _stream_fault("cut_stream", after)


def end_stream(after: int = 1) -> Fault:
    """The stream ends with no error after this many events, and at the latest just before its last."""
    return _stream_fault("end_stream", after)


def stream_error(after: int = 1) -> Fault:
    """An error event arrives after this many events, and at the latest in place of its last."""
    return _stream_fault("stream_error", after)


def _stream_fault(kind: _InAStream | Literal["cancel"], after: int) -> Fault:
    if type(after) is not int or after < 0:
        raise UsageError(f"{kind}() takes a number of events from 0 up, not {after!r}")
    return Fault(kind, f"{kind}(after={after})", after=after)

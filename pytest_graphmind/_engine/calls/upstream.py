"""What an adapter hands to the engine: a request, and a way to send it live."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from ..._base.io import IO, Signal
from ..._wire.frames import Frame

Headers = Sequence[tuple[str, str]]
Failure = Literal["timeout", "connection_error", "cut"]


class Outgoing(Struct):
    method: str
    url: str
    # By their names in lower case.
    headers: Mapping[str, str]
    content: bytes


class LiveResponse(Protocol):
    """A response from the network whose body is yet to be read."""

    status: int
    headers: Headers

    async def read(self) -> bytes | None:
        """The next piece of the body, decompressed, or None at its end."""

    async def close(self) -> None: ...

    def interrupt(self) -> None:
        """Ends a read that is under way. Any thread may call this."""


class NetworkError(Exception):
    """Carries an error of the network, real or planted. The caller's library must see it, and may retry."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Upstream:
    """An adapter that can go live overrides `send`. The rest lets a failure look as its HTTP library's do."""

    async def authenticate(self) -> None:
        """Runs only before `send`, so that a replay needs no credentials."""

    async def send(self) -> LiveResponse:
        raise NotImplementedError

    def secrets(self) -> Iterable[str | None]:
        """The credentials that are known so far, beside those in the request's own headers. They may be read later."""
        return ()

    def failure(self, kind: Failure) -> Exception:
        return (TimeoutError if kind == "timeout" else ConnectionError)(kind)

    def is_timeout(self, error: Exception) -> bool:
        return isinstance(error, TimeoutError)

    async def wait_for_the_reader_to_leave(self, io: IO, left: Signal, seconds: float) -> bool:
        """`left` is set when the stream is closed in this process."""
        return await io.wait(left, seconds)

    def stream_error(self, event: Frame) -> Exception:
        """What the caller makes of an error event in a stream."""
        return ConnectionError(event)

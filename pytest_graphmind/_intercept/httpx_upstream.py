"""The way to the network for one request of an httpx client."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, cast

from .._base.io import IO
from .._cassettes import secrets
from .._engine.calls.upstream import Failure, LiveResponse, Upstream
from .direct import call_directly, step_around_vcrpy
from .httpx_objects import HttpxLive, http_library

if TYPE_CHECKING:
    import httpx2 as httpx

_FAILURES = {
    "timeout": ("ReadTimeout", "The read operation timed out"),
    "connection_error": ("ConnectError", "[Errno 111] Connection refused"),
    "cut": (
        "RemoteProtocolError",
        "peer closed connection without sending complete message body (incomplete chunked read)",
    ),
}


class HttpxUpstream(Upstream):
    live: httpx.Response | None = None
    was_sent = False
    steps_around_vcrpy = True

    def __init__(self, client: object, send: Callable[..., object], io: IO, request: httpx.Request) -> None:
        self.library, self._send, self._io, self.request = http_library(client), send, io, request

    async def send(self) -> LiveResponse:
        __tracebackhide__ = True
        if self.steps_around_vcrpy:
            step_around_vcrpy()
        self.was_sent = True
        self.live = await self.send_untouched(stream=True)
        return HttpxLive(self.live, self._io)

    async def send_untouched(self, **options: object) -> httpx.Response:
        __tracebackhide__ = True
        return cast("httpx.Response", await call_directly(self._io, self._send, self.request, **options))

    def secrets(self) -> Iterable[str | None]:
        sent = self.live and self.live.request
        return secrets.in_request(str(sent.url), sent.headers.items()) if sent else ()

    def failure(self, kind: Failure) -> Exception:
        name, message = _FAILURES[kind]
        error: Exception = getattr(self.library, name)(message, request=self.request)
        return error

    def is_timeout(self, error: Exception) -> bool:
        return isinstance(error, self.library.TimeoutException)

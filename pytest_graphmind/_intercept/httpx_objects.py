"""Between the engine's values and those of httpx, or of httpx2, which has the same shape."""

from __future__ import annotations

import contextlib
import datetime
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from types import ModuleType
from typing import TYPE_CHECKING

import anyio

from .._base.io import IO, loop_scheduler, run_sync
from .._engine.calls.model import Delivery
from .._engine.calls.stream import Relay
from .._engine.calls.upstream import Headers

if TYPE_CHECKING:
    import httpx2 as httpx

_NO_TIME = datetime.timedelta(0)


def _library_of(client_type: type) -> ModuleType | None:
    """Both libraries may be installed, so only the client in hand can say."""
    packages = (base.__module__.partition(".")[0] for base in client_type.__mro__)
    return next((sys.modules[package] for package in packages if package in ("httpx", "httpx2")), None)


library_of: Callable[[type], ModuleType | None] = lru_cache(64)(_library_of)


def http_library(http_client: object) -> ModuleType:
    library = library_of(type(http_client))
    assert library
    return library


def headers_of(request: httpx.Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in request.headers.raw:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("utf-8", "replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


class HttpxLive:
    """A `LiveResponse`."""

    def __init__(self, response: httpx.Response, io: IO) -> None:
        self._response, self._io = response, io
        self.status = response.status_code
        self.headers: Headers = response.headers.multi_items()
        self._chunks, self._async_chunks = response.iter_bytes(), response.aiter_bytes()
        self._interrupted = False
        self._cancel_read: Callable[[], object] | None = None

    async def read(self) -> bytes | None:
        __tracebackhide__ = True
        if not self._io.is_async:
            return next(self._chunks, None)
        schedule = loop_scheduler()
        with anyio.CancelScope() as scope:
            self._cancel_read = lambda: schedule(scope.cancel)
            if not self._interrupted:
                return await anext(self._async_chunks, None)
        return None

    async def close(self) -> None:
        if not self._io.is_async:
            return self._response.close()
        with anyio.CancelScope(shield=True):
            await self._response.aclose()
            with contextlib.suppress(RuntimeError):  # Another task is still reading.
                await self._async_chunks.aclose()

    def interrupt(self) -> None:
        self._interrupted = True
        response = self._response
        with contextlib.suppress(OSError, RuntimeError):
            if self._cancel_read:
                self._cancel_read()
            network = response.extensions.get("network_stream")
            # Only a shutdown wakes a blocked thread. With HTTP/2, other runs may share the socket.
            if network and not response.is_closed and response.http_version == "HTTP/1.1":
                network.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def as_response(
    delivery: Delivery, library: ModuleType, io: IO, request: httpx.Request, live: httpx.Response | None
) -> httpx.Response:
    headers = [(name.encode(), value.encode()) for name, value in delivery.headers]
    origin = {"request": live.request, "extensions": live.extensions} if live else {"request": request}
    kind, body = _types_of(library, io.is_async)
    stream = body(delivery.stream) if delivery.stream else library.ByteStream(delivery.content)
    response: httpx.Response = kind(delivery.status, headers=headers, stream=stream, **origin)
    if not delivery.stream:
        response.set_read(delivery.content)  # type: ignore[attr-defined]
    response.elapsed = _NO_TIME
    if live:
        with contextlib.suppress(RuntimeError):  # It is still open, or came from a mock transport.
            response.elapsed = live.elapsed
    return response


@cache
def _types_of(library: ModuleType, is_async: bool) -> tuple[type, type]:
    """The class of a response, and that of a stream. Each library insists on its own base classes."""

    class Body:
        def __init__(self, relay: Relay) -> None:
            self._relay = relay

    class SyncBody(Body, library.SyncByteStream):  # type: ignore[name-defined,misc]
        def __iter__(self) -> Iterator[bytes]:
            return chain.from_iterable(iter(self._pull, None))

        def _pull(self) -> Iterable[bytes] | None:
            __tracebackhide__ = True
            return run_sync(self._relay.pull())

        def close(self) -> None:
            run_sync(self._relay.close())

    class AsyncBody(Body, library.AsyncByteStream):  # type: ignore[name-defined,misc]
        _events: Iterator[bytes] = iter(())

        def __aiter__(self) -> AsyncIterator[bytes]:
            return self

        async def __anext__(self) -> bytes:
            __tracebackhide__ = True
            while (data := next(self._events, None)) is None:
                if (events := await self._relay.pull()) is None:
                    raise StopAsyncIteration
                self._events = iter(events)
            return data

        async def aclose(self) -> None:
            await self._relay.close()

    class Response(library.Response):  # type: ignore[name-defined,misc]
        """Its bytes need no decoding or cutting, on which httpx would spend more than all the rest of a replay."""

        is_stream_consumed: bool
        is_closed: bool

        def set_read(self, content: bytes) -> None:
            self._content, self.is_stream_consumed, self.is_closed = content, True, True

        def _take_stream(self, chunk_size: int | None) -> bool:
            fresh = chunk_size is None and not self.is_stream_consumed and not self.is_closed
            self.is_stream_consumed |= fresh
            return fresh

        def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
            __tracebackhide__ = True
            try:
                yield from self.stream if self._take_stream(chunk_size) else super().iter_bytes(chunk_size)
            finally:
                self.close()

        async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
            __tracebackhide__ = True
            try:
                async for data in self.stream if self._take_stream(chunk_size) else super().aiter_bytes(chunk_size):
                    yield data
            finally:
                await self.aclose()

    return Response, AsyncBody if is_async else SyncBody

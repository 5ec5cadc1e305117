"""A relay as an HTTP response. httpx insists on its own base classes, and there are two libraries of that shape."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from functools import cache
from types import ModuleType
from typing import Any

from ..._base.io import run_sync
from ..._engine.calls.stream import Relay


@cache
def streaming_types(httpx: ModuleType, is_async: bool) -> tuple[Any, Any]:
    """The class of the response, and that of its body."""

    class SyncBody(httpx.SyncByteStream):  # type: ignore[name-defined,misc]
        def __init__(self, relay: Relay) -> None:
            self._relay = relay

        def __iter__(self) -> Iterator[bytes]:
            __tracebackhide__ = True
            while (data := run_sync(self._relay.pull())) is not None:
                yield data
                yield from self._relay.burst()

        def close(self) -> None:
            run_sync(self._relay.close())

    class AsyncBody(httpx.AsyncByteStream):  # type: ignore[name-defined,misc]
        def __init__(self, relay: Relay) -> None:
            self._relay = relay
            self._burst: Iterator[bytes] = iter(())

        def __aiter__(self) -> AsyncIterator[bytes]:
            return self

        async def __anext__(self) -> bytes:
            __tracebackhide__ = True
            if (data := next(self._burst, None)) is None:
                data, self._burst = await self._relay.pull(), self._relay.burst()
            if data is None:
                raise StopAsyncIteration
            return data

        async def aclose(self) -> None:
            await self._relay.close()

    class Response(httpx.Response):  # type: ignore[name-defined,misc]
        """Events go out one by one, so that an abort can come between any two.

        They need no decoding or cutting, and httpx would spend more on that than all the rest of a replay costs.
        """

        is_stream_consumed: bool
        is_closed: bool

        def mark_read(self, content: bytes) -> None:
            """Where `read()` would end up, for a body that is already in hand."""
            self._content = content
            self.is_stream_consumed = self.is_closed = True

        def _take_stream(self, chunk_size: int | None) -> bool:
            fresh = chunk_size is None and not self.is_stream_consumed and not self.is_closed
            self.is_stream_consumed |= fresh
            return fresh

        def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
            __tracebackhide__ = True
            if not self._take_stream(chunk_size):
                yield from super().iter_bytes(chunk_size)
                return
            try:
                yield from self.stream
            finally:
                self.close()

        async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
            __tracebackhide__ = True
            direct = self._take_stream(chunk_size)
            try:
                async for data in self.stream if direct else super().aiter_bytes(chunk_size):
                    yield data
            finally:
                await self.aclose()

    return Response, AsyncBody if is_async else SyncBody

"""The interface that every provider has, and the means to write one once for sync and async callers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from typing import TypeVar

import anyio.to_thread

from .._base.io import ASYNC, IO, SYNC, run_sync
from ..errors import UsageError
from ._types import Chunk, Request, Response, ThinkingMode

T = TypeVar("T")


class Provider(ABC):
    """A model behind one interface. A subclass for another vendor needs only `complete`."""

    name = "custom"
    default_model: str | None = None
    carries_forced_tool_choice = False
    """Whether it sends a forced `tool_choice` at all. `forced_tool_choice_for` also asks about the model."""

    @abstractmethod
    def complete(self, request: Request) -> Response: ...

    def stream(self, request: Request) -> Iterator[Chunk]:
        yield from _in_one_piece(self.complete(request))

    async def acomplete(self, request: Request) -> Response:
        return await anyio.to_thread.run_sync(self.complete, request)

    async def astream(self, request: Request) -> AsyncIterator[Chunk]:
        for chunk in _in_one_piece(await self.acomplete(request)):
            yield chunk

    def thinking_mode(self, model: str | None = None) -> ThinkingMode:
        """How thinking is asked of this model."""
        return "adaptive"

    def supports_forced_tool_choice(self, model: str | None = None) -> bool:
        return True


def _in_one_piece(response: Response) -> list[Chunk]:
    return [*([Chunk(response.text)] if response.text else []), Chunk(response=response)]


def forced_tool_choice_for(provider: Provider, model: str | None = None) -> bool:
    """Whether this provider can make this model call a tool."""
    return provider.carries_forced_tool_choice and provider.supports_forced_tool_choice(model)


class WrittenOnce(Provider):
    """Derives the four calls from two coroutines that await only through an `IO`."""

    @abstractmethod
    async def _complete(self, io: IO, request: Request) -> Response: ...

    @abstractmethod
    def _stream(self, io: IO, request: Request) -> AsyncGenerator[Chunk, None]: ...

    def complete(self, request: Request) -> Response:
        __tracebackhide__ = True
        return run_sync(self._complete(SYNC, _checked(request)))

    async def acomplete(self, request: Request) -> Response:
        __tracebackhide__ = True
        return await self._complete(ASYNC, _checked(request))

    def stream(self, request: Request) -> Iterator[Chunk]:
        __tracebackhide__ = True
        chunks = self._stream(SYNC, _checked(request))
        try:
            while (chunk := run_sync(_next(chunks))) is not None:
                yield chunk
        finally:
            run_sync(chunks.aclose())

    def astream(self, request: Request) -> AsyncIterator[Chunk]:
        return self._stream(ASYNC, _checked(request))


def _checked(request: object) -> Request:
    if not isinstance(request, Request):
        raise UsageError(f"a provider takes a Request(messages, ...), not a {type(request).__name__}")
    return request


async def _next(chunks: AsyncIterator[Chunk]) -> Chunk | None:
    return await anext(chunks, None)


class _InThread(IO):
    """For an async caller of blocking code."""

    async def call(self, function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
        return await anyio.to_thread.run_sync(partial(function, *args, **kwargs))


IN_THREAD = _InThread()


@asynccontextmanager
async def reading(io: IO, source: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[AsyncIterator[T]]:
    """Iterates a sync or async stream, and closes it however the block ends."""

    async def items() -> AsyncGenerator[T, None]:
        step = partial(anext, aiter(source)) if isinstance(source, AsyncIterable) else partial(next, iter(source))
        while (item := await io.call(step, end := object())) is not end:
            yield item

    try:
        async with aclosing(items()) as iterator:
            yield iterator
    finally:
        close = getattr(source, "aclose", None) or getattr(source, "close", None)
        if close and io.is_async:
            with anyio.CancelScope(shield=True):
                await close()
        elif close:
            close()


async def complete(io: IO, provider: Provider, request: Request) -> Response:
    __tracebackhide__ = True
    response: Response = await io.call(provider.acomplete if io.is_async else provider.complete, request)
    return response


def stream(io: IO, provider: Provider, request: Request) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
    return reading(io, provider.astream(request) if io.is_async else provider.stream(request))

"""What the three resilience wrappers share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from .._base.io import IO
from ..errors import GraphMindError, GraphMindWarning, UsageError
from ._provider import Provider, WrittenOnce, complete, stream
from ._types import Chunk, ReplayPreparation, Request, Response, ThinkingMode, ThinkingOmission


def is_vendor_failure(error: Exception) -> bool:
    """Our own errors say that the request or the test is wrong, which no other attempt or vendor mends."""
    return not isinstance(error, GraphMindError | GraphMindWarning)


def at_least(least: float, **options: float) -> None:
    for name, value in options.items():
        if not isinstance(value, int | float) or not value >= least:
            raise UsageError(f"{name} must be a number of at least {least}, not {value!r}")


def as_provider(value: object) -> Provider:
    if not isinstance(value, Provider):
        raise UsageError(f"expected a provider, such as anthropic(client) or mock(), not a {type(value).__name__}")
    return value


class Call:
    """One call, over all of its attempts. Thinking that one attempt retired stays out of the next."""

    def __init__(self, io: IO, request: Request, streams: bool) -> None:
        self.io = io
        self.delivered = False
        """Once the caller has seen a chunk, no other attempt can take this one's place."""
        self._streams, self._hook = streams, request.on_replay_prepared
        self._request = replace(request, on_replay_prepared=self._adopt)
        self._omissions: tuple[ThinkingOmission, ...] = ()

    def _adopt(self, prepared: ReplayPreparation) -> None:
        self._request = replace(self._request, messages=prepared.request.messages)
        self._omissions += prepared.omissions
        if self._hook:
            self._hook(replace(prepared, request=replace(prepared.request, on_replay_prepared=self._hook)))

    def forbid_sdk_retries(self) -> None:
        self._request = replace(self._request, max_retries=0)

    async def attempt(self, provider: Provider) -> AsyncGenerator[Chunk, None]:
        """A plain call is a stream of its last chunk alone, so that each wrapper is written once."""
        __tracebackhide__ = True
        if not self._streams:
            yield self._last(await complete(self.io, provider, self._request))
            return
        async with stream(self.io, provider, self._request) as chunks:
            async for chunk in chunks:
                self.delivered = True
                yield self._last(chunk.response) if chunk.response else chunk

    def _last(self, response: Response) -> Chunk:
        return Chunk(response=replace(response, replay_omissions=self._omissions) if self._omissions else response)


@dataclass(eq=False, repr=False)
class Wrapper(WrittenOnce):
    """Declares whatever the provider inside it declares."""

    _inner: Provider

    def __post_init__(self) -> None:
        inner = as_provider(self._inner)
        self.name, self.default_model = inner.name, inner.default_model
        self.carries_forced_tool_choice = inner.carries_forced_tool_choice

    def thinking_mode(self, model: str | None = None) -> ThinkingMode:
        return self._inner.thinking_mode(model)

    def supports_forced_tool_choice(self, model: str | None = None) -> bool:
        return self._inner.supports_forced_tool_choice(model)

    @abstractmethod
    def _run(self, call: Call) -> AsyncGenerator[Chunk, None]: ...

    async def _complete(self, io: IO, request: Request) -> Response:
        __tracebackhide__ = True
        (response,) = [chunk.response async for chunk in self._run(Call(io, request, streams=False)) if chunk.response]
        return response

    def _stream(self, io: IO, request: Request) -> AsyncGenerator[Chunk, None]:
        return self._run(Call(io, request, streams=True))

"""Sends a failed call to a second provider."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from ._provider import Provider
from ._types import Chunk, ThinkingMode
from ._wrapper import Call, Wrapper, as_provider, is_vendor_failure

_LEAST_FIRST = ("none", "adaptive", "budget")


def with_fallback(
    primary: Provider,
    fallback: Provider,
    *,
    should_fallback: Callable[[Exception], bool] | None = None,
    on_fallback: Callable[[Exception], object] | None = None,
) -> Provider:
    """Tries `fallback` once if `primary` fails. A request that names no model gets each side's default."""
    return _Fallback(primary, as_provider(fallback), should_fallback or (lambda error: True), on_fallback)


@dataclass(eq=False, repr=False)
class _Fallback(Wrapper):
    _fallback: Provider
    _should_fallback: Callable[[Exception], bool]
    _on_fallback: Callable[[Exception], object] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.name = f"{self._inner.name}|{self._fallback.name}"
        self.carries_forced_tool_choice &= self._fallback.carries_forced_tool_choice
        if self._fallback.default_model != self.default_model:
            self.default_model = None

    def thinking_mode(self, model: str | None = None) -> ThinkingMode:
        return min(self._inner.thinking_mode(model), self._fallback.thinking_mode(model), key=_LEAST_FIRST.index)

    def supports_forced_tool_choice(self, model: str | None = None) -> bool:
        return self._inner.supports_forced_tool_choice(model) and self._fallback.supports_forced_tool_choice(model)

    async def _run(self, call: Call) -> AsyncGenerator[Chunk, None]:
        __tracebackhide__ = True
        try:
            async with aclosing(call.attempt(self._inner)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except Exception as error:
            if call.delivered or not is_vendor_failure(error) or not self._should_fallback(error):
                raise
            if self._on_fallback:
                self._on_fallback(error)
            # Inside the handler, so that a second failure shows the first one too.
            async with aclosing(call.attempt(self._fallback)) as chunks:
                async for chunk in chunks:
                    yield chunk

"""Stops calling a provider that keeps failing, and probes it later."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

from .._base.clock import monotonic
from ._provider import Provider
from ._types import Chunk, CircuitOpenError
from ._wrapper import Call, Wrapper, at_least, is_vendor_failure

_State = Literal["closed", "open", "half-open"]


def with_circuit_breaker(
    provider: Provider,
    failure_threshold: int = 5,
    *,
    cooldown: float = 30.0,
    success_threshold: int = 2,
    should_count: Callable[[Exception], bool] | None = None,
    clock: Callable[[], float] = monotonic,
) -> CircuitBreaker:
    """Opens after `failure_threshold` failures in a row, and raises `CircuitOpenError` for `cooldown` seconds.

    Then it is half-open: `success_threshold` successes close it, and one failure opens it again.
    """
    at_least(1, failure_threshold=failure_threshold, success_threshold=success_threshold)
    at_least(0, cooldown=cooldown)
    counts = should_count or (lambda error: True)
    return CircuitBreaker(provider, failure_threshold, cooldown, success_threshold, counts, clock)


@dataclass(eq=False, repr=False)
class CircuitBreaker(Wrapper):
    _failure_threshold: int
    _cooldown: float
    _success_threshold: int
    _should_count: Callable[[Exception], bool]
    _clock: Callable[[], float]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.RLock()
        self._streak = 0  # Failures in a row while closed, successes while half-open.
        self._opened_by: Exception | None = None
        self._retry_at = 0.0

    @property
    def state(self) -> _State:
        with self._lock:
            if self._opened_by is None:
                return "closed"
            return "open" if self._clock() < self._retry_at else "half-open"

    def _admit(self) -> None:
        __tracebackhide__ = True
        with self._lock:
            if self.state == "open":
                wait = self._retry_at - self._clock()
                message = f"{self.name} keeps failing, so it is not called for {wait:.1f} s more: {self._opened_by!r}"
                raise CircuitOpenError(message, retry_at=self._retry_at) from self._opened_by

    def _record(self, error: Exception | None) -> None:
        with self._lock:
            state = self.state
            if state == "open":
                return  # A call that began before it opened says nothing new.
            self._streak = 0 if state == "closed" and error is None else self._streak + 1
            if error is not None and (state == "half-open" or self._streak >= self._failure_threshold):
                self._opened_by, self._retry_at, self._streak = error, self._clock() + self._cooldown, 0
            elif error is None and self._streak >= self._success_threshold:
                self._opened_by, self._streak = None, 0

    async def _run(self, call: Call) -> AsyncGenerator[Chunk, None]:
        __tracebackhide__ = True
        self._admit()
        try:
            async with aclosing(call.attempt(self._inner)) as chunks:
                async for chunk in chunks:
                    if chunk.response:
                        self._record(None)
                    yield chunk
        except Exception as error:
            if not call.delivered and is_vendor_failure(error) and self._should_count(error):
                self._record(error)
            raise

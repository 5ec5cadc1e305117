"""Tries a failed call again, with growing waits."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from .._base.io import IO
from .._engine.state.scope import active_harness
from ..errors import AbortError
from ._provider import Provider
from ._types import Chunk
from ._wrapper import Call, Wrapper, at_least, is_vendor_failure

_ABORT_POLL_SECONDS = 0.05


def with_retry(
    provider: Provider,
    max_attempts: int = 3,
    *,
    initial_delay: float = 0.2,
    backoff_factor: float = 2.0,
    max_delay: float = 10.0,
    should_retry: Callable[[Exception], bool] | None = None,
    on_retry: Callable[[Exception, int, float], object] | None = None,
    on_recovered: Callable[[int], object] | None = None,
    sleep: Callable[[float], object] | None = None,
) -> Provider:
    """Makes at most `max_attempts` requests in all: the SDK's own retries are switched off beneath it.

    `on_retry` gets the error, the number of the attempt that failed and the wait in seconds; `on_recovered` gets the
    number of the attempt that succeeded.
    """
    at_least(1, max_attempts=max_attempts, backoff_factor=backoff_factor)
    at_least(0, initial_delay=initial_delay, max_delay=max_delay)
    retries = should_retry or _is_transient
    return _Retry(
        provider, max_attempts, initial_delay, backoff_factor, max_delay, retries, on_retry, on_recovered, sleep
    )


@dataclass(eq=False, repr=False)
class _Retry(Wrapper):
    max_attempts: int
    initial_delay: float
    backoff_factor: float
    max_delay: float
    should_retry: Callable[[Exception], bool]
    on_retry: Callable[[Exception, int, float], object] | None
    on_recovered: Callable[[int], object] | None
    sleep: Callable[[float], object] | None

    async def _run(self, call: Call) -> AsyncGenerator[Chunk, None]:
        __tracebackhide__ = True
        call.forbid_sdk_retries()
        attempt, scheduled = 1, self.initial_delay
        while True:
            try:
                async with aclosing(call.attempt(self._inner)) as chunks:
                    async for chunk in chunks:
                        if chunk.response and attempt > 1 and self.on_recovered:
                            call.delivered = True  # An error from the hook is no reason to ask again.
                            self.on_recovered(attempt)
                        yield chunk
                return
            except Exception as error:
                spent = call.delivered or attempt >= self.max_attempts
                if spent or not is_vendor_failure(error) or not self.should_retry(error):
                    raise
                delay = min(max(scheduled, _stated_wait(error)), self.max_delay)
                if self.on_retry:
                    self.on_retry(error, attempt, delay)
            await self._wait(call.io, delay)
            attempt, scheduled = attempt + 1, scheduled * self.backoff_factor

    async def _wait(self, io: IO, seconds: float) -> None:
        harness = active_harness()
        aborted = harness.aborted() if harness else None
        if self.sleep:
            if inspect.isawaitable(waiting := self.sleep(seconds)):
                await waiting
        elif not (harness and harness.offline):
            # A threading.Event cannot be awaited, so look at it between short sleeps.
            while seconds > 0 and not (aborted and aborted.is_set()):
                await io.sleep(step := min(seconds, _ABORT_POLL_SECONDS) if aborted else seconds)
                seconds -= step
        if aborted and aborted.is_set():
            raise AbortError("the run was aborted while it waited to retry")


def _is_transient(error: Exception) -> bool:
    if not getattr(error, "retryable", True):
        return False
    # An error inside a stream has the status 200 that the stream began with.
    status = getattr(error, "status_code", None)
    return not isinstance(status, int) or status == 429 or not 300 <= status < 500


def _stated_wait(error: Exception) -> float:
    headers = getattr(getattr(error, "response", None), "headers", {})
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) / per_second
    return 0.0

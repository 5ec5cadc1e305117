"""Lets logic be written once, as a coroutine, and run on threads, asyncio and trio.

Such a coroutine awaits only the methods of an `IO`. With `SYNC` these block and never suspend,
so `run_sync` finishes it in one step, with no event loop.
"""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, cast

import anyio
import anyio.lowlevel
import sniffio

T = TypeVar("T")


class Signal:
    """A one-shot event that any thread can set and any thread or task can wait for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wakers: list[Callable[[], object]] = []
        self.is_set = False

    def set(self) -> None:
        with self._lock:
            self.is_set = True
            wakers, self._wakers = self._wakers, []
        for wake in wakers:
            # A waiter whose event loop has closed needs no waking.
            with contextlib.suppress(RuntimeError):
                wake()

    def subscribe(self, wake: Callable[[], object]) -> None:
        with self._lock:
            if not self.is_set:
                self._wakers.append(wake)
                return
        wake()


class _BoxedStop(Exception):
    """Carries a StopIteration through coroutines, which would turn it into a RuntimeError."""


def unboxed(error: BaseException) -> BaseException:
    return error.args[0] if type(error) is _BoxedStop else error


def raisable(error: BaseException) -> BaseException:
    return _BoxedStop(error) if isinstance(error, StopIteration) else error


class IO:
    """Blocking calls. The subclass below awaits instead."""

    is_async = False

    async def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        try:
            return function(*args, **kwargs)
        except StopIteration as stop:
            raise _BoxedStop(stop) from None

    async def wait(self, signal: Signal, timeout: float | None = None) -> bool:
        woken = threading.Event()
        signal.subscribe(woken.set)
        return woken.wait(timeout)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def let_others_run(self) -> None:
        """Where a task would wait for the network. Threads take turns by themselves."""

    async def unless(
        self, signal: Signal, work: Callable[[], Awaitable[T]], discard: Callable[[T], Awaitable[None]]
    ) -> T | None:
        """The work's result, or None as soon as the signal is set. A result that comes after that is discarded."""
        __tracebackhide__ = True
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(run_sync(work()))
            except BaseException as error:
                outcome.set_exception(error)

        # Nothing wakes a thread that waits for a socket which we cannot reach, so another one does the waiting.
        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
        woken = Signal()
        outcome.add_done_callback(lambda _: woken.set())
        signal.subscribe(woken.set)
        await self.wait(woken)
        if outcome.done():
            return outcome.result()
        outcome.add_done_callback(lambda late: late.exception() or run_sync(discard(late.result())))
        return None


class _AsyncIO(IO):
    is_async = True

    async def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        return await cast(Awaitable[object], function(*args, **kwargs))

    async def wait(self, signal: Signal, timeout: float | None = None) -> bool:
        woken, schedule = anyio.Event(), loop_scheduler()
        signal.subscribe(lambda: schedule(woken.set))
        with contextlib.ExitStack() as stack:
            # freezegun stops the clock that a loop's timers go by, but not a thread's.
            if timeout is not None and not inspect.isbuiltin(time.monotonic):
                stack.callback(call_later(timeout, lambda: schedule(woken.set)).cancel)
            with anyio.move_on_after(timeout):
                await woken.wait()
        return signal.is_set

    async def sleep(self, seconds: float) -> None:
        await self.wait(Signal(), seconds)

    async def let_others_run(self) -> None:
        await anyio.lowlevel.checkpoint()

    async def unless(
        self, signal: Signal, work: Callable[[], Awaitable[T]], discard: Callable[[T], Awaitable[None]]
    ) -> T | None:
        __tracebackhide__ = True
        schedule = loop_scheduler()
        with anyio.CancelScope() as scope:
            signal.subscribe(lambda: schedule(scope.cancel))
            return await work()
        return None


def call_later(seconds: float, function: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, function)
    timer.daemon = True
    timer.start()
    return timer


def loop_scheduler() -> Callable[[Callable[[], object]], object]:
    """A function that any thread can use to run a callback on the current event loop."""
    if sniffio.current_async_library() == "trio":
        import trio

        return trio.lowlevel.current_trio_token().run_sync_soon
    import asyncio

    return asyncio.get_running_loop().call_soon_threadsafe


SYNC, ASYNC = IO(), _AsyncIO()


def run_sync(work: Awaitable[T]) -> T:
    __tracebackhide__ = True
    coroutine: Coroutine[object, None, T] = work  # type: ignore[assignment]
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except _BoxedStop as boxed:
        raise unboxed(boxed) from None
    coroutine.close()
    raise RuntimeError("a synchronous call tried to suspend")

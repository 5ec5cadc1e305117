"""Agents that run in the background while the test attends to their gates."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

import anyio
import sniffio

from ..._base.io import Signal, loop_scheduler
from ...errors import AbortError


class Job(Future[object]):
    """A future that knows whether anyone has asked how it ended."""

    def __init__(self, function: Callable[[], object], name: str) -> None:
        super().__init__()
        self.name = name
        self._looked_at = False
        self._cancel_task = Signal()
        try:
            self._backend = sniffio.current_async_library()
        except sniffio.AsyncLibraryNotFoundError:
            self._backend = "asyncio"
        context = contextvars.copy_context()
        context.run(sniffio.current_async_library_cvar.set, None)
        self.thread = threading.Thread(
            target=context.run, args=(self._run, function), name="graphmind-job", daemon=True
        )
        self.set_running_or_notify_cancel()

    def _run(self, function: Callable[[], object]) -> None:
        try:
            result = function()
            if inspect.isawaitable(result):
                result = anyio.run(self._await, result, backend=self._backend)
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(result)

    async def _await(self, awaitable: Awaitable[object]) -> object:
        schedule = loop_scheduler()
        with anyio.CancelScope() as scope:
            self._cancel_task.subscribe(lambda: schedule(scope.cancel))
            return await awaitable
        raise AbortError("the job was cancelled, because its harness closed")

    def stop(self) -> None:
        """Cancels an async job. A thread can only be refused its next call."""
        self._cancel_task.set()

    def result(self, timeout: float | None = None) -> object:
        __tracebackhide__ = True
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._looked_at = True
        return error

    @property
    def error(self) -> BaseException | None:
        return Future.exception(self) if self.done() else None

    @property
    def unseen_error(self) -> BaseException | None:
        error = None if self._looked_at else self.error
        if isinstance(error, BaseExceptionGroup):
            return error.split(AbortError)[1]
        return None if isinstance(error, AbortError) else error

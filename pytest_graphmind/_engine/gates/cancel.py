"""A real cancellation at a gate, as Ctrl-C or a stop button brings it about. Unlike an abort, it latches nothing."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from ..._base.io import IO
from ..playback.playback import Playback
from ..state.failures import Failures
from .machine import PROCEED, GateMachine, GateVisit
from .pause import Target

PLANTED = "planted by graphmind"
# A call that the cancellation has not reached by then is shielded or in a thread, and goes on as it would in life.
_REACH_SECONDS = 0.03


class PlannedCancel:
    by = "script"

    def __init__(self, machine: GateMachine, playback: Playback, failures: Failures, target: Target) -> None:
        self._machine, self._playback, self._failures, self.target = machine, playback, failures, target
        self._loop: asyncio.AbstractEventLoop | None = None
        self.struck = False

    def claim(self, visit: GateVisit) -> bool:
        # A tool in a worker thread belongs to the loop from which the model was asked.
        if loop := asyncio._get_running_loop():
            self._loop = self._loop if self._loop and self._loop.is_running() else loop
        if self.struck or not self.target.matches(visit):
            return False
        with self._machine.lock:
            first, self.struck = not self.struck, True
        return first

    async def attend(self, visit: GateVisit, io: IO) -> None:
        __tracebackhide__ = True
        self._playback.branches.note_decision()
        self._playback.note_changed(visit.call)
        self._failures.expected.add("cancellation")
        loop = self._loop
        if not (loop and loop.is_running() and (task := _main_task(loop))):
            raise KeyboardInterrupt(PLANTED)
        loop.call_soon_threadsafe(task.cancel, PLANTED)
        if io.is_async or loop is not asyncio._get_running_loop():
            await io.sleep(_REACH_SECONDS)
        self._machine.resume(visit, PROCEED)

    def unused(self) -> Iterator[str]:
        if not self.struck:
            yield f"fail({self.target.node!r}, cancel(){self.target.filters}) never struck"


def _main_task(loop: asyncio.AbstractEventLoop) -> asyncio.Task[object] | None:
    """The one that the loop is running for. To cancel only a child of it would be something that no user can do."""
    for task in asyncio.all_tasks(loop):
        callbacks = task._callbacks or ()  # noqa: SLF001 (asyncio has no public way to tell)
        if any(getattr(done, "__name__", "") == "_run_until_complete_cb" for done, _ in callbacks):
            return task
    return asyncio.current_task(loop)

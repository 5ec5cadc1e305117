"""Makes parallel tools return in a chosen order."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

from ..._base.clock import monotonic
from ..._base.io import IO, Signal
from ..._base.stacks import all_stacks, pool_job
from ...errors import UsageError
from ..state.calls import Call
from ..state.journal import Journal
from .machine import PROCEED, GateMachine, GateVisit

_HANDOVER_SECONDS = 0.25
_SUBMIT = ThreadPoolExecutor.submit.__code__
# Where the worker threads of anyio and trio wait for their next job.
_IDLE = {("threading", "wait"), ("trio._core._thread_cache", "_work")}


class FinishingOrder:
    by = "order"

    def __init__(self, machine: GateMachine, journal: Journal, names: Sequence[str], timeout: float) -> None:
        if len(names) < 2 or not all(isinstance(name, str) and name != "llm:step" for name in names):
            raise UsageError(f"finish_in_order() takes two or more tool nodes or tool_use ids, not {names!r}")
        self._machine, self._names, self._timeout, self._explain = machine, names, timeout, journal.explain
        self._places: dict[Call, int] = {}
        self._returned = [Signal() for _ in names]
        self._jobs: dict[int, tuple[threading.Thread, FrameType | None]] = {}
        self._broken = False

    def __str__(self) -> str:
        return f"finish_in_order({', '.join(map(repr, self._names))})"

    @property
    def calls(self) -> list[Call]:
        """The calls that have taken a place so far."""
        return list(self._places)

    def enrol(self, call: Call) -> bool:
        """Gives a starting tool call the first free place that names it, if there is one."""
        with self._machine.lock:
            for place, name in enumerate(self._names):
                if name in (call.node, call.instance_id, "tool:*") and place not in self._places.values():
                    self._places[call] = place
                    return True
        return False

    def note_return(self, call: Call, io: IO) -> None:
        if (place := self._places.get(call)) is not None:
            if not io.is_async:
                self._jobs[place] = threading.current_thread(), pool_job()
            self._returned[place].set()

    def claim(self, visit: GateVisit) -> bool:
        return self._places.get(visit.call, 0) > 0 and not self._broken

    async def attend(self, visit: GateVisit, io: IO) -> None:
        __tracebackhide__ = True
        ahead = self._places[visit.call] - 1
        woken = Signal()
        visit.released.subscribe(woken.set)
        self._returned[ahead].subscribe(woken.set)
        if not await io.wait(woken, self._timeout):
            late = next(name for name, done in zip(self._names, self._returned, strict=True) if not done.is_set)
            return self._give_up(visit, [late])
        # The agent learns of a result only when its thread has handed it over, a moment after the tool returns.
        deadline = monotonic() + _HANDOVER_SECONDS
        job, handing_over = self._jobs.pop(ahead, None), True
        while job and handing_over and monotonic() < deadline:
            handing_over = _still_working(*job) or _someone_is_submitting()
            await io.sleep(0.0005)
        self._machine.resume(visit, PROCEED)

    def _give_up(self, visit: GateVisit, late: list[str]) -> None:
        __tracebackhide__ = True
        self._broken = True
        raise self._explain(
            f"{self} is impossible: {visit.call} waited {self._timeout:g} s for {late[0]} to return.\n"
            "Does the agent run these tools in parallel?"
        )

    def unused(self) -> Iterator[str]:
        missing = [name for place, name in enumerate(self._names) if place not in self._places.values()]
        if missing and not self._broken:
            yield f"{self} never saw a call of {', '.join(missing)}"


def _still_working(thread: threading.Thread, job: FrameType | None) -> bool:
    if thread is threading.current_thread() or not thread.is_alive():
        return False
    frames = all_stacks().get(thread.ident, [])
    if job or not frames:
        return job in frames
    return (frames[0].f_globals.get("__name__"), frames[0].f_code.co_name) not in _IDLE


def _someone_is_submitting() -> bool:
    """An agent that is still starting its tools is not yet watching them, and `as_completed` would lose the order."""
    return any(frame.f_code is _SUBMIT for frames in all_stacks().values() for frame in frames)

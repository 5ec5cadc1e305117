"""The gate machine: which calls are paused, and that each pause ends exactly once.

It does no I/O and knows nothing of threads, event loops, tools or HTTP. A paused call waits for
`pause.released`, which the machine sets after it has written the decision.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..._base.io import Signal

Point = Literal["before", "after", "error"]
Action = Literal["continue", "inject", "retry", "abort"]


class Decision(NamedTuple):
    action: Action
    value: Any = None
    # Set when nobody decided: the pause ended because its caller, its run or the harness did.
    cause: str | None = None


PROCEED, RETRY, ABORT = Decision("continue"), Decision("retry"), Decision("abort")
CANCELLED = Decision("abort", cause="cancelled")
RUN_ABORTED = Decision("abort", cause="run-aborted")


@dataclass(eq=False)
class GateVisit:
    """One call's visit to one gate."""

    call: Any
    point: Point
    output: Any = None
    error: BaseException | None = None
    # Part of a stream has been delivered, so only proceed and abort can apply.
    committed: bool = False
    id: str = ""
    by: str = ""
    reason: Literal["breakpoint", "step"] = "breakpoint"
    since: float = 0.0
    decision: Decision | None = None
    released: Signal = field(default_factory=Signal)
    # The numbers of the requests that had left when the pause began, and when it ended.
    first_request: int = 0
    last_request: int | None = None


class GateMachine:
    def __init__(
        self,
        lock: threading.RLock,
        on_pause: Callable[[GateVisit], None],
        on_resume: Callable[[GateVisit], None],
    ) -> None:
        self._lock = lock
        self._on_pause = on_pause
        self._on_resume = on_resume
        self._numbers = itertools.count(1)
        self._final: Decision | None = None
        self.paused: dict[str, GateVisit] = {}

    def pause(self, stop: GateVisit, by: str) -> None:
        with self._lock:
            stop.id, stop.by, stop.since = f"pause_{next(self._numbers)}", by, time.perf_counter()
            self.paused[stop.id] = stop
            self._on_pause(stop)
            # The call may have been on its way here while its run or the harness ended.
            if stop.call.run.aborted.is_set():
                self.resume(stop, RUN_ABORTED)
            elif self._final:
                self.resume(stop, self._final)

    def resume(self, stop: GateVisit, decision: Decision) -> bool:
        """Ends the pause. Returns False, and changes nothing, if it has already ended."""
        with self._lock:
            if self.paused.get(stop.id) is not stop:
                return False
            del self.paused[stop.id]
            stop.decision = decision
            self._on_resume(stop)
        stop.released.set()
        return True

    def release_aborted(self) -> None:
        with self._lock:
            for stop in list(self.paused.values()):
                if stop.call.run.aborted.is_set():
                    self.resume(stop, RUN_ABORTED)

    def dispose(self, action: Action) -> None:
        with self._lock:
            self._final = self._final or Decision(action, cause="disposed")
            for stop in list(self.paused.values()):
                self.resume(stop, self._final)

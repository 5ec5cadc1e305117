"""The gate machine: which calls are paused, and that each pause ends exactly once.

It does no I/O and knows nothing of threads, event loops, tools or HTTP. A paused call waits for
`pause.released`, which the machine sets after it has written the decision.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from ..._base.clock import monotonic
from ..._base.io import IO, Signal
from ..state.calls import Call, Point
from ..state.records import SentRequest

Action = Literal["continue", "inject", "retry", "abort"]


class Decision(NamedTuple):
    action: Action
    value: object = None
    # Set when nobody decided: the pause ended because its caller, its run or the harness did.
    cause: str | None = None


PROCEED, RETRY, ABORT = Decision("continue"), Decision("retry"), Decision("abort")
CANCELLED = Decision("abort", cause="cancelled")
RUN_ABORTED = Decision("abort", cause="run-aborted")


@dataclass(eq=False)
class GateVisit:
    """One call's visit to one gate."""

    call: Call
    point: Point
    output: object = None
    error: BaseException | None = None
    # Part of a stream has been delivered, so only proceed and abort can apply.
    committed: bool = False
    # The harness's requests, and the numbers of those that had left when the pause began and when it ended.
    sent: Iterable[SentRequest] = ()
    first_request: int = 0
    last_request: int | None = None
    # At the stream gate: how many events have been delivered.
    events: int | None = None
    id: str = ""
    by: str = ""
    reason: Literal["breakpoint", "step"] = "breakpoint"
    since: float = 0.0
    # What a test has chosen on the pause so far, and what ended it.
    choice: Decision | None = None
    decision: Decision | None = None
    released: Signal = field(default_factory=Signal)

    @property
    def requests(self) -> list[SentRequest]:
        last = math.inf if self.last_request is None else self.last_request
        return [sent for sent in list(self.sent) if self.first_request < sent.number <= last]


class Decider(Protocol):
    """Someone who may want a say at a gate: a script, a hold, a finishing order or the debugger."""

    by: str

    def claim(self, visit: GateVisit) -> bool:
        """Whether to pause this call. Runs without the lock."""

    async def attend(self, visit: GateVisit, io: IO) -> None:
        """Returns once the pause has ended. Runs in the paused call's thread or task."""


class GateMachine:
    def __init__(
        self,
        lock: threading.RLock,
        on_pause: Callable[[GateVisit], None],
        on_resume: Callable[[GateVisit], None],
    ) -> None:
        self.lock = lock
        self._on_pause = on_pause
        self._on_resume = on_resume
        self._numbers = itertools.count(1)
        self._final: Decision | None = None
        self.paused: dict[str, GateVisit] = {}

    def pause(self, visit: GateVisit, by: str) -> None:
        with self.lock:
            visit.id, visit.by, visit.since = f"pause_{next(self._numbers)}", by, monotonic()
            self.paused[visit.id] = visit
            self._on_pause(visit)
            # The call may have been on its way here while its run or the harness ended.
            if visit.call.run.aborted.is_set():
                self.resume(visit, RUN_ABORTED)
            elif self._final:
                self.resume(visit, self._final)

    def resume(self, visit: GateVisit, decision: Decision) -> bool:
        """Ends the pause. Returns False, and changes nothing, if it has already ended."""
        with self.lock:
            if self.paused.get(visit.id) is not visit:
                return False
            del self.paused[visit.id]
            visit.decision = decision
            self._on_resume(visit)
        visit.released.set()
        return True

    def release_aborted(self) -> None:
        with self.lock:
            for visit in list(self.paused.values()):
                if visit.call.run.aborted.is_set():
                    self.resume(visit, RUN_ABORTED)

    def dispose(self, action: Action) -> None:
        with self.lock:
            self._final = self._final or Decision(action, cause="disposed")
            for visit in list(self.paused.values()):
                self.resume(visit, self._final)

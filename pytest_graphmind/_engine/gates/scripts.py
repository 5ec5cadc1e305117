"""What a test arranges in advance: chains of decisions, and faults."""

from __future__ import annotations

import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

from ..._base.event_log import STEP
from ..._base.io import IO
from ..._wire.faults import Fault
from ...errors import UsageError
from ..state.calls import Call
from ..state.failures import Runaway
from ..state.policy import Policy
from ..state.steps import StepCall
from .machine import ABORT, PROCEED, RETRY, Decision, GateMachine, GateVisit
from .pause import Pause, Target, check_count, injection

_MOST_STRIKES = 1000


class Decisions:
    """Decisions for one gate. Each pause uses the next, and when none is left calls pass."""

    def __init__(self, chain: DecisionChain) -> None:
        self._chain = chain

    def proceed(self) -> Self:
        return self._add(PROCEED)

    def inject(self, value: object, times: int | None = 1) -> Self:
        """With `times=None`, at every pause from then on."""
        check_count("times", times)
        if times is None:
            self._chain.lasting = injection(self._chain.target.node, value)
        return self._add(*[injection(self._chain.target.node, value)] * (times or 1))

    def retry(self, times: int = 1) -> Self:
        if times is None:
            raise UsageError("retry(times=None) would never end if the call keeps failing; give a number")
        check_count("times", times)
        return self._add(*[RETRY] * times)

    def abort(self) -> Self:
        return self._add(ABORT)

    def decide(self, function: Callable[[Pause], object]) -> Self:
        """Calls `function(pause)`, which makes one of the four decisions on it, or none to proceed."""
        if not callable(function):
            raise UsageError(f"decide() takes a function of the pause, not {function!r}")
        return self._add(function)

    def _add(self, *steps: Decision | Callable[[Pause], object]) -> Self:
        self._chain.waiting.extend(steps)
        self._chain.empty = False
        return self


class DecisionChain:
    by = "script"

    def __init__(self, machine: GateMachine, target: Target) -> None:
        self._machine = machine
        self.target = target
        self.empty = True
        # What decides once nothing is waiting.
        self.lasting: Decision | None = None
        self.waiting: deque[Decision | Callable[[Pause], object]] = deque()
        self._claimed: dict[GateVisit, Decision | Callable[[Pause], object]] = {}

    def claim(self, visit: GateVisit) -> bool:
        if not (self.waiting or self.lasting) or not self.target.matches(visit):
            return False
        with self._machine.lock:
            if step := self.waiting.popleft() if self.waiting else self.lasting:
                self._claimed[visit] = step
            return visit in self._claimed

    async def attend(self, visit: GateVisit, io: IO) -> None:
        __tracebackhide__ = True
        step = self._claimed.pop(visit)
        if not isinstance(step, Decision):
            returned = step(Pause(visit))
            if inspect.iscoroutine(returned):
                if not io.is_async:
                    returned.close()
                    raise UsageError(f"{visit.call} is synchronous, so its decide() function cannot be async")
                returned = await returned
            if returned is not None and visit.choice is None:
                raise UsageError(
                    f"the decide() function returned {returned!r}, which decides nothing; "
                    "call pause.proceed(), pause.inject(value), pause.retry() or pause.abort()"
                )
            step = visit.choice or PROCEED
        self._machine.resume(visit, step)

    def unused(self) -> Iterator[str]:
        if self.empty:
            yield f"on({self.target}) has no decision; add .proceed(), .inject(), .retry() or .abort()"
        elif self.waiting:
            names = [step.action if isinstance(step, Decision) else "decide" for step in self.waiting]
            yield f"on({self.target}) never used its {', '.join(names).replace('continue', 'proceed')}"


class PlannedFault:
    def __init__(
        self,
        policy: Policy,
        target: Target,
        fault: Fault | BaseException | type[Exception],
        times: int | None,
        after_body: bool,
    ) -> None:
        check_count("times", times)
        is_exception = isinstance(fault, BaseException) or (isinstance(fault, type) and issubclass(fault, Exception))
        if target.node == STEP and not isinstance(fault, Fault):
            raise UsageError(
                "a model step fails with http_error(status), too_long(), connection_error(), timeout(), cancel(), "
                f"cut_stream(after=N), end_stream(after=N) or stream_error(after=N), not with {fault!r}"
            )
        if target.node == STEP and after_body:
            raise UsageError("after_body= is for tools; a model step has no body")
        if target.node != STEP and not is_exception:
            raise UsageError(f"a tool fails with an exception, such as TimeoutError(), not with {fault!r}")
        self._policy = policy
        self._lock = threading.Lock()
        self._target = target
        self._times = times
        self.strikes = 0
        self.raised = fault() if isinstance(fault, type) else fault
        self.after_body = after_body
        # A limit on the size of a history is the API's nature, which a careful agent never meets.
        self.size_limit = fault.over if isinstance(fault, Fault) else 0

    def take(self, visit: GateVisit) -> bool:
        if self.strikes == self._times or not self._target.matches(visit):
            return False
        if self.size_limit and _size_of_history(visit.call) <= self.size_limit:
            return False
        with self._lock:
            taken = self.strikes != self._times
            self.strikes += taken
            if self._times is None and self.strikes > _MOST_STRIKES and not self._policy.only_watches:
                raise Runaway(f"{self._target.node} failed {_MOST_STRIKES:,} times, and the agent kept trying")
            return taken

    def unused(self) -> Iterator[str]:
        if self.strikes < (self._times or 1) and not self.size_limit:
            outcome = f"struck only {self.strikes} of {self._times} times" if self.strikes else "never struck"
            yield f"fail({self._target.node!r}, {self.raised!r}{self._target.filters}) {outcome}"


def _size_of_history(call: Call) -> int:
    return sum(len(part.text) for part in call.request.messages or ()) if isinstance(call, StepCall) else 0

"""One run on a fresh harness, and the verdict on how it ended."""

from __future__ import annotations

import time
from dataclasses import replace

from .._base.clock import monotonic
from .._engine.gates.hold import HeldGate
from .._engine.session import Session
from .._engine.state.failures import Runaway
from .._intercept.sdk.upstream import is_sdk_error
from .._options import Options
from .._wire.faults import Fault
from ..errors import AbortError, ReplayError
from .mishaps import STAND_IN, FaultPlan
from .orders import here
from .threads import ThreadErrors

_SETTLE_SECONDS = 1.0


class Trial:
    """Put a harness in front of `session`, run the agent, and give whatever escaped to `close`."""

    def __init__(self, outer: Session, script: FaultPlan, usual_calls: int) -> None:
        __tracebackhide__ = True
        self.outer, self._script, self._usual_calls = outer, script, usual_calls
        self.is_planned = bool(script.steps)
        self.session = session = Session(_fresh_options(outer), lender=outer)
        # This leaves room for an agent that retries every call generously.
        self._limit = session.journal.call_limit = 200 + 10 * usual_calls
        self.arranged = [step.build(session) for step in script.steps]
        for item in self.arranged:
            session.arrange(item)
        session.playback.stand_by(STAND_IN)
        session.enter()
        self._ran_away = False
        # Why the run could not go on, where that says nothing against the agent.
        self.dead_end: str | None = None
        # Whether something that is excused ended the scenario early.
        self.was_cut_short = False
        self.ended_a_thread = False
        self._thread_errors = ThreadErrors()

    @property
    def script(self) -> FaultPlan:
        """Only the steps that took effect, because a test fails on any other."""
        steps = [step for step, item in zip(self._script.steps, self.arranged, strict=True) if not any(item.unused())]
        return FaultPlan(tuple(steps), self._limit if self._ran_away else None)

    @property
    def was_disturbed(self) -> bool:
        return bool(self.session.playback.stand_in and self.session.playback.stand_in.disturbed)

    @property
    def _holds(self) -> list[HeldGate]:
        return [decider for decider in list(self.session.gates.deciders) if isinstance(decider, HeldGate)]

    def give_up_holds(self) -> None:
        """What was planted may have ended the agent before the gate at which the scenario waits."""
        jobs = self.session.journal.jobs
        if jobs and all(job.done() for job in jobs) and self.script.steps:
            for hold in self._holds:
                hold.stop_waiting()

    def hung(self) -> str:
        """A loop that sleeps between its calls runs out of time first, so the limit on calls comes down."""
        made = len(self.session.journal.calls)
        if made <= 2 * self._usual_calls + 3:
            return "the scenario hangs"
        self._limit = self.session.journal.call_limit = min(self._limit, made - 1)
        return f"the scenario hangs, with {made} calls made"

    def close(self, escaped: BaseException | None) -> BaseException | None:
        """Leaves the harness, and returns what is wrong with the run, if anything."""
        __tracebackhide__ = True
        problem = escaped and self._unexcused(escaped)
        self.was_cut_short = escaped is not None and problem is None
        try:
            if problem is None:
                self.session.closing.let_jobs_finish()
            self._settle()
        except BaseException as interrupt:
            problem = interrupt
        in_thread = next(filter(None, map(self._unexcused, self._thread_errors.stop())), None)
        # It comes first, as the likely cause of a hang or a missing result in the scenario.
        if in_thread and isinstance(problem, Exception | None):
            problem = in_thread
        try:
            self.session.leave(problem)
        except Exception as found:
            problem = found
        self.ended_a_thread = in_thread is not None and problem is in_thread
        with self.outer.lock:
            self.outer.journal.stats["recorded_in_trials"] += self.session.journal.stats["recorded"]
        self._ran_away = self.session.journal.call_count > self._limit
        if self._ran_away and problem is None:
            problem = self.session.closing.cause_of(Runaway(f"the agent made more than {self._limit} calls"))
        if isinstance(problem, ReplayError) and self.script.steps:
            self.dead_end = self._dead_end(problem)
        return None if self.dead_end else problem

    def _unexcused(self, error: BaseException) -> BaseException | None:
        if isinstance(error, BaseExceptionGroup):
            rest = list(filter(None, map(self._unexcused, error.exceptions)))
            return None if not rest else rest[0] if len(rest) == 1 else error.derive(rest)
        return None if self.excuses(error) else error

    def excuses(self, error: BaseException) -> bool:
        """Whether this is what was planted, as it reaches an agent."""
        struck = [fault.raised for fault in self.session.gates.faults if fault.strikes]
        if isinstance(error, AbortError):
            return any(call.run.aborted.is_set() for call in list(self.session.journal.calls))
        if any(error is hold.missed for hold in self._holds):
            return bool(self.script.steps)
        if any(error is raised or _same_timeout(error, raised) for raised in struck):
            return True
        return any(isinstance(raised, Fault) for raised in struck) and is_sdk_error(error)

    def _settle(self) -> None:
        """An agent that gives up may leave tools running. Their effects must not land in the next run."""
        for job in self.session.journal.jobs:
            if job.error and self._unexcused(job.error) is None:
                job.exception()
        deadline = monotonic() + _SETTLE_SECONDS
        for call in list(self.session.journal.calls):
            while call.kind == "tool" and not call.status and monotonic() < deadline and not _blocks_a_loop():
                time.sleep(0.001)
            if call.kind != "agent" and not call.streaming:
                self.session.journal.finish(call, "aborted")

    def _dead_end(self, miss: ReplayError) -> str | None:
        """The stand-in plays the model, but nothing can play a served tool or another endpoint."""
        session = self.session
        if not self.was_disturbed:
            return None
        call = next((call for call in reversed(session.journal.calls) if call.error is miss), None)
        if call and call.served:
            results = [
                *session.playback.state.own.recording.tool_results,
                *session.playback.state.base.recording.tool_results,
            ]
            if any(result.name == call.name for result in results):
                return None  # A recorded side effect with other arguments is what acting on bad data looks like.
            return f"{call.node} is served from the cassette, which has no result of it"
        if call and call.kind == "llm" and not call.streaming:
            return None
        return "the recording has no answer to a request for which no model can stand in"

    def note_lent(self) -> None:
        """Tells the outer harness if its cassette was of use here, so that it does not take it for stale."""
        ours, theirs = self.session.playback.state, self.outer.playback.state
        if any(ours.times_played(key) > theirs.times_played(key) for key in ours.main.exchanges):
            theirs.lent = True


def _fresh_options(outer: Session) -> Options:
    """The same files and matching, but never the network, a debugger or a file to write."""
    options = outer.options
    return replace(
        options,
        mode="replay",
        exploring=True,
        capture=True,
        cassette=options.cassette if outer.playback.state.own.found or not outer.policy.saves else None,
        rules="refuse" if outer.policy.only_watches and options.rules == "off" else options.rules,
    )


def _same_timeout(error: BaseException, planted: object) -> bool:
    """asyncio copies a TimeoutError on its way out of a thread."""
    return type(error) is type(planted) is TimeoutError and error.args == planted.args


def _blocks_a_loop() -> bool:
    return here()[1] is not None

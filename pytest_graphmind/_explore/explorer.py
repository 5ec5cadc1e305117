"""`gm.explore`: which run comes next, and when to stop."""

from __future__ import annotations

import functools
import heapq
import itertools
import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .._base.diff import printable
from .._engine.session import Session
from .._engine.state.jobs import Job
from .._engine.state.steps import StepCall
from ..errors import GraphMindWarning, ReplayError, UsageError
from . import plan, watchdog
from .finding import finding
from .mishaps import FaultPlan
from .orders import TriedOrder
from .plan import Idea
from .report import ExploreReport
from .trial import Trial

H = TypeVar("H")
# Until the clean run has shown how many there are.
_ASSUMED_CALLS = 480


class _Planned(NamedTuple):
    """In the order in which they run: fewest mishaps first, so that the first failure is a smallest one."""

    size: int
    rank: int
    number: int
    ideas: tuple[Idea, ...]


def explore(
    outer: Session,
    harness: H,
    fork: Callable[[Session], H],
    scenario: Callable[[H], object],
    depth: int,
    max_runs: int,
    timeout: float,
) -> ExploreReport:
    """`harness` is the one that `outer` drives, and `fork` puts a fresh one in front of another session."""
    __tracebackhide__ = True
    if not callable(scenario):
        raise UsageError(f"explore() takes a function of a fresh harness, not {scenario!r}")
    for name, number in (("depth", depth), ("max_runs", max_runs)):
        if type(number) is not int or number < 1:
            raise UsageError(f"{name}= is a whole number from 1 up, not {number!r}")
    if not isinstance(timeout, int | float) or not 0 < timeout <= 86_400:
        raise UsageError(f"timeout= is the seconds that one run may take, up to a day, not {timeout!r}")
    outer.failures.check_open()

    def scenario_on(session: Session) -> Callable[[], object]:
        return functools.partial(scenario, harness if session is outer else fork(session))

    return _Search(outer, scenario_on, depth, timeout).run(max_runs)


class _Search:
    def __init__(
        self, outer: Session, scenario: Callable[[Session], Callable[[], object]], depth: int, timeout: float
    ) -> None:
        self._outer, self._scenario, self._depth, self._timeout = outer, scenario, depth, timeout
        self._usual_calls = _ASSUMED_CALLS
        self._waiting: list[_Planned] = []
        self._seen: set[frozenset[str]] = set()
        # Pairs of roles in which the first cannot finish before the second, because the agent starts it later.
        self._impossible: set[tuple[object, object]] = set()
        self._runs = self._escapes = 0
        self._covered: Counter[str] = Counter()
        self._executions: Counter[str] = Counter()
        self._left_out: dict[str, None] = {}
        self._dead_ends: Counter[str] = Counter()

    def run(self, max_runs: int) -> ExploreReport:
        __tracebackhide__ = True
        clean = self._clean_run()
        self._usual_calls = len(clean.journal.calls)
        self._note_unwrapped(clean)
        self._extend((), clean)
        while self._waiting and self._runs < max_runs:
            if self._is_possible(ideas := heapq.heappop(self._waiting).ideas):
                self._try(ideas)
        gaps = [f"the end of {count} run{'s' * (count > 1)}, as {why}" for why, count in self._dead_ends.items()]
        if skipped := sum(self._is_possible(planned.ideas) for planned in self._waiting):
            gaps.append(f"at least {skipped} more run{'s' * (skipped > 1)}, past max_runs={max_runs}")
        for gap in gaps:
            warnings.warn(printable(f"explore left out {gap}"), GraphMindWarning, stacklevel=4)
        left_out = (*self._left_out, *gaps)
        return ExploreReport(self._runs, dict(self._covered), dict(self._executions), left_out, self._escapes)

    def _attempt(self, ideas: tuple[Idea, ...]) -> tuple[Trial, BaseException | None]:
        __tracebackhide__ = True
        outer = self._outer
        calls_outside = sum(outer.journal.call_numbers.values())
        trial = Trial(self._outer, FaultPlan(tuple(idea.step for idea in ideas)), self._usual_calls)
        try:
            escaped = watchdog.run(self._scenario(trial.session), self._timeout, trial)
        except BaseException as interrupt:
            escaped = interrupt
        problem = trial.close(escaped)
        self._count_run(trial.session, 0)
        self._escapes += trial.was_cut_short
        if isinstance(problem, KeyboardInterrupt) or type(problem).__name__ in ("Skipped", "XFailed", "Exit"):
            raise problem  # type: ignore[misc]
        if not ideas and sum(outer.journal.call_numbers.values()) > calls_outside:
            raise UsageError(
                "the scenario used a client or tool of the test's own harness, where explore can plant no fault.\n"
                "Wrap them with the harness that the scenario is given: gm.wrap_client(client), gm.wrap_tools(tools)."
            )
        return trial, problem

    def _count_run(self, session: Session, earlier_calls: int) -> None:
        self._runs += 1
        for call in list(session.journal.calls)[earlier_calls:]:
            if call.kind == "tool" and call.executions:
                self._executions[call.name] += call.executions

    def _clean_run(self) -> Session:
        __tracebackhide__ = True
        outer = self._outer
        trial, problem = self._attempt(())
        if isinstance(problem, ReplayError) and outer.policy.saves:
            self._record()
            trial, problem = self._attempt(())
        trial.note_lent()
        if problem:
            outer.playback.state.lent = True
            raise finding(trial, problem, self._runs) from problem
        if not any(trial.session.journal.call_numbers.values()):
            raise UsageError("the scenario made no model or tool call, so there is nothing to explore")
        return trial.session

    def _record(self) -> None:
        """The test was asked to record, so the scenario gets one run on its harness, which may use the network."""
        __tracebackhide__ = True
        earlier = len(self._outer.journal.calls)
        job = Job(self._scenario(self._outer), "scenario")
        job.thread.start()
        job.result()
        self._count_run(self._outer, earlier)

    def _try(self, ideas: tuple[Idea, ...]) -> None:
        __tracebackhide__ = True
        trial, problem = self._attempt(ideas)
        if problem:
            raise finding(trial, problem, self._runs) from problem
        if trial.dead_end:
            self._dead_ends[trial.dead_end] += 1
        last, arranged = ideas[-1], trial.arranged[-1]
        if len(trial.script.steps) == len(ideas):
            self._covered[last.step.kind if len(ideas) == 1 else "combinations"] += 1
            if lasting := plan.lasting_form(last.step, trial.session):
                self._plan((*ideas[:-1], last._replace(step=lasting)))
            if len(ideas) < self._depth:
                self._extend(ideas, trial.session)
        elif isinstance(arranged, TriedOrder):
            self._impossible |= {(last.roles[late], last.roles[early]) for late, early in arranged.impossible}
        elif len(ideas) == 1:
            self._left_out[f"never happened: {last.step}"] = None

    def _extend(self, ideas: tuple[Idea, ...], session: Session) -> None:
        """A second mishap is planned from the run with the first, so it also reaches calls that only recovery makes."""
        for idea in plan.ideas(session, self._left_out):
            if not ideas or idea.call_id >= ideas[-1].call_id:
                self._plan((*ideas, idea))

    def _plan(self, ideas: tuple[Idea, ...]) -> None:
        if (key := frozenset(idea.step.source for idea in ideas)) not in self._seen:
            self._seen.add(key)
            heapq.heappush(
                self._waiting, _Planned(len(ideas), sum(idea.rank for idea in ideas), len(self._seen), ideas)
            )

    def _is_possible(self, ideas: tuple[Idea, ...]) -> bool:
        roles = [ideas[-1].roles[name] for name in getattr(ideas[-1].step, "names", ())]
        return self._impossible.isdisjoint(itertools.combinations(roles, 2))

    def _note_unwrapped(self, session: Session) -> None:
        replies = [call.reply for call in session.journal.calls if isinstance(call, StepCall) and call.reply]
        asked = {request.name for reply in replies for request in reply.requests}
        if unwrapped := sorted(asked - session.journal.tool_names):
            self._left_out[f"faults in tools that are not wrapped: {', '.join(unwrapped)}"] = None

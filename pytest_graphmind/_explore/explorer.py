"""`gm.explore`: it calls a scenario once for each plan of a search, each time on a fresh harness."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from .._base.diff import printable
from .._base.jsonable import error_text
from .._engine.session import Session
from .._engine.state.jobs import Job
from ..errors import GraphMindWarning, InvariantError, ReplayError, UsageError
from . import blame, watchdog
from .finding import IN_A_THREAD, describe
from .mishaps import FaultPlan
from .report import ExploreReport
from .search import Search
from .trial import Trial, fresh_session

H = TypeVar("H")
# The places in a harness's own cassette of the exchanges that the clean runs of its explorations have played.
_PLAYED: weakref.WeakKeyDictionary[Session, set[int]] = weakref.WeakKeyDictionary()


def explore(
    outer: Session,
    harness: H,
    fork: Callable[[Session], H],
    scenario: Callable[[H], object],
    search: Search,
    timeout: float,
) -> ExploreReport:
    """`harness` is the one that `outer` drives, and `fork` puts a fresh one in front of another session."""
    __tracebackhide__ = True
    if not callable(scenario):
        raise UsageError(f"explore() takes a function of a fresh harness, not {scenario!r}")
    if not isinstance(timeout, int | float) or not 0 < timeout <= 86_400:
        raise UsageError(f"timeout= is the seconds that one run may take, up to a day, not {timeout!r}")
    outer.failures.check_open()
    explorer = _Explorer(outer, fork, scenario, search, timeout)
    search.begin(explorer.clean_run(harness))
    # What the agent and the rules warn of after a mishap is no news, and as an error it would change the run.
    with warnings.catch_warnings(action="ignore"):
        for plan in search.plans():
            trial, problem = explorer.attempt(plan)
            if problem:
                raise explorer.failure(trial, problem) from problem
            search.note(trial)
    report = search.report()
    outer.closing.explorations.append(report)
    if first := next((finding for finding in report.findings if not finding.is_accepted), None):
        blame.trim(first.error, set())
        raise InvariantError(repr(report) + _if_unsaved(outer), script=first.script, report=report) from first.error
    for gap in search.gaps:
        warnings.warn(printable(f"explore left out {gap}"), GraphMindWarning, stacklevel=3)
    return report


class _Explorer(Generic[H]):
    def __init__(
        self,
        outer: Session,
        fork: Callable[[Session], H],
        scenario: Callable[[H], object],
        search: Search,
        timeout: float,
    ) -> None:
        self._outer, self._fork, self._scenario, self._search, self._timeout = outer, fork, scenario, search, timeout

    def attempt(self, plan: FaultPlan | None) -> tuple[Trial, BaseException | None]:
        __tracebackhide__ = True
        outer, session = self._outer, fresh_session(self._outer)
        harness = self._fork(session)
        trial = Trial(session, harness, plan, self._search.usual)
        trial.watch.sleeps.scenario = [getattr(self._scenario, "__code__", None)]
        # The test may make the other calls of its own cassette itself.
        session.closing.nothing_is_due |= session.playback.state.own.found
        session.enter()
        try:
            watchdog.run(functools.partial(self._scenario, harness), self._timeout, trial)
            problem = trial.judge()
        except BaseException:  # Such as Ctrl-C, or the end of the test's time.
            outer.playback.state.lent = True
            trial.leave(outer)
            raise
        problem = trial.leave(outer, problem, checks=plan is None) or problem
        if type(trial.escaped).__name__ in ("Skipped", "XFailed", "Exit") or isinstance(problem, KeyboardInterrupt):
            outer.playback.state.lent = True
            raise trial.escaped  # type: ignore[misc]
        return trial, problem

    def clean_run(self, harness: H) -> Trial:
        __tracebackhide__ = True
        outer = self._outer
        calls_outside = sum(outer.journal.call_numbers.values())
        trial, problem = self.attempt(None)
        self._search.count_run(trial.session)
        if sum(outer.journal.call_numbers.values()) > calls_outside:
            raise UsageError(
                "the scenario used a client or tool of the test's own harness, where explore can plant no fault.\n"
                "Wrap them with the harness that the scenario is given: gm.wrap_client(client), gm.wrap_tools(tools)."
            )
        if isinstance(problem, ReplayError) and outer.policy.saves:
            self._record(harness)
            trial, problem = self.attempt(None)
            self._search.count_run(trial.session)
        if problem:
            outer.playback.state.lent = True
            raise self.failure(trial, problem) from problem
        _note_played(outer, trial.session)
        return trial

    def _record(self, harness: H) -> None:
        """The test was asked to record, so the scenario gets one run on its harness, which may use the network."""
        __tracebackhide__ = True
        earlier = len(self._outer.journal.calls)
        job = Job(functools.partial(self._scenario, harness), "scenario")
        job.thread.start()
        job.result()
        self._search.count_run(self._outer, earlier)

    def failure(self, trial: Trial, problem: BaseException) -> InvariantError:
        """For a run that is wrong before anything is planted, after which no other would prove anything."""
        report = self._search.report()
        lines = [f"run {report.runs + 1} fails before its mishap" if trial.plan else "run 1 fails with nothing planted"]
        lines += [f"  {line}" for line in describe(problem, trial.session.scrubber)]
        if "What did happen:" not in error_text(problem):
            lines += ["  What did happen:", *(f"    {line}" for line in trial.session.journal.history())]
        if trial.plan:
            lines.append("The clean run passed. Does the scenario reset the state that earlier runs have changed?")
        lines += [IN_A_THREAD] * any(problem is error for error in trial.in_threads)
        blame.trim(problem, set())
        return InvariantError("\n".join(lines) + _if_unsaved(self._outer), script=repr(trial.script), report=report)


def _if_unsaved(outer: Session) -> str:
    advice = "\nA test that fails saves nothing. To keep the recording, make it in another test and name it in base=."
    return advice if outer.playback.state.went_live else ""


def _note_played(outer: Session, clean: Session) -> None:
    """The outer harness must not take its cassette for stale. But what nobody has played by its end is still due."""
    ours, theirs = clean.playback.state, outer.playback.state
    if not any(ours.times_played(key) > theirs.times_played(key) for key in ours.main.exchanges):
        return
    theirs.lent = True
    if not ours.own.found or outer.policy.saves or outer.options.allow_unplayed:
        return
    if outer not in _PLAYED:
        played = _PLAYED[outer] = set()
        outer.checks.append(functools.partial(_check_played, weakref.proxy(outer), played))
    unplayed = set(ours.unplayed())
    is_off = bool(clean.closing.departures)
    _PLAYED[outer] |= {at for at, each in enumerate(ours.own.recording.exchanges) if is_off or each not in unplayed}


def _check_played(outer: Session, played: set[int]) -> None:
    __tracebackhide__ = True
    state = outer.playback.state
    unplayed = set(state.unplayed())
    due = [each for at, each in enumerate(state.own.recording.exchanges) if at not in played and each in unplayed]
    if (due := [each for each in due if not each.in_teardown]) and not outer.closing.departures:
        raise outer.playback.misses.unplayed(due)

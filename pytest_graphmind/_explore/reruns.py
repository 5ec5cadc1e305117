"""Explores a whole test in place of a scenario: it is run again for each plan, and its own checks are ignored."""

from __future__ import annotations

import contextlib
import gc
import sys
import traceback
import warnings
from collections.abc import Callable, Collection
from types import CodeType
from typing import Protocol

from .._base.stacks import stack
from .._engine.session import Session
from .._engine.state.calls import Call
from .._engine.state.failures import Runaway
from .._options import MAX_RUNS
from ..errors import UsageError
from . import blame, watchdog
from .finding import describe
from .mishaps import FaultPlan
from .report import ExploreReport
from .search import Search
from .trial import Trial, fresh_session
from .watch import Hang


class Rerun(Protocol):
    """A test that can be run again."""

    # The code of its function and of its fixtures, which is not the agent's.
    own_code: Collection[CodeType]
    timeout: float

    def prepared(self, session: Session) -> contextlib.AbstractContextManager[object]:
        """Gives the harness that the next `play` gets, and tears the fixtures down afterwards."""

    def play(self) -> None: ...


class NotExplored(Exception):
    """Its message says why."""


def obstacle(replayed: Session) -> str | None:
    """What a test's plain replay shows that keeps it from being explored."""
    closing, stats = replayed.closing, replayed.journal.stats
    if closing.explorations or stats["recorded_in_trials"]:
        return "it explores by itself"
    if replayed.policy.may_go_live:
        return f"its mode is {replayed.options.mode!r}"
    if not replayed.playback.state.has_recording:
        return "it has no recording"
    if closing.arranged != [replayed.playback] or stats["scripted"] or closing.departures:
        return "it scripts its own faults, decisions or replies"
    return None if replayed.journal.call_numbers["llm"] else "it makes no model call"


def explore_again(
    replayed: Session, test: Rerun, accept: Collection[str], tell: Callable[[int], None]
) -> ExploreReport:
    """`replayed` is the harness with which the test has passed. `tell` hears the number of each run."""
    __tracebackhide__ = True
    search = Search(1, None, accept, MAX_RUNS)
    # What the agent and the rules warn of after a mishap is no news, and as an error it would change the run.
    with warnings.catch_warnings(action="ignore"):
        clean = _attempt(replayed, test, search, None)
        clean.session.closing.asserted.clear()
        search.count_run(clean.session)
        try:
            search.begin(clean)
        except UsageError as error:
            raise NotExplored(str(error)) from None
        if unseen := [each.id.split(":")[2] for each in search.report().findings if not each.is_accepted]:
            raise NotExplored(f"the harness cannot see its tools ({', '.join(unseen)}), which wrap_tools() would mend")
        for number, plan in enumerate(search.plans(), 2):
            tell(number)
            search.note(_attempt(replayed, test, search, plan))
        gc.collect()  # What the runs left open would warn in a later test.
    return search.report()


def _attempt(replayed: Session, test: Rerun, search: Search, plan: FaultPlan | None) -> Trial:
    __tracebackhide__ = True
    session, on_the_way = fresh_session(replayed), set[CodeType]()

    def note_callers(call: Call) -> None:
        on_the_way.update(frame.f_code for frame in stack(sys._getframe()))

    def scenario() -> None:
        try:
            test.play()
        except BaseException as error:
            if not all(_is_a_check(leaf, test.own_code, on_the_way) for leaf in blame.leaves(error)):
                raise
            if blame.is_assertion(error):
                trial.watch.witness.overlook(error)

    session.journal.on_start.append(note_callers)
    session.enter()
    with contextlib.ExitStack() as on_interrupt:
        on_interrupt.callback(session.leave, GeneratorExit())
        with test.prepared(session) as harness:
            trial = Trial(session, harness, plan, search.usual)
            trial.watch.sleeps.scenario = test.own_code
            watchdog.run_here(scenario, test.timeout, trial)
            problem = trial.judge()
            session.release_holds()
        on_interrupt.pop_all()
    problem = trial.leave(replayed, problem, checks=plan is None) or problem
    if blame.ends_pytest(trial.escaped):
        raise trial.escaped  # type: ignore[misc]
    # The test's own errors are ignored, so one that stops it before any call would pass for a harmless run.
    if problem or (plan and not (session.journal.calls or trial.script.steps)):
        said = describe(problem, session.scrubber)[0] if problem else "a later run made no call"
        raise NotExplored(f"it does not repeat itself, so its fixtures may not reset all state ({said})")
    trial.harms = [harm for harm in trial.harms if harm.name != "assertion"]
    return trial


def _is_a_check(error: BaseException, own_code: Collection[CodeType], on_the_way: Collection[CodeType]) -> bool:
    """Raised by the test itself, or by a helper that has no part in the agent's calls.

    `calls[0]` or `json.loads(answer)` in a test is as much its own check as an `assert` is.
    """
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [place for place, code in enumerate(codes) if code in own_code]
    is_interrupt = blame.ends_pytest(error) or isinstance(error, Runaway | Hang)
    return bool(own) and not is_interrupt and not any(code in on_the_way for code in codes[own[-1] + 1 :])

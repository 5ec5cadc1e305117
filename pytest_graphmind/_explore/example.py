"""The fresh harness of one Hypothesis example."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from .._base.diff import printable
from .._engine.session import Session
from ..errors import InvariantError, ReplayError, UsageError
from . import blame
from .finding import IN_A_THREAD
from .mishaps import FaultPlan, Order
from .trial import Trial, Usual, fresh_session

H = TypeVar("H")
_USUAL_CALLS = 20


@contextlib.contextmanager
def example(outer: Session, fork: Callable[[Session], H], script: FaultPlan | None) -> Iterator[H]:
    __tracebackhide__ = True
    if not isinstance(script, FaultPlan | None):
        raise UsageError(f"graphmind_example() takes a script drawn from strategies.scripts(), not {script!r}")
    state = outer.playback.state
    # No one example need play the whole recording.
    state.lent = True
    recorded = len(state.own.recording.exchanges) + len(state.base.recording.exchanges)
    session = fresh_session(outer)
    harness = fork(session)
    trial = Trial(session, harness, script or FaultPlan(), Usual(_USUAL_CALLS + recorded))
    session.enter()
    try:
        yield harness
    except BaseException as error:
        trial.escaped = error
    try:
        if trial.escaped is None:
            session.closing.let_jobs_finish()
        problem = trial.judge() or _problem(trial)
    finally:
        trial.leave(outer)
    if problem is None:
        _warn_of_unwrapped_tools(outer, trial, script or FaultPlan())
        return
    if any(problem is error for error in trial.in_threads):
        problem.add_note(IN_A_THREAD)
    if isinstance(problem, InvariantError):
        problem.script = repr(trial.script)
    if isinstance(problem, ReplayError) and outer.policy.saves:
        problem.add_note("Examples never record. Record with an ordinary test, and name its cassette in base=.")
    if trial.script.call_limit:
        problem.add_note(f"In a test of its own, end the loop with graphmind.limit_calls({trial.script.call_limit}).")
    raise problem


def _problem(trial: Trial) -> BaseException | None:
    __tracebackhide__ = True
    errors = list(blame.leaves(trial.escaped))
    # Hypothesis and pytest steer with exceptions of their own, and Ctrl-C is never planted here.
    steering = ("hypothesis", "_pytest")
    if any(isinstance(it, KeyboardInterrupt) or type(it).__module__.startswith(steering) for it in errors):
        return trial.escaped
    if trial.harms:
        return trial.harms[0].error
    if trial.script.steps or trial.session.playback.branches.changed_the_run:
        return None
    return trial.session.closing.cause_of(trial.escaped) or trial.escaped or next(iter(trial.in_threads), None)


def _warn_of_unwrapped_tools(outer: Session, trial: Trial, script: FaultPlan) -> None:
    """A step that is never reached is no failure, so a misspelt name would test nothing, in silence."""
    wrapped = trial.session.journal.tool_names
    nodes = [node for step in script.steps for node in (step.names if isinstance(step, Order) else [step.node])]
    named = {node.removeprefix("tool:") for node in nodes if node.startswith("tool:")}
    for name in sorted(named - wrapped - {"*"}) if wrapped else ():
        problem = f"scripts() names the tool {name!r}, which is not wrapped, so nothing can go wrong with it"
        message = f"{problem}. The wrapped tools are {', '.join(sorted(wrapped))}."
        outer.failures.warn(f"unwrapped {name}", printable(message))

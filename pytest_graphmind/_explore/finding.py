"""The wording of what the explorer found."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType

from .._base.diff import clip, printable
from .._base.jsonable import error_text
from .._cassettes.scrub import Scrubber
from .._engine.checks.tool_results import mistakes_with_tools
from ..errors import GraphMindError, InvariantError, ReplayError
from .trial import Trial
from .watchdog import last_own_line

_SHOWN_LINES = 20
_PLUMBING = {"pytest_graphmind", "anthropic", "openai", "httpx", "httpx2", "anyio", "trio", *sys.stdlib_module_names}
_IMPORTED = re.compile(r"\b(reply|http_error|connection_error|timeout|cut_stream|stream_error)\(")
IN_A_THREAD = (
    "This ended a thread, of which pytest only warns. To make a test fail on it, add\n"
    "  @pytest.mark.filterwarnings('error::pytest.PytestUnhandledThreadExceptionWarning')"
)


def finding(trial: Trial, problem: BaseException, run: int) -> InvariantError:
    steps, source = trial.script.steps, repr(trial.script)
    when = f"when {' and '.join(map(str, steps))}" if steps else "with nothing planted"
    lines = [
        printable(f"run {run} fails {when}"),
        *(f"  {line}" for line in _describe(problem, trial.session.scrubber)),
    ]
    if "What did happen:" not in error_text(problem):
        lines += ["  What did happen:", *(f"    {line}" for line in trial.session.journal.history())]
    lines += _hints(trial, problem)
    if steps:
        lines.append("To reproduce it, run these lines before the scenario:")
        lines.append(f"  from pytest_graphmind import {', '.join(sorted(set(_IMPORTED.findall(source))))}")
        lines += [f"  {line}" for line in source.split("\n")]
    _trim(problem, set())
    return InvariantError("\n".join(lines), script=source)


def _trim(error: BaseException | None, seen: set[int]) -> None:
    """pytest prints the causes too, in which the agent's few frames would be lost among ours and the SDK's."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    for each in reversed(entries):
        if str(each.tb_frame.f_globals.get("__name__")).partition(".")[0] not in _PLUMBING:
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = entry
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for other in (error.__cause__, error.__context__, *grouped):
        _trim(other, seen)


def _describe(problem: BaseException, scrubber: Scrubber) -> list[str]:
    if isinstance(problem, BaseExceptionGroup):
        return [line for error in problem.exceptions[:3] for line in _describe(error, scrubber)]
    name = "" if isinstance(problem, InvariantError) else f"{type(problem).__name__}: "
    text = (name + scrubber.text(error_text(problem))).removesuffix(": ")
    lines = [printable(clip(line, 240)) for line in text.split("\n")[:_SHOWN_LINES]]
    if isinstance(problem, GraphMindError):
        return lines
    return lines + [f"  at {line}" for line in last_own_line(traceback.extract_tb(problem.__traceback__))]


def _hints(trial: Trial, problem: BaseException) -> Iterator[str]:
    if not trial.script.steps or (isinstance(problem, ReplayError) and not trial.was_disturbed):
        if trial.is_planned:
            yield "The clean run passed. Does the scenario reset the state that earlier runs have changed?"
    elif problem.__cause__ and trial.excuses(problem.__cause__):
        yield "If the agent is meant to raise this, catch it in the scenario."
    elif isinstance(problem, ReplayError) and (
        objection := next(mistakes_with_tools(trial.session.journal, trial.session.gates), None)
    ):
        yield f"The likely cause: {objection}"
    elif isinstance(problem, ReplayError):
        yield "If the agent is right to make that call, give it a result in the scenario: gm.on(node).inject(value)."
    if trial.ended_a_thread:
        yield IN_A_THREAD
    if trial.outer.playback.state.went_live:
        yield "A test that fails saves nothing. To keep the recording, make it in another test and name it in base=."

"""One cause of harm, with all the runs that showed it, and its wording."""

from __future__ import annotations

import ast
import builtins
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from .._base.diff import clip, printable
from .._base.jsonable import error_text
from .._base.stacks import is_the_users
from .._cassettes.scrub import Scrubber
from .._engine.session import Session
from ..errors import GraphMindError
from . import blame
from .harms import Harm
from .mishaps import FaultPlan

_SHOWN_LINES = 20
IN_A_THREAD = (
    "This ended a thread, of which pytest only warns. To make a test fail on it, add\n"
    "  @pytest.mark.filterwarnings('error::pytest.PytestUnhandledThreadExceptionWarning')"
)


@dataclass(eq=False, repr=False)
class Finding:
    """Print it for all that is known. Its `script` and `follow_up` are those of the first run that showed it."""

    id: str
    key: str
    harm: str
    mishaps: set[str]
    summary: str
    script: str
    follow_up: str | None
    # What a test with the script fails with.
    error: BaseException
    # What was planted in that first run, in words.
    when: str
    # Its harness, closed by now: the journal has the events and the conversation, and marks what was planted.
    session: Session
    # What left the scenario there without being the harm, and so has to be caught in a test.
    escaped: type[BaseException] | None = None
    is_async: bool = False
    notes: list[str] = field(default_factory=list)
    runs: int = 1
    is_accepted: bool = False

    @classmethod
    def of(cls, harm: Harm, plan: FaultPlan, session: Session) -> Finding:
        when = f"when {' and '.join(map(str, plan.steps))}" if plan.steps else "with nothing planted"
        when += f", and the user then says {plan.follow_up!r}" if plan.follow_up else ""
        summary = printable(f"{when[0].upper()}{when[1:]}, {harm.summary}.")
        mishaps = {step.mishap for step in plan.steps}
        return cls(
            printable(harm.id),
            harm.key,
            harm.name,
            mishaps,
            summary,
            repr(plan),
            plan.follow_up,
            harm.error,
            when,
            session,
        )

    def __repr__(self) -> str:
        return f"<finding {self.id}>"

    def __str__(self) -> str:
        lines = self.told()
        if self.mishaps or self.follow_up:
            lines += ["To reproduce it in a test:", *(f"  {line}" for line in self.pasted())]
        return "\n".join([self.id, *(f"  {line}" for line in lines)])

    def told(self) -> list[str]:
        lines = [self.summary]
        lines += describe(self.error, self.session.scrubber)[1:] if self.harm in ("hang", "silent") else []
        if self.runs > 1:
            lines.append(f"Seen in {self.runs} runs, after {', '.join(sorted(self.mishaps))}.")
        return lines + [line for note in self.notes for line in note.split("\n")]

    def arranging(self) -> list[str]:
        """The script, with its imports."""
        used = {node.id for node in ast.walk(ast.parse(self.script)) if isinstance(node, ast.Name)}
        names = sorted(used - {"graphmind", "gm", "pause", *dir(builtins)})
        return [f"from pytest_graphmind import {', '.join(names)}"] * bool(names) + self.script.split("\n")

    def pasted(self) -> list[str]:
        lines = self.arranging()
        if self.harm == "hang" and "limit_calls" not in self.script:
            return [*lines, "graphmind.start(scenario, graphmind).exception(timeout=5)"]
        call = "asyncio.run(scenario(graphmind))" if self.is_async else "scenario(graphmind)"
        lines = ["import asyncio"] * self.is_async + lines
        if self.escaped is None:
            return [*lines, call]
        kind = self.escaped.__name__ if self.escaped.__module__ == "builtins" else None
        kind = kind or ("Exception" if issubclass(self.escaped, Exception) else "BaseException")
        return [*lines, "try:", f"    {call}", f"except {kind}:", "    pass  # The agent may give up."]


def describe(problem: BaseException, scrubber: Scrubber) -> list[str]:
    """An error in a few lines."""
    lines = []
    for error in list(blame.leaves(problem))[:3]:
        name = "" if type(error).__name__ in ("InvariantError", "Hang") else f"{type(error).__name__}: "
        text = (name + scrubber.text(error_text(error))).removesuffix(": ")
        lines += [printable(clip(line, 240)) for line in text.split("\n")[:_SHOWN_LINES]]
        if not isinstance(error, GraphMindError):
            own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_the_users(frame.filename)]
            lines += [
                printable(f"  at {Path(it.filename).name}:{it.lineno} in {it.name}: {it.line}") for it in own[-1:]
            ]
    return lines

"""Which run comes next, when to stop, and what all the runs add up to. It never runs anything itself."""

from __future__ import annotations

import difflib
import fnmatch
import heapq
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from .._base.diff import count, printable
from .._engine.checks.unseen_tools import carried_out, unseen_tools
from .._engine.session import Session
from .._wire.dialects import dialect_of
from ..errors import InvariantError, UsageError
from . import blame, catalogue
from .catalogue import Idea
from .effects import effects_of
from .finding import IN_A_THREAD, Finding
from .harms import HARMS, Harm, run_of
from .mishaps import MISHAPS, FaultPlan, Injection
from .orders import TriedOrder
from .report import ExploreReport
from .stand_in import TRY_AGAIN
from .trial import Trial, Usual
from .watch import Hang

# Each costs the whole timeout.
_MOST_HANGS = 3


class _Planned(NamedTuple):
    """In the order in which they run: fewest mishaps first, so that a finding's script is a smallest one."""

    size: int
    rank: int
    number: int
    ideas: tuple[Idea, ...]


class Search:
    """Give the clean run to `begin`. Then make a `Trial` of each of its `plans`, and give that to `note`."""

    def __init__(self, depth: int, mishaps: Collection[str] | None, accept: Collection[str], max_runs: int) -> None:
        __tracebackhide__ = True
        for name, number in (("depth", depth), ("max_runs", max_runs)):
            if type(number) is not int or number < 1:
                raise UsageError(f"{name}= is a whole number from 1 up, not {number!r}")
        self._mishaps = _names("mishaps", MISHAPS if mishaps is None else mishaps)
        for name in self._mishaps:
            if name not in MISHAPS:
                raise UsageError(f"there is no mishap named {name!r}. The mishaps are {', '.join(MISHAPS)}.")
        self._depth, self._accept, self._max_runs = depth, _names("accept", accept), max_runs
        self.usual = Usual()
        self._waiting: list[_Planned] = []
        self._current: tuple[Idea, ...] = ()
        self._seen: set[frozenset[str]] = set()
        # Pairs of roles in which the first cannot finish before the second, because the agent starts it later.
        self._impossible: set[tuple[object, object]] = set()
        # Tools that must not be called twice: those with effects, and those of which the scenario asserts it.
        self._guarded: set[str] = set()
        self._follows_up = False
        # Replies with no content mostly come after tool results, so a scenario without tools gets them on request.
        self._spares_plain_talk = mishaps is None
        # Of "runs", "escapes" and "hangs".
        self._counts: Counter[str] = Counter()
        self._covered: Counter[str] = Counter()
        self._executions: Counter[str] = Counter()
        self._left_out: dict[str, None] = {}
        # Why runs were not made, or not made to their end.
        self._gaps: Counter[str] = Counter()
        self._hanging: set[tuple[str, object]] = set()
        self._findings: dict[str, Finding] = {}

    def count_run(self, session: Session, earlier_calls: int = 0) -> None:
        self._counts["runs"] += 1
        for call in list(session.journal.calls)[earlier_calls:]:
            if call.kind == "tool" and call.executions:
                self._executions[call.name] += call.executions

    def begin(self, clean: Trial) -> None:
        __tracebackhide__ = True
        session = clean.session
        if not any(session.journal.call_numbers.values()):
            raise UsageError("the scenario made no model or tool call, so there is nothing to explore")
        self.usual, tools = Usual.of(session), session.journal.tool_names
        _check_effects(effects_of(session), tools)
        once = {str(each.args[0]) for each in self.usual.assertions if each.method == "assert_at_most_once"}
        self._guarded = {*effects_of(session), *(name for name in tools if once & {f"tool:{name}", "tool:*"})}
        unseen = list(_unseen_tools(clean))
        for harm in unseen:
            self._add(harm, clean)
        if not all(finding.is_accepted for finding in self._findings.values()):
            self._left_out["all mishaps, since each run would really run the tools that cannot be seen"] = None
            return
        if unseen:
            names = sorted(harm.node.removeprefix("tool:") for harm in unseen)
            self._left_out[f"faults in tools that are not wrapped: {', '.join(names)}"] = None
            self._guarded |= set(names)
        self._spares_plain_talk &= not any(
            dialect_of(it.request).tools(it.request) for it in clean.watch.histories.steps
        )
        # The first run shows whether one more turn works at all.
        self._follows_up = session.closing.follow_up is not None
        if self._follows_up:
            self._plan(())
        self._extend((), clean)

    def plans(self) -> Iterator[FaultPlan]:
        while self._waiting and self._counts["runs"] < self._max_runs:
            self._current = ideas = heapq.heappop(self._waiting).ideas
            if self._counts["hangs"] >= _MOST_HANGS or (ideas and _kind(ideas[-1]) in self._hanging):
                self._gaps["{}, since like ones hang"] += 1
            elif self._is_possible(ideas):
                yield FaultPlan(tuple(idea.step for idea in ideas), follow_up=TRY_AGAIN if self._follows_up else None)

    def note(self, trial: Trial) -> None:
        """Takes the judged run of the latest plan."""
        ideas = self._current
        self.count_run(trial.session)
        self._counts["escapes"] += trial.escaped is not None and not trial.harms
        for harm in trial.harms:
            self._add(harm, trial)
        if trial.dead_end:
            self._gaps[f"the end of {{}}, as {trial.dead_end.replace('{', '{{').replace('}', '}}')}"] += 1
        if not ideas:
            if trial.harms:
                self._follows_up = False
                self._left_out["the follow-up after each mishap, since it fails even with none"] = None
            return
        last, arranged = ideas[-1], trial.arranged[-1]
        self._counts["hangs"] += isinstance(trial.escaped, Hang)
        if any(harm.name == "hang" for harm in trial.harms):
            self._hanging.add(_kind(last))
        if len(trial.script.steps) == len(ideas):
            self._covered[last.step.mishap if len(ideas) == 1 else "combinations"] += 1
            if lasting := catalogue.lasting_form(last.step, trial.session, trial.watch.follow_up_after):
                self._plan((*ideas[:-1], last._replace(step=lasting)))
            if len(ideas) < self._depth and not trial.harms and not trial.script.call_limit:
                self._extend(ideas, trial)
        elif isinstance(arranged, TriedOrder):
            self._impossible |= {(last.roles[late], last.roles[early]) for late, early in arranged.impossible}
        elif len(ideas) == 1:
            self._left_out[f"never happened: {last.step}"] = None

    @property
    def gaps(self) -> list[str]:
        """What is left out that a user would expect to be covered."""
        gaps = [why.format(count(times, "run")) for why, times in self._gaps.items()]
        if skipped := [each.ideas for each in self._waiting if self._is_possible(each.ideas)]:
            kinds = Counter(ideas[0].step.mishap if len(ideas) == 1 else "combinations" for ideas in skipped if ideas)
            which = ", ".join(f"{kind}: {times}" for kind, times in kinds.most_common())
            gaps.append(f"at least {count(len(skipped), 'more run')}, past max_runs={self._max_runs} ({which})")
        return gaps

    def report(self) -> ExploreReport:
        findings = sorted(self._findings.values(), key=lambda finding: (HARMS.index(finding.harm), finding.id))
        covered = {name: self._covered[name] for name in (*MISHAPS, "combinations") if name in self._covered}
        runs, left_out = self._counts["runs"], (*self._left_out, *self.gaps)
        return ExploreReport(runs, covered, dict(self._executions), left_out, self._counts["escapes"], findings)

    def _add(self, harm: Harm, trial: Trial) -> None:
        plan = trial.script_for(harm)
        if known := self._findings.get(harm.key):
            known.runs += 1
            known.mishaps |= {step.mishap for step in plan.steps}
            return
        self._findings[harm.key] = finding = Finding.of(harm, plan, trial.session)
        finding.is_accepted = any(finding.id == each or fnmatch.fnmatchcase(finding.id, each) for each in self._accept)
        if (
            trial.escaped
            and harm.name not in ("hang", "crash")
            and not any(it is harm.error for it in blame.leaves(trial.escaped))
        ):
            finding.escaped = type(trial.escaped)
        elif "cancel" in finding.mishaps and harm.name not in ("assertion", "crash"):
            finding.escaped = BaseException if trial.is_async else KeyboardInterrupt
        finding.is_async = trial.is_async
        if harm.in_follow_up and not plan.steps:
            finding.notes.append("follow_up() needs a function that still works once the scenario has returned.")
        finding.notes += [IN_A_THREAD] * any(harm.error is error for error in trial.in_threads)
        finding.notes += getattr(harm.error, "__notes__", []) if harm.name == "unseen-tool" else []

    def _extend(self, ideas: tuple[Idea, ...], trial: Trial) -> None:
        """A second mishap is planned from the run with the first, so it also reaches calls that only recovery makes."""
        for idea in catalogue.ideas(trial.session, self._mishaps, self._guarded, self._left_out):
            if self._spares_plain_talk and isinstance(idea.step, Injection) and idea.step.has_no_content:
                self._left_out['replies with no content, as no tool is offered; name "empty-reply" in mishaps='] = None
            elif (not ideas or idea.call_id >= ideas[-1].call_id) and idea.call_id <= trial.watch.follow_up_after:
                self._plan((*ideas, idea))

    def _plan(self, ideas: tuple[Idea, ...]) -> None:
        if (key := frozenset(idea.step.source for idea in ideas)) not in self._seen:
            self._seen.add(key)
            rank = sum(idea.rank for idea in ideas)
            heapq.heappush(self._waiting, _Planned(len(ideas), rank, len(self._seen), ideas))

    def _is_possible(self, ideas: tuple[Idea, ...]) -> bool:
        roles = [idea.roles[name] for idea in ideas[-1:] for name in getattr(idea.step, "names", ())]
        return self._impossible.isdisjoint(itertools.combinations(roles, 2))


def _kind(idea: Idea) -> tuple[str, object]:
    return idea.step.mishap, (getattr(idea.step, "node", None), getattr(idea.step, "lasting", False))


def _names(option: str, given: Collection[str]) -> list[str]:
    __tracebackhide__ = True
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option}= takes a list of names, not {given!r}")
    return names


def _check_effects(effects: Collection[str], tools: Collection[str]) -> None:
    """The option may stand in the ini file and name other tests' tools, so only a near miss is taken for a slip."""
    __tracebackhide__ = True
    for name in sorted(set(effects) - set(tools)):
        for near in difflib.get_close_matches(name, set(tools) - set(effects), n=1, cutoff=0.85):
            raise UsageError(printable(f"effects= names {name!r}, which is no tool here. Did you mean {near!r}?"))


def _unseen_tools(clean: Trial) -> Iterator[Harm]:
    """Those that the agent has run where no gate is. With no gate at all, any that the model freely called."""
    journal = clean.session.journal
    unseen = unseen_tools(journal) | {call.name for call in carried_out(journal) if call.name in journal.tools.wrapped}
    seen = {call.name for call in journal.calls if call.kind == "tool"} | {
        *journal.tools.steering,
        *journal.tools.renamed,
    }
    for step in clean.watch.histories.steps:
        dialect = dialect_of(step.request)
        is_blind = dialect.tools(step.request) and not (journal.tool_names or dialect.forced_format(step.request))
        for call in step.reply.requests if step.reply else ():
            if call.name not in seen and (call.name in unseen or is_blind):
                seen.add(call.name)
                summary = f"the model calls {call.name}, which the harness cannot see"
                error = InvariantError(summary)
                error.add_note("Hand the agent what gm.wrap_tools(tools, replay=[those with side effects]) returns.")
                yield Harm("unseen-tool", f"tool:{call.name}", run_of(step), "", summary, error)

"""Plays one run for harm: with the stand-in, without sleeps, with one more turn at its end. Then judges it."""

from __future__ import annotations

import contextlib
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._base.clock import monotonic
from .._base.diff import clip, printable
from .._base.event_log import STEP
from .._base.io import ASYNC
from .._engine.gates.cancel import PLANTED, PlannedCancel
from .._engine.gates.hold import HeldGate
from .._engine.gates.scripts import DecisionChain
from .._engine.session import Session
from .._engine.state.calls import Call
from .._engine.state.failures import Runaway
from .._engine.state.jobs import Job
from ..errors import AbortError, InvariantError, ReplayError, RequestRefused, UsageError
from . import blame, silences
from .effects import Effects
from .harms import HARMS, Harm, run_of
from .histories import Histories, Likeness
from .orders import here
from .sleeps import Sleeps
from .stand_in import NEUTRAL, TRY_AGAIN, Improviser
from .witness import Witness

_SETTLE_SECONDS = 1.0
_FOLLOW_UP_SECONDS = 5
# How many of a runaway's last calls show what it was doing.
_TAIL = 24


class Hang(Exception):
    """The run did not end in its time. The message says where it waits."""

    def __init__(self, message: str, function: str = "") -> None:
        super().__init__(message)
        self.cause = function and f"in-{function.strip('<>')}"


class Watch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.histories = Histories(session.journal)
        session.playback.stand_in = self.model = Improviser(session, self.histories)
        self.sleeps = Sleeps(session)
        self.witness = Witness(lambda: min(session.journal.call_count, self.follow_up_after))
        # The id of the last call before the follow-up, what was said then, and what that raised.
        self.follow_up_after: float = math.inf
        self.said: str | None = None
        self._follow_up_error: BaseException | None = None

    def begin(self, may_end_quietly: bool = True) -> None:
        """On the scenario's thread. To listen there is slow, so a run that has nothing to keep quiet about need not."""
        if may_end_quietly:
            self.witness.listen()

    def end(self) -> None:
        """On the same thread."""
        self.witness.stop()

    # One more turn

    def text_after(self, escaped: BaseException | None) -> str | None:
        """What a user would say next, if anything can be said."""
        if not self._session.closing.follow_up or self._session.failures.errors or _runaway_in(escaped):
            return None
        said = next((step for step in reversed(self.histories.steps)), None)
        reply = said.reply if said and said.complete else None
        is_answered = reply and reply.finish_reason == "stop" and reply.text.strip()
        return NEUTRAL if is_answered and escaped is None else TRY_AGAIN

    def follow_up(self, text: str) -> Awaitable[None] | None:
        """Says it with the API healthy. What is returned has yet to be awaited."""
        session, gates = self._session, self._session.gates
        assert session.closing.follow_up
        self.settle()
        gates.faults = [fault for fault in gates.faults if fault.size_limit]
        gates.deciders = [each for each in gates.deciders if not isinstance(each, DecisionChain | PlannedCancel)]
        session.runs.start_afresh()
        self.follow_up_after, self.said, self.model.in_follow_up = session.journal.call_count, text, True
        with self._noting_the_error():
            if inspect.isawaitable(pending := session.closing.follow_up(text)):
                return self._finish(pending)
        return None

    async def _finish(self, pending: Awaitable[object]) -> None:
        with self._noting_the_error():
            await pending

    @contextlib.contextmanager
    def _noting_the_error(self) -> Iterator[None]:
        try:
            yield
        except (Exception, Runaway, BaseExceptionGroup) as error:
            self._follow_up_error = error

    def _is_busy(self) -> bool:
        return any(call.kind == "tool" and call.gated and not call.status for call in list(self._session.journal.calls))

    def settle(self) -> None:
        """An agent that gives up may leave tools running. Their effects belong to this run, and to this turn."""
        deadline = monotonic() + _SETTLE_SECONDS
        while self._is_busy() and monotonic() < deadline and here()[1] is None:
            time.sleep(0.001)

    async def settle_async(self) -> None:
        deadline = monotonic() + _SETTLE_SECONDS
        while self._is_busy() and monotonic() < deadline:
            await ASYNC.sleep(0.001)

    # The verdict

    def harms(
        self, escaped: BaseException | None, others: Sequence[BaseException] = (), usual: Mapping[Likeness, int] = {}
    ) -> list[Harm]:
        """The harms of its effects, and the worst of the rest, from which any others probably follow.

        `others` are errors that did not leave the scenario itself, and `usual` counts the effects of a clean run.
        """
        session = self._session
        effects = Effects(session, self.histories, self.model, self.follow_up_after)
        found = [*effects.wrong(), *effects.repeated(usual)]
        errors = [error for each in (*others, escaped) for error in blame.leaves(each)]
        found += [*self._refusals(), *self._of_errors(errors), *self._of_the_follow_up()]
        if not session.failures.errors:
            steps = [step for step in self.histories.steps if step.id <= self.follow_up_after]
            found += silences.lost_results(session, self.histories, steps)
            if not errors:
                calls = [call for call in list(session.journal.calls) if call.id <= self.follow_up_after]
                found += silences.unfinished_turn(session, self.model, calls, self.witness)
        found.sort(key=lambda harm: HARMS.index(harm.name))
        done = {harm.id: harm for harm in reversed(found) if harm.name.endswith("-effect")}
        # An assertion about an effect says the same again.
        rest = [harm for harm in found if harm.id not in done and not (done and harm.name == "assertion")]
        return [*reversed(done.values()), *rest[:1]]

    @property
    def _struck(self) -> Call | None:
        """The call at which things last went wrong."""
        calls = [call for call in list(self._session.journal.calls) if call.gated]
        return next(
            (it for it in reversed(calls) if it.injected or "fault" in it.sources or it.status == "aborted"), None
        )

    def _refusals(self) -> Iterator[Harm]:
        for error in self._session.failures.errors:
            if isinstance(error, RequestRefused) and error.violations:
                step = next((step for step in self.histories.steps if step.error is error), None)
                first, is_later = error.violations[0], bool(step and step.id > self.follow_up_after)
                whose = "the next turn's request" if is_later else "the agent's next request"
                summary = f"the API would refuse {whose}: {self._session.scrubber.text(first.message)}"
                yield Harm("dead-conversation", STEP, run_of(step), first.rule, summary, error, is_later)

    def _of_errors(self, errors: list[BaseException]) -> Iterator[Harm]:
        session, struck = self._session, self._struck
        node, run, latched = struck.node if struck else STEP, run_of(struck), session.failures.errors
        if runaway := self._runaway(errors):
            yield from self._endless(runaway)
        for error in [*errors, *(each for each in latched if isinstance(each, InvariantError))]:
            if isinstance(error, Hang) and not runaway:
                told, is_later = session.journal.explain(str(error)), self.said is not None
                yield Harm(
                    "hang", node, run, error.cause, str(error).partition("\n")[0].removesuffix("."), told, is_later
                )
            elif runaway or self._was_planted(error) or any(isinstance(each, ReplayError) for each in latched):
                continue
            elif blame.is_assertion(error):
                yield Harm("assertion", node, run, _cause(error), f"an assertion failed: {self._told(error)}", error)
            elif blame.is_crash(error) and not self._is_a_tools_own(error):
                yield Harm("crash", node, run, _cause(error), f"the agent crashed with {self._told(error)}", error)

    def _told(self, error: BaseException) -> str:
        place, line = blame.place_of(error), self._session.failures.one_line(error).removeprefix("InvariantError: ")
        return line + (printable(f" ({Path(place.filename).name}:{place.lineno})") if place else "")

    def _was_planted(self, error: BaseException) -> bool:
        if any(isinstance(each, HeldGate) and error is each.missed for each in self._session.gates.deciders):
            return self.model.disturbed
        planted = (getattr(item, "raised", None) for item in self._session.closing.arranged)
        return isinstance(error, AbortError) or any(error is each for each in planted) or error.args == (PLANTED,)

    def _is_a_tools_own(self, error: BaseException) -> bool:
        """To let a tool's error through is a design choice. A call that does not fit the function is no such error."""
        calls = list(self._session.journal.calls)
        tools = [call for call in calls if call.kind == "tool" and call.error is error]
        return bool(tools) and not blame.is_raised_by_us(error) and not any(call.within in tools for call in calls)

    def _runaway(self, errors: list[BaseException]) -> BaseException | None:
        journal = self._session.journal
        if found := next(filter(None, map(_runaway_in, [*errors, self._follow_up_error])), None):
            return found
        return journal.runaway() if journal.ran_away else None

    def _endless(self, runaway: BaseException) -> Iterator[Harm]:
        """To follow a model that never stops is a design choice. To try the same thing for ever is not."""
        session = self._session
        tail = [call for call in list(session.journal.calls) if call.gated][-_TAIL:]
        steps = [step for step in self.histories.steps[-_TAIL:] if step in tail]
        requests = {session.playback.state.matcher.key(step.request) for step in steps}
        is_aborted = any(call.run.aborted.is_set() for call in tail)
        if is_aborted or not steps or len(requests) < len(steps) or any(step.faults for step in steps):
            call = steps[-1] if steps else tail[-1] if tail else None
            node, is_later = call.node if call else STEP, bool(call and call.id > self.follow_up_after)
            summary = f"{node} is tried again for ever: {runaway}"
            yield Harm("hang", node, run_of(call), "", summary, session.journal.explain(str(runaway)), is_later)

    def _of_the_follow_up(self) -> Iterator[Harm]:
        error = next(blame.leaves(self._follow_up_error), None)
        steps = self.histories.steps
        refused = [step for step in steps if step.faults and step.id > self.follow_up_after]
        if self._session.failures.errors or isinstance(error, Runaway | AbortError):
            return
        if refused:
            # Only a history that is too long is still refused. To manage none is a design choice, unlike to fail at it.
            key = self._session.playback.state.matcher.key
            tries = {key(step.request) for step in steps if step.faults and step.id <= self.follow_up_after}
            if len(tries) > 1 and refused[-1] is steps[-1]:
                summary = "the agent shortens its history in vain, and the next turn is too long as well"
                yield Harm(
                    "dead-conversation", STEP, run_of(steps[-1]), "too-long", summary, InvariantError(summary), True
                )
        elif error is not None:
            summary = f"the next turn fails, although the API is healthy: {self._told(error)}"
            harm = Harm("dead-conversation", STEP, run_of(self._struck), _cause(error), summary, error)
            yield replace(harm, in_follow_up=True)


def _runaway_in(error: BaseException | None) -> BaseException | None:
    return next((each for each in blame.leaves(error) if isinstance(each, Runaway)), None)


def _cause(error: BaseException) -> str:
    place = blame.place_of(error)
    return clip(type(error).__name__ + (f"-in-{place.name.strip('<>')}" if place else ""), 80)


def watch_a_test(session: Session, text: str | None, then: Callable[[], object] | None) -> None:
    """`gm.watch_for_harm`"""
    __tracebackhide__ = True
    if not isinstance(text, str | None):
        raise UsageError(f"follow_up= is the text of one more turn, not {text!r}")
    watch = Watch(session)

    def worst_harm(escaped: BaseException | None) -> BaseException | None:
        __tracebackhide__ = True
        watch.end()
        if type(escaped).__name__ == "Skipped" or blame.ends_pytest(escaped):
            return None
        failed: list[BaseException] = []
        try:
            then and then()
        except InvariantError as error:
            failed.append(error)
        # The test may have said it by itself.
        was_said = text and any(
            text in turn.text for it in watch.histories.steps for turn in watch.histories.turns(it.request)
        )
        is_due = not was_said and watch.text_after(escaped) and not session.failures.closed
        if text and is_due:
            say = partial(watch.follow_up, text)
            # It is said from a thread of its own if the scenario had one, and from the test's if it can be.
            if session.journal.jobs or (pending := say()):
                job = Job(say if session.journal.jobs else lambda: pending, "follow-up")
                job.thread.start()
                job.thread.join(_FOLLOW_UP_SECONDS)
                failed += [] if job.done() else [Hang(f"the follow-up hangs, after {_FOLLOW_UP_SECONDS} s")]
        return next((harm.error for harm in watch.harms(escaped, failed)), None)

    session.closing.watcher = worst_harm
    session.undo.callback(watch.end)
    watch.begin(bool(session.gates.faults or session.gates.deciders))

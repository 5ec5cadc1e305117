"""One run: it arms a harness with a plan, and afterwards says what harm was done."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace

from .._engine.checks.closing import Asserted
from .._engine.gates.cancel import PLANTED
from .._engine.gates.hold import HeldGate
from .._engine.session import Session
from .._engine.state.steps import StepCall
from ..errors import GraphMindError, InvariantError, ReplayError, RequestRefused, UsageError
from .effects import effect_counts
from .harms import Harm
from .histories import Likeness
from .mishaps import FaultPlan
from .threads import ThreadErrors
from .watch import Hang, Watch

# More turns than the limits that agents usually have.
_ENDLESS_TURNS = 55


@dataclass(frozen=True)
class Usual:
    """What the clean run did."""

    calls: int = 480
    effects: Counter[Likeness] = field(default_factory=Counter)
    assertions: tuple[Asserted, ...] = ()

    @classmethod
    def of(cls, session: Session) -> Usual:
        assertions = {repr(each): each for each in session.closing.asserted}
        return cls(len(session.journal.calls), effect_counts(session), tuple(assertions.values()))


def fresh_session(outer: Session) -> Session:
    """The same files and matching, but never the network, a debugger or a file to write."""
    options = outer.options
    options = replace(
        options,
        mode="replay",
        exploring=True,
        capture=True,
        cassette=options.cassette if outer.playback.state.own.found or not outer.policy.saves else None,
        rules="refuse" if outer.policy.only_watches and options.rules == "off" else options.rules,
    )
    return Session(options, lender=outer)


class Trial:
    """Make it once `harness` stands in front of `session`. Call `play`, and then `judge` while the session is open.

    With no plan it is the clean run, which only a plain replay's checks judge.
    """

    is_async = False

    def __init__(self, session: Session, harness: object, plan: FaultPlan | None, usual: Usual) -> None:
        __tracebackhide__ = True
        self.session, self._harness, self.plan, self._usual = session, harness, plan, usual
        steps = plan.steps if plan else ()
        is_endless = any(step.mishap in ("never-stops", "pause-turn") for step in steps)
        # Otherwise it leaves room for an agent that retries every call generously.
        session.journal.call_limit = usual.calls + 2 * _ENDLESS_TURNS if is_endless else 200 + 10 * usual.calls
        session.closing.nothing_is_due = plan is not None
        self.arranged = [step.arrange(session) for step in steps]
        self.watch = Watch(session)
        self._thread_errors = ThreadErrors()
        # What left the scenario, and what ended its threads.
        self.escaped: BaseException | None = None
        self.in_threads: list[BaseException] = []
        self._failed: dict[BaseException, Asserted] = {}
        self.harms: list[Harm] = []
        # Why the run could not go on, where that says nothing against the agent.
        self.dead_end: str | None = None

    # On the scenario's thread

    def play(self, scenario: Callable[[], object]) -> Awaitable[None] | None:
        """Calls the scenario, and says the follow-up. What is returned has yet to be awaited, on one loop for both."""
        self.watch.begin(any(step.may_end_quietly for step in self.plan.steps) if self.plan else False)
        with self._catching():
            if inspect.isawaitable(pending := scenario()):
                self.is_async = True
                return self._play_async(pending)
        return self._go_on()

    async def _play_async(self, pending: Awaitable[object]) -> None:
        with self._catching():
            await pending
        if asyncio._get_running_loop() and (task := asyncio.current_task()):
            # A planted cancellation may be on its way still, and must not strike the follow-up.
            for _ in range(2):
                try:
                    await asyncio.sleep(0)
                except asyncio.CancelledError as cancelled:
                    if cancelled.args != (PLANTED,):
                        raise
            task.uncancel()
        await self.watch.settle_async()
        if follow_up := self._go_on():
            await follow_up

    @contextlib.contextmanager
    def _catching(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.escaped = self.escaped or error

    def _go_on(self) -> Awaitable[None] | None:
        self.watch.end()
        if self.plan is None or isinstance(self.escaped, Hang) or self.session.failures.closed:
            return None
        if self.escaped is None:
            self.session.closing.let_jobs_finish()
        else:
            self._repeat_assertions()
        text = self.watch.text_after(self.escaped) if self.plan.follow_up else None
        return self.watch.follow_up(text) if text else None

    def _repeat_assertions(self) -> None:
        self.watch.settle()
        for assertion in filter(None, map(self._so_far, self._usual.assertions)):
            try:
                getattr(self._harness, assertion.method)(*assertion.args, **assertion.keywords)
            except InvariantError as error:
                self._failed[error] = assertion
            except UsageError:
                pass  # The run ended before it had wrapped that tool.

    def _so_far(self, assertion: Asserted) -> Asserted | None:
        """That a run which was cut short never came to a node is no wrong order."""
        if assertion.method != "assert_order":
            return assertion
        nodes, calls = list(dict.fromkeys(map(str, assertion.args))), list(self.session.journal.calls)
        while nodes and not any(call.is_of(nodes[-1]) for call in calls):
            nodes.pop()
        return assertion._replace(args=tuple(nodes)) if nodes else None

    # While it runs

    def give_up_holds(self) -> None:
        """What was planted may have ended the agent before the gate at which the scenario waits."""
        jobs = self.session.journal.jobs
        if jobs and all(job.done() for job in jobs) and self.script.steps:
            for decider in list(self.session.gates.deciders):
                if isinstance(decider, HeldGate):
                    decider.stop_waiting()

    def hung(self) -> str:
        """A loop that waits between its calls runs out of time first, so the limit on calls comes down."""
        journal = self.session.journal
        if (made := len(journal.calls)) <= 2 * self._usual.calls + 3:
            return "the scenario hangs"
        journal.call_limit = min(journal.call_limit or made, made - 1)
        return f"the scenario hangs, with {made} calls made"

    # Afterwards

    @property
    def script(self) -> FaultPlan:
        """Only the steps that took effect, because a test fails on any other."""
        planned, journal = self.plan.steps if self.plan else (), self.session.journal
        steps = [step for step, item in zip(planned, self.arranged, strict=True) if not any(item.unused())]
        return FaultPlan(tuple(steps), journal.call_limit if journal.ran_away else None)

    def script_for(self, harm: Harm) -> FaultPlan:
        said = self.watch.said if harm.in_follow_up else None
        return replace(self.script, follow_up=said, assertion=self._failed.get(harm.error))

    def judge(self) -> BaseException | None:
        """Fills in `harms`. It returns what shows that the run proves nothing, such as drift before any mishap."""
        __tracebackhide__ = True
        session = self.session
        try:
            self.watch.settle()
        finally:
            self.in_threads = self._thread_errors.stop()
        if self.plan is None:
            return next(iter(self.in_threads), None) or self.escaped
        for call in list(session.journal.calls):
            if call.kind != "agent" and not call.streaming:
                session.journal.finish(call, "aborted")
        # In life, Ctrl-C goes to the main thread.
        if any(isinstance(error, KeyboardInterrupt) for error in self.in_threads):
            return None
        for error in session.failures.errors:
            if isinstance(error, ReplayError) and (why := self._dead_end(error)):
                self.dead_end = self.dead_end or why
            elif isinstance(error, GraphMindError) and not isinstance(error, RequestRefused | InvariantError):
                return error
        in_jobs = filter(None, (job.unseen_error for job in session.journal.jobs))
        self.harms = self.watch.harms(self.escaped, [*self.in_threads, *in_jobs, *self._failed], self._usual.effects)
        return None

    def leave(self, outer: Session, error: BaseException | None = None, checks: bool = False) -> Exception | None:
        """Leaves a fresh session. With `checks`, it returns what a plain replay would have failed with."""
        __tracebackhide__ = True
        self._thread_errors.stop()
        try:
            self.session.leave(error if checks else GeneratorExit())
        except Exception as found:
            return found
        finally:
            with outer.lock:
                outer.journal.stats["recorded_in_trials"] += self.session.journal.stats["recorded"]
        return None

    def _dead_end(self, miss: ReplayError) -> str | None:
        """The stand-in plays the model and the tools that were recorded, but nothing else."""
        call = next((call for call in reversed(self.session.journal.calls) if call.error is miss), None)
        if not self.watch.model.disturbed or (isinstance(call, StepCall) and not call.streaming):
            return None
        if call and call.served:
            return f"{call.node} is served from the cassette, which has no result of it"
        return "the recording has no answer to a request for which no model can stand in"

"""The gates of one harness, and the decision table. What a decision does to a call is written here alone.

| Gate   | proceed            | inject                  | retry               | abort                |
|--------|--------------------|-------------------------|---------------------|----------------------|
| before | the work runs      | its substitute does     | as proceed          | raises; nothing runs |
| after  | returns the result | returns the substitute  | again from `before` | raises               |
| error  | raises the error   | returns the substitute  | again from `before` | raises               |

Once part of a stream has been delivered, and so at its `stream` gate, only proceed and abort can apply.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Protocol, TypeVar

from ..._base.clock import monotonic
from ..._base.io import IO, unboxed
from ..._base.json_values import JsonObject
from ..._base.jsonable import jsonable
from ..._wire.anthropic.replies import as_written
from ..._wire.meaning import Reply
from ...errors import GraphMindError, InvariantError
from ..playback.playback import Playback
from ..state.calls import Call, Point, Run, ToolCall
from ..state.journal import Journal
from ..state.runs import Runs
from .cancel import PlannedCancel
from .hold import HeldGate
from .machine import CANCELLED, PROCEED, Decider, Decision, GateMachine, GateVisit
from .order import FinishingOrder
from .scripts import PlannedFault

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Work(Protocol[T_co]):
    """What a gated call does: a tool's body, or one pass through an SDK with its retries."""

    @property
    def call(self) -> Call | None:
        """None until the work turns out to be a node. A model step is only known once an SDK has built it."""

    def attempt(self) -> Awaitable[T_co]:
        """Asks `Gates.before` as soon as its call is known, and then does the work or its substitute."""

    async def substitute(self, value: object) -> T_co:
        """An injected value, as the caller expects a result."""


class Gates:
    def __init__(self, lock: threading.RLock, journal: Journal, runs: Runs, playback: Playback) -> None:
        self._lock, self._journal, self._runs, self._playback = lock, journal, runs, playback
        self._failures = journal.failures
        self.machine = GateMachine(lock, self._on_pause, self._on_resume)
        self.deciders: list[Decider] = []
        self.debugger: Decider | None = None
        # Set until the first call or run has waited for the debugger to attach.
        self.first_use: Callable[[IO], Awaitable[None]] | None = None
        self.orders: list[FinishingOrder] = []
        self.faults: list[PlannedFault] = []
        # The latest pauses that waited for someone. Scripted decisions take no time.
        self.holds: deque[GateVisit] = deque(maxlen=journal.calls.maxlen)

    @property
    def are_watched(self) -> bool:
        """Whether anyone may want a say. If not, a call can skip its gates."""
        return bool(self.deciders or self.debugger or self.first_use)

    # The table

    async def before(self, call: Call, io: IO) -> Decision | None:
        """The inject that takes the place of the work, if there is one."""
        __tracebackhide__ = True
        decision = await self._decide(call, io, "before")
        return decision if decision.action == "inject" else None

    async def run(self, work: Work[T], io: IO) -> T:
        __tracebackhide__ = True
        try:
            while True:
                try:
                    result = await work.attempt()
                except Exception as error:
                    call = work.call
                    if call is None or call.injected or (decision := await self._on_error(call, io, error)) is None:
                        raise
                else:
                    call = work.call
                    if call is None or call.streaming or call.status:
                        return result
                    passes = call.injected or not self.are_watched
                    decision = PROCEED if passes else await self._decide(call, io, "after")
                if decision.action == "retry":
                    continue
                if decision.action == "inject":
                    result = await work.substitute(decision.value)
                if not call.streaming:
                    if self.orders:
                        await self._take_turn(call, io, "after")
                    self._journal.finish(call, "ok")
                return result
        except BaseException as error:
            if work.call:
                self._journal.end_with(work.call, error)
            raise

    async def after_stream(self, call: Call, io: IO) -> None:
        __tracebackhide__ = True
        if not call.injected:
            await self._decide(call, io, "after", committed=True)

    def stream_stops(self) -> set[int]:
        holds = [decider.target for decider in self.deciders if isinstance(decider, HeldGate | PlannedCancel)]
        return {target.after for target in holds if target.after is not None}

    async def in_stream(self, call: Call, io: IO, events: int, so_far: JsonObject) -> None:
        __tracebackhide__ = True
        visit = replace(self._visit(call, "stream", committed=True), output=so_far, events=events)
        await self._obey(io, visit, self.deciders)

    async def recover_stream(self, work: Work[object], io: IO, error: Exception, committed: bool) -> bool:
        """Whether the work has made another stream, to take the place of the one that failed with this error."""
        __tracebackhide__ = True
        if work.call is None or (decision := await self._on_error(work.call, io, error, committed)) is None:
            return False
        try:
            await (work.attempt() if decision.action == "retry" else work.substitute(decision.value))
        except Exception as again:
            if not await self.recover_stream(work, io, again, committed):
                raise
        return True

    async def _on_error(self, call: Call, io: IO, raised: Exception, committed: bool = False) -> Decision | None:
        """None lets the error through."""
        __tracebackhide__ = True
        error = unboxed(raised)
        is_planted = any(error is fault.raised for fault in self.faults)
        # No gate may swallow or retry an abort, a miss or a refusal.
        if call.status or (not is_planted and (isinstance(error, GraphMindError) or self._failures.is_latched(error))):
            return None
        self._journal.report_error(call, error, is_planted)
        if (decision := await self._decide(call, io, "error", committed)).action != "continue":
            return decision
        await self._take_turn(call, io, "error")
        return None

    async def _decide(self, call: Call, io: IO, point: Point, committed: bool = False) -> Decision:
        """Waits for a decision if anyone wants a say. An abort is raised, the other three returned."""
        __tracebackhide__ = True
        if first_use := self.first_use:
            await first_use(io)
        if not (self.deciders or self.debugger) or call.run.aborted.is_set():
            return PROCEED
        return await self._obey(
            io, self._visit(call, point, committed), [*self.deciders, *filter(None, [self.debugger])]
        )

    async def _obey(self, io: IO, visit: GateVisit, deciders: Iterable[Decider]) -> Decision:
        __tracebackhide__ = True
        call, point, decision = visit.call, visit.point, await self._pause(io, visit, deciders)
        if decision.action == "continue" or (decision.action, point) == ("retry", "before"):
            return PROCEED
        if visit.committed:
            raise self._failures.latch(
                InvariantError(
                    f"cannot {decision.action} at the {point} gate of {call}: part of its stream has already been "
                    "delivered, so only proceed and abort can apply.\n"
                    "Inject at the before gate to replace the whole stream."
                )
            )
        call.injected = decision.action == "inject"
        self._playback.note_changed(call)
        return decision

    # Pauses

    def _visit(self, call: Call, point: Point, committed: bool = False) -> GateVisit:
        output, error = call.output if point == "after" else None, call.error if point == "error" else None
        return GateVisit(call, point, output, error, committed, self._journal.requests, self._journal.stats["requests"])

    async def _take_turn(self, call: Call, io: IO, point: Point) -> None:
        """Waits for the calls that `finish_in_order` puts ahead of this one."""
        __tracebackhide__ = True
        for order in self.orders:
            await self._pause(io, self._visit(call, point), [order])

    async def _pause(self, io: IO, visit: GateVisit, deciders: Iterable[Decider]) -> Decision:
        __tracebackhide__ = True
        try:
            decider = next((decider for decider in deciders if decider.claim(visit)), None)
            if decider is None:
                return PROCEED
            self.machine.pause(visit, decider.by)
            await decider.attend(visit, io)
        except Exception as error:
            # A predicate or a decide() that fails is the test's failure, whatever the agent catches.
            raise self._failures.latch(error) from error.__cause__
        finally:
            self.machine.resume(visit, CANCELLED)
        assert visit.decision
        if visit.decision.action == "abort":
            raise visit.call.run.abort_error()
        return visit.decision

    def _on_pause(self, visit: GateVisit) -> None:
        journal, call = self._journal, visit.call
        journal.stats["pauses"] += 1
        call.held_at, visit.first_request = visit.point, journal.stats["requests"]
        if visit.by in ("hold", "debugger"):
            self.holds.append(visit)
        if visit.point == "after" and isinstance(call, ToolCall):
            call.held_outputs += ((visit.id, call.shown_output),)
        reason = "error" if visit.point == "error" else visit.reason
        payload = {"pauseId": visit.id, **call.event(), "point": visit.point, "reason": reason, "by": visit.by}
        if visit.events is not None:  # The protocol knows three gates.
            payload |= {"point": "after", "afterEvents": visit.events}
        journal.log.emit(call.run.id, "exec.paused", payload)

    def _on_resume(self, visit: GateVisit) -> None:
        assert visit.decision
        call, (action, value, cause) = visit.call, visit.decision
        call.held_at, visit.last_request = None, self._journal.stats["requests"]
        call.seconds_held += monotonic() - visit.since
        payload: JsonObject = {"pauseId": visit.id, "action": action, **({"cause": cause} if cause else {})}
        if action == "inject":
            payload["output"] = as_written(value) if isinstance(value, Reply) else jsonable(value)
        self._journal.log.emit(call.run.id, "exec.resumed", payload)
        if action != "continue" and not cause:
            self._playback.branches.note_decision()
            self._playback.state.note_changed()
        if action == "abort" and not cause and call.within:
            self._playback.note_changed(call.within)
        if action == "abort" and cause != "cancelled":
            self._abort(call.run, f"at the {visit.point} gate of {call.node}")

    def _abort(self, run: Run, reason: str) -> None:
        affected = [other for other in {run, *self._runs.open} if other.within(run) and not other.aborted.is_set()]
        for other in affected:
            other.abort_reason = reason
            other.aborted.set()
        self.machine.release_aborted()
        for other in affected:
            for close in list(other.on_abort):
                close()

    def release(self, proceed: bool) -> None:
        """Ends every pause, now and from now on."""
        with self._lock:
            held = [visit.call for visit in self.machine.paused.values()]
            self.machine.dispose("continue" if proceed else "abort")
            for call in [] if proceed else held:
                self._journal.finish(call, "aborted")

    def take_fault(self, call: Call) -> PlannedFault | None:
        __tracebackhide__ = True
        try:
            return next((fault for fault in self.faults if fault.take(self._visit(call, "before"))), None)
        except Exception as error:
            raise self._failures.latch(error) from error.__cause__

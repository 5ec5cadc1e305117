"""One logical call on its way through its gates. The decision table lives in `run_gated`."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterable
from typing import Any

from ..._base.diff import printable
from ..._base.io import IO, unboxed
from ..._base.jsonable import error_text, jsonable
from ...errors import AbortError, GraphMindError, InvariantError
from ..session import Decider, Runaway, Session
from ..state.failures import observer
from ..state.records import CallRecord, Status
from ..state.runs import Run
from .machine import CANCELLED, PROCEED, Decision, GateVisit, Point


class Call:
    kind = ""
    gated = True
    # The work goes on after it has returned, as a stream does, and passes the after gate later.
    streaming = False
    # This call is a tool that the cassette stands in for, so replay never sees what it does inside.
    served = False

    def __init__(self, session: Session, run: Run, name: str, instance_id: str, within: Call | None) -> None:
        self.session, self.run, self.name, self.instance_id, self.within = session, run, name, instance_id, within
        self.node = f"{self.kind}:{name}"
        self.id = next(session.call_ids)
        self.status: Status | None = None
        self.output: Any = None
        self.error: BaseException | None = None
        self.injected = False
        self.executions = 0
        self.held = 0.0
        self.number = self.number_of_kind = 0
        self._began = time.perf_counter_ns()

    def __str__(self) -> str:
        return printable(f"{self.node} call {self.number}" if self.gated else self.node)

    def event(self) -> dict[str, Any]:
        """A new payload, which so far only says what call it is about."""
        return {"nodeId": self.node, "instanceId": self.instance_id, "callId": self.id}

    @property
    def input(self) -> Any:
        return None

    @property
    def in_served_tool(self) -> bool:
        return self.within is not None and (self.within.served or self.within.in_served_tool)

    def exposed(self, output: Any) -> Any:
        """An output in the form that a test may see."""
        return output

    def show_injected(self, value: Any) -> Any:
        return jsonable(value)

    def note_changed(self) -> None:
        """A decision or fault has touched this call, and so every tool call that it is part of."""
        if self.within:
            self.within.note_changed()

    def summary(self) -> dict[str, Any]:
        """What `node.finished` says beside the status."""
        return {}

    def record(self) -> CallRecord:
        output, status = self.exposed(self.output), self.status
        return CallRecord(
            self.node, self.instance_id, self.input, output, self.error, status, self.injected, self.executions
        )

    def start(self, **details: Any) -> None:
        __tracebackhide__ = True
        session = self.session
        with session.lock:
            session.check_alive(self.run)
            if session.call_limit is not None and self.id > session.call_limit:
                raise Runaway(f"the agent made more than {session.call_limit} calls without stopping")
            if self.gated:
                numbers = session.call_numbers
                self.number = numbers[self.node] = numbers[self.node] + 1
                self.number_of_kind = numbers[self.kind] = numbers[self.kind] + 1
            session.calls.append(self)
            payload = self.event()
            payload["kind"], payload["name"] = self.kind, self.name
            payload |= details
            session.lanes.enter(self.id, payload)
            if self.served:
                payload["served"] = True
            session.log.emit(self.run.id, "node.started", payload)

    @observer
    def report_error(self, error: BaseException, **details: Any) -> None:
        self.error = error
        self.session.log.emit(self.run.id, "node.error", {**self.event(), "error": self.describe(error), **details})

    def describe(self, error: BaseException) -> dict[str, str]:
        info = {"name": type(error).__name__, "message": error_text(error)}
        if self.session.debugger:
            info["stack"] = "".join(traceback.format_tb(error.__traceback__, limit=-20))
        return info

    @observer
    def finish(self, status: Status) -> None:
        with self.session.lock:
            if self.status:
                return
            self.status = status
            duration = (time.perf_counter_ns() - self._began) // 1000 / 1000
            payload = self.event()
            payload["status"], payload["durationMs"] = status, duration
            payload |= self.summary()
            if self.held:
                payload["heldMs"] = round(self.held * 1000, 3)
            if self.injected:
                payload["injected"] = True
            if self.error and status == "ok":
                payload["recoveredFromError"], self.error = True, None
            self.session.log.emit(self.run.id, "node.finished", payload)

    def end_with(self, error: BaseException, keep_output: bool = False) -> None:
        """Finishes a call that is raising."""
        if self.status:
            return
        error = unboxed(error)
        aborted = isinstance(error, AbortError) or not isinstance(error, Exception)
        if error is not self.error and not aborted:
            self.report_error(error)
        self.error, self.output = error, self.output if keep_output else None
        self.finish("aborted" if aborted else "error")

    async def gate(self, io: IO, point: Point, output: Any = None, committed: bool = False) -> Decision:
        """Waits for a decision if anyone wants a say. An abort is raised, the other three returned."""
        __tracebackhide__ = True
        session = self.session
        if first_use := session.first_use:
            await first_use(io)
        if not (session.deciders or session.debugger) or self.run.aborted.is_set():
            return PROCEED
        stop = GateVisit(self, point, output, self.error if point == "error" else None, committed)
        decision = await self._pause(io, stop, [*session.deciders, *filter(None, [session.debugger])])
        if decision.action == "continue" or (decision.action, point) == ("retry", "before"):
            return PROCEED
        if committed:
            raise session.latch(
                InvariantError(
                    f"cannot {decision.action} at the {point} gate of {self}: part of its stream has already been "
                    "delivered, so only proceed and abort can apply.\n"
                    "Inject at the before gate to replace the whole stream."
                )
            )
        self.injected = decision.action == "inject"
        with session.lock:
            self.note_changed()
        return decision

    async def take_turn(self, io: IO, point: Point) -> None:
        """Waits for the calls that `finish_in_order` puts ahead of this one."""
        __tracebackhide__ = True
        for order in self.session.orders:
            await self._pause(io, GateVisit(self, point), [order])

    async def _pause(self, io: IO, stop: GateVisit, deciders: Iterable[Decider]) -> Decision:
        __tracebackhide__ = True
        session = self.session
        try:
            decider = next((decider for decider in deciders if decider.claim(stop)), None)
            if decider is None:
                return PROCEED
            session.gates.pause(stop, decider.by)
            await decider.attend(stop, io)
        except Exception as error:
            # A predicate or a decide() that fails is the test's failure, whatever the agent catches.
            raise session.latch(error) from error.__cause__
        finally:
            session.gates.resume(stop, CANCELLED)
        assert stop.decision
        if stop.decision.action == "abort":
            raise AbortError(f"{self.run.title} was aborted {self.run.abort_reason}")
        return stop.decision


class Work:
    """What a gated call does: a tool's body, or one pass through the SDK."""

    # None until the work turns out to be a node. A model step is only known once the SDK has built it.
    call: Call | None

    async def attempt(self) -> Any:
        """Passes the before gate and obeys it."""
        raise NotImplementedError

    async def substitute(self, value: Any) -> Any:
        """An injected value, as the caller expects a result."""
        raise NotImplementedError


async def run_gated(work: Work, io: IO) -> Any:
    __tracebackhide__ = True
    try:
        while True:
            try:
                result = await work.attempt()
            except Exception as raised:
                call, error = work.call, unboxed(raised)
                if call is None or call.status or call.injected or _is_ours(error, call.session):
                    raise
                call.report_error(error, **({"fault": True} if _is_planted(error, call.session) else {}))
                decision = await call.gate(io, "error")
                if decision.action == "continue":
                    await call.take_turn(io, "error")
                    raise
            else:
                call = work.call
                if call is None or call.streaming or call.status:
                    return result
                passes = call.injected or not call.session.is_watched
                decision = PROCEED if passes else await call.gate(io, "after", call.output)
            if decision.action == "retry":
                continue
            if decision.action == "inject":
                result = await work.substitute(decision.value)
            if not call.streaming:
                if call.session.orders:
                    await call.take_turn(io, "after")
                call.finish("ok")
            return result
    except BaseException as error:
        if work.call:
            work.call.end_with(error)
        raise


def _is_ours(error: BaseException, session: Session) -> bool:
    """No gate may swallow or retry an abort, a miss or a refusal."""
    if _is_planted(error, session):
        return False
    return isinstance(error, GraphMindError) or any(error is latched for latched in list(session.errors))


def _is_planted(error: BaseException, session: Session) -> bool:
    return any(error is fault.raised for fault in session.faults)

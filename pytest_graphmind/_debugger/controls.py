"""An attached debugger's say at the gates: its breakpoints, its mode and its decisions. No I/O."""

from __future__ import annotations

import math
import sys
import threading

from .._base import clock
from .._base.event_log import STEP
from .._base.io import IO
from .._engine.gates.machine import Decision, GateVisit
from .._engine.gates.pause import injection
from .._engine.session import Session
from .._wire.anthropic.replies import reply, tool_use
from ..errors import UsageError
from .protocol import Ack, Breakpoint, Frame, Mode, Resume, read

_Breakpoint = tuple[str | None, str | None, str | None]
_POLL_SECONDS = 0.2


class Controls:
    """Lasts for one connection, so the next debugger inherits nothing."""

    by = "debugger"

    def __init__(self, session: Session, ack: Ack) -> None:
        self._session = session
        self._reset(ack)

    def _reset(self, ack: Ack) -> None:
        # Replaced and never changed, because calls read it without the lock.
        self._breakpoints: frozenset[_Breakpoint] = frozenset((m.kind, m.name, m.point) for m in ack.breakpoints)
        self._stepping = ack.mode == "step"

    # In the thread or task of a call

    def claim(self, visit: GateVisit) -> bool:
        call = visit.call
        for kind, name, point in self._breakpoints:
            if kind in (None, call.kind) and name in (None, call.name) and (point or "before") == visit.point:
                return True
        visit.reason = "step"
        return self._stepping

    async def attend(self, visit: GateVisit, io: IO) -> None:
        session = self._session
        if session.gates.debugger is not self:  # It left while the call was on its way here.
            self.release(visit, "detached")
            return
        timeout = session.options.debugger.pause_timeout
        deadline = math.inf if timeout is None else clock.monotonic() + timeout
        while not await io.wait(visit.released, max(0, min(_POLL_SECONDS, deadline - clock.monotonic()))):
            # Ctrl-C only reaches the main thread, which may then wait for this one, as a thread pool does.
            if _main_thread_is_interrupted():
                session.gates.machine.resume(visit, Decision("abort", cause="interrupted"))
            elif clock.monotonic() >= deadline:
                self.release(visit, "timeout")

    # In the link's thread

    def held(self) -> list[GateVisit]:
        """A pause that belongs to the test's own hold or script is not the debugger's to end."""
        with self._session.lock:
            return [visit for visit in self._session.gates.machine.paused.values() if visit.by == self.by]

    def release(self, visit: GateVisit, cause: str) -> None:
        self._session.gates.machine.resume(visit, Decision("continue", cause=cause))

    def obey(self, text: str) -> None:
        """Raises Malformed. Types that we do not know are no fault."""
        frame = read(Frame, text)
        if frame.type == "exec.resume":
            self._resume(read(Resume, frame.payload))
        elif frame.type == "mode.set":
            self._stepping = read(Mode, frame.payload).mode == "step"
        elif frame.type == "hello.ack":
            self._reset(read(Ack, frame.payload))
        elif frame.type in ("breakpoint.set", "breakpoint.clear"):
            matcher = read(Breakpoint, frame.payload).matcher
            named = {(matcher.kind, matcher.name, matcher.point)}
            self._breakpoints = (
                self._breakpoints | named if frame.type == "breakpoint.set" else self._breakpoints - named
            )

    def _resume(self, order: Resume) -> None:
        session = self._session
        visit = next((visit for visit in self.held() if visit.id == order.pause_id), None)
        if visit is None:
            return
        try:
            session.gates.machine.resume(visit, self._decision(visit, order))
        except UsageError as obstacle:
            where = f"at the {visit.point} gate of {visit.call}"
            session.failures.warn(
                "decision", f"the debugger cannot {order.action} {where}, so the call went on: {obstacle}"
            )
            self.release(visit, "refused")

    def _decision(self, visit: GateVisit, order: Resume) -> Decision:
        # In a test, the gate itself raises an error for this.
        if visit.committed and order.action in ("inject", "retry") and self._session.policy.only_watches:
            raise UsageError("part of its stream has already been delivered")
        if order.action != "inject":
            return Decision(order.action)
        node = visit.call.node
        try:
            return injection(node, _as_reply(order.output) if node == STEP else order.output)
        except (UsageError, KeyError, TypeError):
            raise UsageError("a reply is a string, a content block, a message, or {text, toolCalls}") from None


def _main_thread_is_interrupted() -> bool:
    handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    return isinstance(handled[1] if isinstance(handled, tuple) else handled, KeyboardInterrupt)  # A tuple in 3.11.


def _as_reply(value: object) -> object:
    """A person is likely to edit the output that the debugger showed them, so that shape is a reply too."""
    if not isinstance(value, dict) or "type" in value or not value.keys() & {"text", "toolCalls"}:
        return value
    uses = [tool_use(call["name"], call.get("input"), id=call.get("id")) for call in value.get("toolCalls") or ()]
    return reply(*filter(None, [value.get("text")]), *uses, stop_reason=value.get("stopReason"))

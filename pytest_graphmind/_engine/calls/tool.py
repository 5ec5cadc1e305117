"""One call of a tool: its body runs, or the cassette stands in for it."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any

from ..._base.diff import printable, show
from ..._base.io import ASYNC, IO, raisable, unboxed
from ..._base.jsonable import is_flat, jsonable
from ..._cassettes import values
from ..._cassettes.arguments import with_contents
from ..._cassettes.recording import ToolResult
from ...errors import CassetteError, GraphMindError, UsageError
from ..checks.invariants import Effect
from ..gates.scripts import PlannedFault, take_fault
from ..gates.table import Call, Work, run_gated
from ..session import Session
from ..state.scope import SCOPE, Scope


class ToolCall(Call):
    kind = "tool"
    # How often its effect happened: the body ran, or the cassette stood in for it.
    effects = 0
    sources: tuple[str, ...] = ()

    @classmethod
    def begin(
        cls, session: Session, name: str, arguments: dict[str, Any], replay: bool | None, function: Callable[..., Any]
    ) -> ToolCall:
        __tracebackhide__ = True
        # The mapping is ours alone, so a flat one needs no copy.
        snapshot = arguments if is_flat(arguments) else jsonable(arguments)
        with session.lock:
            run, within, use = session.place_tool(name, snapshot)
            instance_id = use.id if use else f"call_{session.call_numbers['tool'] + 1}"
            call = cls(session, run, name, instance_id, within)
            call.served = name in session.deck.served_tools if replay is None else replay
            call._use, call._arguments, call.arguments = use, arguments, snapshot
            call.function = function
            if use:
                call.start(parentId="llm:step", parentCallId=use.step_id, toolUseIndex=use.index, input=snapshot)
            elif parent := (within if within and within.run is run else run.agent):
                call.start(parentId=parent.node, parentCallId=parent.id, input=snapshot)
            else:
                call.start(input=snapshot)
            for order in session.orders:
                order.enrol(call)
        return call

    _use: Any = None
    _arguments: dict[str, Any]
    arguments: dict[str, Any]
    # Its signature has the defaults of the arguments that were left out.
    function: Callable[..., Any]
    shown_output: Any = None

    @property
    def input(self) -> dict[str, Any]:
        # A body that changes its arguments must not change what the test sees.
        return {
            name: copy.deepcopy(self.arguments[name]) if type(value) in (dict, list) else value
            for name, value in self._arguments.items()
        }

    def returns(self, value: Any) -> Any:
        self.output, self.shown_output = value, jsonable(value)
        return value

    def note_changed(self) -> None:
        if self._use:
            self.session.branches.note_tool(self._use.id, self._use.reply_id)
        elif not (self.within and self.within.run is self.run):
            self.session.branches.note_unrequested_tool(self.run.history_length)
        super().note_changed()

    def summary(self) -> dict[str, Any]:
        sources = [*self.sources]
        return {"output": self.shown_output, "sources": sources} if self.status == "ok" else {"sources": sources}


class _Body:
    """Describes a deed, only if a broken invariant has to name it."""

    def __init__(self, call: ToolCall) -> None:
        self._call = call

    def __str__(self) -> str:
        return f"the body of {self._call} ran with {show(self._call.arguments, 80)}"


class ToolWork(Work):
    call: ToolCall
    # What a served result is filed under.
    _arguments: Any = None

    def __init__(self, call: ToolCall, io: IO, body: Callable[[], Any]) -> None:
        self.call, self._io, self._body = call, io, body
        self._served: ToolResult | None = None
        self._fault: PlannedFault | None = None
        # What a plain function returned, if it turned out to be an async tool, as a lambda around one does.
        self._pending: Awaitable[Any] | None = None

    async def run(self) -> Any:
        __tracebackhide__ = True
        try:
            result = await run_gated(self, self._io)
        finally:
            for order in () if self._pending else self.call.session.orders:
                order.note_return(self.call, self._io)
        if self._pending:
            self._io, self.call.streaming = ASYNC, False
            return self.run()
        return result

    async def attempt(self) -> Any:
        __tracebackhide__ = True
        call, session = self.call, self.call.session
        if not self._pending:
            if session.is_watched and (decision := await call.gate(self._io, "before")).action == "inject":
                return await self.substitute(decision.value)
            self._fault = take_fault(call) if session.faults else None
        fault = self._fault
        if fault is None or fault.after_body:
            result = await (self._serve() if call.served else self._run())
            if self._pending:
                return None
            if fault is None:
                return call.returns(result)
        with session.lock:
            session.check_alive(call.run)
            session.branches.note_decision()
            call.note_changed()
            call.sources += ("fault",)
        raise raisable(fault.raised)

    async def substitute(self, value: Any) -> Any:
        return self.call.returns(value)

    def _note_effect(self, source: str) -> None:
        __tracebackhide__ = True
        call, session = self.call, self.call.session
        with session.lock:
            session.check_alive(call.run)
            call.effects += 1
            call.sources += (source,)
            session.stats["tools_run" if source == "live" else "tools_served"] += 1
            if session.options.mode != "live":  # There, nothing checks the invariants.
                session.deeds.append(Effect(session.log.seq, call.run.id, call.id, None, _Body(call)))

    async def _run(self) -> Any:
        __tracebackhide__ = True
        call, pending, self._pending = self.call, self._pending, None
        if not pending:
            self._note_effect("live")
            call.executions += 1
        token = SCOPE.set(Scope(call.session, call.run, call, SCOPE.get()))
        try:
            result = await (pending or self._io.call(self._body))
        finally:
            SCOPE.reset(token)
        if type(result) is CoroutineType and not self._io.is_async:
            if call.served:
                result.close()
                problem = f"the served tool {printable(call.name)} returned a coroutine; define it with `async def`"
                raise call.session.latch(UsageError(problem))
            self._pending, call.streaming = result, True
        return result

    async def _serve(self) -> Any:
        __tracebackhide__ = True
        call, session = self.call, self.call.session
        self._arguments = self._arguments or with_contents(call.arguments, call._arguments, session.scrubber)
        with session.lock:
            # Retrying a call that succeeded must not repeat its side effect, nor take another call's result.
            if self._served is None or self._served.raised:
                self._served = session.deck.play_tool(call.name, self._arguments)
            if self._served is None and session.options.mode == "replay":
                raise session.latch(session.misses.tool(call.name, self._arguments, session.branches.changed_the_run))
        if self._served is None:
            return await (self._record() if session.options.recording else self._run())
        self._note_effect("recorded")
        try:
            outcome = values.restore(values.scrub(self._served.outcome, session.scrubber))
            if self._served.raised and not isinstance(outcome, Exception):
                raise values.Unstorable("what it raised is not an exception")
        except Exception as cause:
            path = session.deck.own.path if session.deck.own.found else session.deck.base.path
            message = f"cannot restore the result of {printable(call.name)} from {path}: {printable(str(cause))}"
            raise session.latch(CassetteError(message, path=path)) from None
        if self._served.raised:
            raise raisable(outcome)
        return outcome

    async def _record(self) -> Any:
        __tracebackhide__ = True
        optional = self.call.in_served_tool or self.call.session.may_be_in_a_served_tool()
        try:
            result = await self._run()
        except Exception as error:
            if not isinstance(error, GraphMindError):
                self._store(unboxed(error), True, optional)
            raise
        self._store(result, False, optional)
        return result

    def _store(self, outcome: Any, raised: bool, optional: bool) -> None:
        __tracebackhide__ = True
        call, session = self.call, self.call.session
        try:
            self._served = ToolResult(call.name, self._arguments, values.store(outcome), raised, optional=optional)
        except values.Unstorable as cause:
            message = (
                f"cannot record what the tool {printable(call.name)} {'raised' if raised else 'returned'}: {cause}.\n"
                "A served tool may return JSON values, dates, decimals, enums, and dataclasses or pydantic models "
                "defined at the top of a module. Otherwise let its body run, with replay=False."
            )
            raise session.latch(CassetteError(message, path=session.options.cassette)) from None
        with session.lock:
            session.deck.add_live_tool(self._served)

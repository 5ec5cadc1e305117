"""The engine's entry for a tool call: its body runs, or the cassette stands in for it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import cast

from msgspec import Struct

from ..._base.diff import printable
from ..._base.io import ASYNC, IO, raisable, unboxed
from ..._base.json_values import Json, as_object
from ..._base.jsonable import error_text, holds_sealed, jsonable
from ..._base.objects import copy_of
from ..._cassettes import values
from ..._cassettes.arguments import recorded_as
from ..._cassettes.recording import ToolResult
from ..._cassettes.scrub import UNSEEN
from ...errors import CassetteError, GraphMindError, UsageError
from ..checks.unseen_tools import misnamed_before
from ..gates.scripts import PlannedFault
from ..session import Session
from ..state.calls import ToolCall
from ..state.origin import ORIGIN, Origin
from ..state.scope import SCOPE, Scope

MCP = "mcp"


def _any_arguments(**arguments: object) -> None:
    """A framework has checked them, and filled in the defaults."""


class Invocation(Struct):
    name: str
    arguments: dict[str, object]
    body: Callable[[], object]
    # The function whose defaults complete the arguments.
    function: Callable[..., object] = _any_arguments
    # None leaves it to the option and to the recording.
    served: bool | None = None
    seam: str | None = None
    use_id: str | None = None


def call_tool(session: Session, invocation: Invocation, io: IO) -> Awaitable[object]:
    __tracebackhide__ = True
    name, body, function, served = invocation.name, invocation.body, invocation.function, invocation.served
    failures = session.failures
    if failures.closed or failures.forks.in_child:
        if failures.passes_through or session.is_in_a_served_tools_child:
            return io.call(body)
        failures.check_open()
    try:
        served = name in session.playback.state.served_tools if served is None else served
        run, outer = session.runs.scope()
        # To be one node must not cost a tool its being served.
        if isinstance(outer, ToolCall) and _is_passing_on(outer, invocation) and (outer.served or not served):
            return io.call(body)
        call = session.runs.start_tool(run, outer, name, invocation.arguments, function, served, invocation.use_id)
        call.seam, call.is_direct = invocation.seam, getattr(body, "func", None) is function
    except Exception as fault:
        if not failures.forgives(fault):
            raise
        return io.call(body)
    return ToolWork(session, call, io, body).run()


def _is_passing_on(outer: ToolCall, inner: Invocation) -> bool:
    """Whether this is the call that is already running, on its way through a second adapter or a wrapper."""
    if outer.status or not (outer.seam or inner.seam):
        return False
    if outer.seam == inner.seam:  # A subclass calls `super()`. With other arguments, the tool calls itself.
        return outer.given == inner.arguments and (outer.name == inner.name or inner.use_id == outer.instance_id)
    # Frameworks rename MCP's tools, mostly with a prefix.
    is_renamed = inner.seam == MCP and (outer.name.endswith(inner.name) or {} != inner.arguments == outer.given)
    return outer.name == inner.name or is_renamed


class ToolWork:
    _served: ToolResult | None = None
    # What a served result is filed under.
    _key: Json = None
    _fault: PlannedFault | None = None
    # What a plain function returned, if it turned out to be an async tool, as a lambda around one does.
    _pending: Awaitable[object] | None = None

    def __init__(self, session: Session, call: ToolCall, io: IO, body: Callable[[], object]) -> None:
        self._session, self.call, self._io, self._body = session, call, io, body
        session.scrubber.soon(session.scrubber.learn_from, call.arguments, call.use is not None)
        for order in session.gates.orders:
            session.playback.branches.reordered |= order.enrol(call)

    async def run(self) -> object:
        __tracebackhide__ = True
        gates = self._session.gates
        try:
            result = await gates.run(self, self._io)
        finally:
            for order in () if self._pending else gates.orders:
                order.note_return(self.call, self._io)
        if self._pending:
            self._io, self.call.streaming = ASYNC, False
            return self.run()
        return result

    async def attempt(self) -> object:
        __tracebackhide__ = True
        call, session, gates = self.call, self._session, self._session.gates
        if not self._pending:
            if gates.are_watched and (inject := await gates.before(call, self._io)):
                return await self.substitute(inject.value)
            self._fault = gates.take_fault(call) if gates.faults else None
        fault = self._fault
        if fault is None or fault.after_body:
            result = await (self._serve() if call.served else self._run())
            if self._pending:
                return None
            if fault is None:
                return self._take(result)
        session.journal.note_effect(call, "fault")
        session.playback.note_fault(call)
        assert isinstance(fault.raised, BaseException)
        session.playback.note_scripted(error_text(fault.raised))
        raise raisable(fault.raised)

    async def substitute(self, value: object) -> object:
        self._take(value)
        self._session.playback.note_scripted(self.call.shown_output)
        return value

    def _take(self, value: object) -> object:
        call, scrubber = self.call, self._session.scrubber
        call.output, call.shown_output = value, jsonable(value, call.is_sealed)
        call.output_copy = copy_of(value, {}) if call.is_sealed and type(value) is not str else None
        if value is not None:
            scrubber.soon(scrubber.learn_from_outcome, call.shown_output)
        return value

    async def _run(self) -> object:
        __tracebackhide__ = True
        call, session, pending, self._pending = self.call, self._session, self._pending, None
        if not pending:
            if session.options.replay_tools:
                self._check_its_name()
            session.journal.note_effect(call, "live")
        token = SCOPE.set(Scope(session, call.run, call, SCOPE.get()))
        inside = (
            ORIGIN.set(Origin(session, ORIGIN.get(), served=call)) if call.served and session.policy.saves else None
        )
        try:
            result = await (pending or self._io.call(self._body))
        except Exception as error:
            session.scrubber.learn_from_outcome(error_text(error))
            raise
        finally:
            if inside:
                ORIGIN.reset(inside)
            SCOPE.reset(token)
            if call.is_sealed and holds_sealed(call.arguments):
                call.left = jsonable(call.given, sealed=True)
        if type(result) is CoroutineType and not self._io.is_async:
            if call.served:
                result.close()
                problem = f"the served tool {printable(call.name)} returned a coroutine; define it with `async def`"
                raise session.failures.latch(UsageError(problem))
            self._pending, call.streaming = result, True
        return result

    def _check_its_name(self) -> None:
        __tracebackhide__ = True
        session = self._session
        if typo := misnamed_before(self.call.name, session.options, session.journal, session.playback.state):
            raise session.failures.latch(typo)

    async def _serve(self) -> object:
        __tracebackhide__ = True
        call, session = self.call, self._session
        self._key = self._key or self._filed_under()
        if not session.playback.state.holds_call(call.name, self._key):
            self._bind()
        # Retrying a call that succeeded must not repeat its side effect, nor take another call's result.
        if self._served is None or self._served.raised:
            self._served = session.playback.find_result(call, self._key)
        if self._served is None:
            return await (self._record() if session.policy.saves else self._run())
        session.journal.note_effect(call, "recorded")
        try:
            outcome = values.restore(values.scrub(self._served.outcome, session.scrubber.for_replaying()))
            if self._served.raised and not isinstance(outcome, Exception):
                raise values.Unstorable("what it raised is not an exception")
        except Exception as cause:
            path = session.playback.state.main.path
            message = f"cannot restore the result of {printable(call.name)} from {path}: {printable(str(cause))}"
            raise session.failures.latch(CassetteError(message, path=path)) from None
        if self._served.raised:
            raise raisable(cast(Exception, outcome))
        return outcome

    def _bind(self) -> None:
        """A call that does not fit the function fails as it would live, where no body would have begun."""
        __tracebackhide__ = True
        if self.call.is_direct and isinstance(self._body, functools.partial):
            try:
                with contextlib.suppress(ValueError):  # It has no signature.
                    inspect.signature(self.call.function).bind(*self._body.args, **self._body.keywords)
            except TypeError as error:
                raise TypeError(f"{self.call.name}() {error}") from None

    @property
    def _unserving(self) -> str:
        return "by leaving it out of replay_tools=" if self.call.seam else "with replay=False"

    def _filed_under(self) -> Json:
        __tracebackhide__ = True
        call, session, state = self.call, self._session, self._session.playback.state
        key = recorded_as(call.name, call.arguments, call.given, state)
        for name, value in as_object(key).items() if holds_sealed(call.arguments) else ():
            if UNSEEN in str(value) and not session.failures.fails_open:
                message = (
                    f"the served tool {printable(call.name)} would take any {printable(name)}= for the recorded one, "
                    "since not all that it holds can be read.\n"
                    "Pass a list or bytes in place of an iterator or a stream, or give the object that holds one "
                    f"a __repr__ of what matters. Otherwise let the body run, {self._unserving}."
                )
                raise session.failures.latch(UsageError(message))
        return key

    async def _record(self) -> object:
        __tracebackhide__ = True
        self._session.playback.check_writable()
        optional = self._session.runs.in_served_tool() or self._session.runs.may_be_in_a_served_tool()
        try:
            result = await self._run()
        except Exception as error:
            if not isinstance(error, GraphMindError):
                self._store(unboxed(error), True, optional)
            raise
        self._store(result, False, optional)
        return result

    def _store(self, outcome: object, raised: bool, optional: bool) -> None:
        __tracebackhide__ = True
        call, session = self.call, self._session
        try:
            self._served = ToolResult(call.name, self._key, values.store(outcome), raised, optional=optional)
        except values.Unstorable as cause:
            message = (
                f"cannot record what the tool {printable(call.name)} {'raised' if raised else 'returned'}: {cause}.\n"
                "A served tool may return JSON values, dates, decimals, enums, and dataclasses or pydantic models "
                f"defined at the top of a module. Otherwise let its body run, {self._unserving}."
            )
            raise session.failures.latch(CassetteError(message, path=session.options.cassette)) from None
        session.playback.keep_result(self._served)

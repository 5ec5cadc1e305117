"""The open runs of a harness, and which of them a call joins."""

from __future__ import annotations

import importlib.metadata
import itertools
import threading
from collections.abc import Callable
from functools import cache

from ..._base.json_values import Json, JsonObject, as_object
from ..._base.jsonable import jsonable
from ..._base.objects import copy_of
from ..._options import Options
from ..._wire.request import Request
from .calls import AgentCall, Call, Run, ToolCall, ToolUse, find_tool_use, use_with_id
from .failures import observer
from .journal import Journal
from .origin import ORIGIN
from .records import Status
from .scope import SCOPE, Hooks
from .steps import StepCall

_JSON = (str, int, float, bool, type(None), dict, list)
_AWAITED = 1000


@cache
def sdk_info() -> JsonObject:
    """For `run.started` and the debugger."""
    return {"name": "anthropic", "version": importlib.metadata.version("anthropic")}


class Runs:
    def __init__(self, lock: threading.RLock, harness: Hooks, options: Options, journal: Journal) -> None:
        self._lock, self._harness, self._options, self._journal = lock, harness, options, journal
        self._implicit: Run | None = None
        # The tool calls that finished runs were still asked for.
        self._left_over: list[ToolUse] = []
        self._invocation_numbers = itertools.count(1)
        self.failures = journal.failures
        self.open: list[Run] = []
        # What ends each stream that is still being read.
        self.open_streams: dict[Callable[[], None], None] = {}

    def scope(self) -> tuple[Run | None, Call | None]:
        """The run and the tool call that the context names."""
        scope = SCOPE.get()
        while scope and not (scope.harness is self._harness and scope.run):
            scope = scope.outer
        if scope is None or scope.run is None or (scope.run.finished and not scope.run.aborted.is_set()):
            return None, None
        return scope.run, scope.call

    def current(self) -> Run:
        return self.scope()[0] or self._without_context()

    def _without_context(self) -> Run:
        with self._lock:
            if len(self.open) - (self._implicit is not None) == 1:
                return next(run for run in self.open if run.name is not None)
            self._implicit = self._implicit or self._start(None, None)
            return self._implicit

    def start_afresh(self) -> None:
        """The next turn of a conversation is no part of the implicit run that was aborted."""
        if self._implicit and self._implicit.aborted.is_set():
            self.finish(self._implicit)
            self._implicit = None

    def _start(self, name: str | None, outer: Run | None) -> Run:
        self.open.append(run := Run(name, outer, self._journal.usage))
        label: JsonObject = {"implicit": True} if name is None else {"name": name}
        meta = as_object(jsonable(self._options.debugger.meta)) | label
        self._journal.log.emit(
            run.id, "run.started", {"app": self._options.debugger.app, "sdk": sdk_info(), "meta": meta}
        )
        return run

    def start(self, name: str) -> AgentCall:
        __tracebackhide__ = True
        outer, within = self.scope()
        with self._lock:
            self.failures.check_alive(outer)
            run = self._start(name, outer)
            run.agent = agent = AgentCall(run, name, run.id, within)
            self._journal.start(agent)
        return agent

    @observer
    def finish(self, run: Run, error: BaseException | None = None) -> None:
        journal, agent = self._journal, run.agent
        status: Status = "aborted" if run.aborted.is_set() else "ok"
        with self._lock:
            if run.finished:
                return
            journal.end_server_tools(run)
            payload: JsonObject = {"status": status}
            if agent:
                if error is not None and status == "ok":
                    journal.end_with(agent, error)
                else:
                    agent.error = error or (None if status == "ok" else run.abort_error())
                    journal.finish(agent, status)
                payload = {"status": agent.status, **({"error": journal.describe(agent.error)} if agent.error else {})}
            run.finished = True
            self.open.remove(run)
            if status == "ok":
                self._left_over = [*self._left_over, *run.awaited][-_AWAITED:]
            journal.log.emit(run.id, "run.finished", payload)

    def start_step(self, request: Request) -> StepCall:
        __tracebackhide__ = True
        run, within = self.scope()
        with self._lock:
            run = run or self._without_context()
            self.failures.check_alive(run)
            invocation = run.conversations.chain(request, self._invocation_numbers)
            run.history_length = len(request.messages or ())
            if run.awaited:
                run.awaited = [use for use in run.awaited[-_AWAITED:] if use.invocation is not invocation]
            step = StepCall(run, within, request, invocation)
            if invocation.steps == 1:
                tools = self._journal.tools
                self._journal.log.emit(run.id, "graph.hint", step.hint, {**tools.members}, {*tools.gated})
            self._journal.start(step)
        return step

    def start_tool(
        self,
        run: Run | None,
        within: Call | None,
        name: str,
        given: dict[str, object],
        function: Callable[..., object],
        served: bool,
        use_id: str | None = None,
    ) -> ToolCall:
        __tracebackhide__ = True
        # Only a test is worth the cost of looking into objects.
        is_tested = not self._journal.failures.fails_open or self._options.owner.test_id is not None
        arguments = jsonable(given, sealed=is_tested)
        copies = {name: copy_of(value, {}) for name, value in given.items() if is_tested and type(value) not in _JSON}
        with self._lock:
            run, use = self._take_tool_use(run, name, arguments, use_id)
            instance_id = use.request.id if use else f"call_{self._journal.call_numbers['tool'] + 1}"
            call = ToolCall(run, name, instance_id, within)
            call.use, call.given, call.arguments, call.function, call.served = use, given, arguments, function, served
            call.copies, call.is_sealed = copies, is_tested
            self._journal.start(call)
        return call

    def name_asked_for(self, use_id: str | None) -> str | None:
        """The model may know a tool by another name than its own, such as one with a prefix."""
        with self._lock:
            use = use_with_id(itertools.chain(*[run.awaited for run in self.open], self._left_over), use_id)
        return use.request.name if use else None

    def _take_tool_use(
        self, run: Run | None, name: str, arguments: Json, use_id: str | None
    ) -> tuple[Run, ToolUse | None]:
        use = None
        for candidate in () if use_id is None else [run] if run else self.open:
            # Some servers give every call the same id.
            same = [each for each in candidate.awaited if each.request.id == use_id]
            if len(same) == 1:
                candidate.awaited.remove(same[0])
                return candidate, same[0]
        # A framework runs a call again after an interrupt, or to retry it.
        if use_id is not None and not any(use_with_id(each.awaited, use_id) for each in self.open):
            for call in reversed(self._journal.calls):
                if isinstance(call, ToolCall) and call.use and (call.instance_id, call.name) == (use_id, name):
                    return run or self._without_context(), call.use
        for exact in () if run and not run.awaited else (True, False):
            for candidate in [run] if run else self.open:
                if candidate.awaited and (use := find_tool_use(candidate.awaited, name, arguments, exact)):
                    candidate.awaited.remove(use)
                    return candidate, use
        # A person may approve in one run what the model asked for in an earlier one.
        if self._left_over and (use := find_tool_use(self._left_over, name, arguments, exact=True)):
            self._left_over.remove(use)
        return run or self._without_context(), use

    def in_served_tool(self) -> bool:
        """Replay never runs the body of a served tool, so nothing that the body does is recorded."""
        origin, (_, call) = ORIGIN.get(), self.scope()
        if call and (call.served or call.in_served_tool):
            return True
        return bool(origin and origin.harness is self._harness and origin.served and not origin.served.status)

    def may_be_in_a_served_tool(self) -> bool:
        """In doubt: the body has returned and left this work behind, or nothing says whose work it is."""
        if (origin := ORIGIN.get()) or self.scope()[0] or threading.current_thread() is threading.main_thread():
            return bool(origin and origin.served)
        calls = [call for call in list(self._journal.calls) if call.kind == "tool" and call.executions]
        running = [call for call in calls if not (call.status or call.held_at)]
        return bool(running) and all(call.served or call.in_served_tool for call in running)

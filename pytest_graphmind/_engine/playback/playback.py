"""Decides what answers a request or a served tool: the own cassette, `base`, a script, or the network."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

from msgspec import Struct

from ..._base.diff import clip, printable
from ..._base.json_values import Json, JsonObject, as_object, private_copy
from ..._cassettes import files
from ..._cassettes.branches import Branches
from ..._cassettes.match import Key
from ..._cassettes.misses import Misses
from ..._cassettes.recording import Exchange, ToolResult
from ..._cassettes.replay_state import ReplayState
from ..._options import Options
from ..._wire.dialects import DEFAULT, as_reply, dialect_of
from ..._wire.meaning import Reply, ToolRequest
from ..._wire.request import Request
from ..._wire.response import Response
from ...errors import BudgetError, CassetteError, ReplayError, RequestRefused
from ...rules._check import Api
from ...rules._guard import Guard
from ..state.calls import Call, ToolCall
from ..state.journal import Journal
from ..state.meter import BUDGETS
from ..state.policy import Policy
from ..state.steps import StepCall
from .spares import Spares
from .stand_in import Answer, StandIn, as_answer


class Attempt(Struct):
    """A request, with what the rules and the messages need to know about it."""

    request: Request
    number: int
    headers: Mapping[str, str]


@dataclass(eq=False)
class _Scripted:
    answer: Answer
    anywhere: bool
    used: bool = False


def _api_of(request: Request) -> Api:
    return cast(Api, "messages" if dialect_of(request) is DEFAULT else request.route.dialect)


class Playback:
    def __init__(self, lock: threading.RLock, options: Options, policy: Policy, state: ReplayState, journal: Journal):
        self._lock, self._options, self._policy = lock, options, policy
        self._journal, self._failures = journal, journal.failures
        self.state = state
        self.branches = Branches(state)
        self.misses = Misses(state, options.record_command, journal.tool_names)
        self.stand_in: StandIn | None = None
        # The pytest plugin gives its own harnesses others.
        self.spares, self.meter = Spares(state, journal.failures), next(reversed(BUDGETS), None)
        # What kept a live request from its answer while recording.
        self.outages: list[tuple[Request, str]] = []
        self._guard = None if options.rules == "off" else Guard(options.rules, options.skip_rules)
        self._scripted: list[_Scripted] = []
        self._drawn: dict[Key, Reply] = {}
        self._reply_numbers = itertools.count(1)
        # Evidence is only worked out when a request has to be checked, which a clean replay never needs.
        self._unexamined: deque[tuple[Request, JsonObject]] = deque()

    # Scripted replies

    def queue(self, answers: Iterable[object], anywhere: bool) -> None:
        self._scripted += [_Scripted(as_answer(answer), anywhere) for answer in answers]

    def stand_by(self, answer: object) -> None:
        self.stand_in = StandIn(as_answer(answer), self.state, self.branches, self._journal)

    def unused(self) -> Iterator[str]:
        for entry in self._scripted:
            if not entry.used:
                shown = getattr(entry.answer, "__name__", None) or clip(printable(repr(entry.answer)), 80)
                yield f"answer({shown}) never answered a request"

    def render(self, reply: Reply, request: Request, step: StepCall | None) -> Response:
        dialect = dialect_of(request)
        body = dialect.render(reply, request.model, next(self._reply_numbers))
        if self.stand_in:
            body = as_object(self.state.volatile.planted(body))
        self.note_scripted(body)
        if step:
            self.note_changed(step, dialect.reply(body).id)
        if request.streamed:
            frames = [*dialect.events_of(body, request)]
            return Response(200, {"content-type": request.framing.content_type}, events=frames)
        return Response(200, {"content-type": "application/json"}, json=body)

    # Requests

    def _key(self, request: Request) -> Key | None:
        """None when nothing is ever matched or saved, so that a plain live harness remembers nothing."""
        if self._policy.only_watches and not (self.state.has_recording or self._scripted or self.stand_in):
            return None
        return self.state.key(request)

    def find(self, attempt: Attempt, consume: bool = True) -> Response | Reply | None:
        """What answers this request. None means the network; where that is closed, this raises."""
        __tracebackhide__ = True
        request = attempt.request
        with self._lock:
            key = self._key(request)
            if key and self.spares.come_before(key) and (response := self._spare(request, consume)):
                return response
            if key and (exchange := self.state.play(key, consume)):
                if request.is_step and (not request.api_version or request.api_version != exchange.request.api_version):
                    self._check_rules_again(attempt, exchange)
                if self._policy.saves:
                    self.state.note_headers(exchange, request)
                response = self.state.delivered(exchange, request)
                if consume and self._policy.saves:
                    self.spares.note_played(exchange, replace(exchange, request=request, response=response))
                return response
            self._check_rules(attempt)
            if key in self._drawn:
                return self._drawn.pop(key) if consume else self._drawn[key]
            entry = (self._scripted_for(request, key) or self._standing_in(request)) if key else None
            if entry is None or key is None:
                if not self._policy.may_go_live:
                    raise self._failures.latch_miss(lambda: self._miss(attempt))
                if response := self._spare(request, consume):
                    return response
                if self.state.volatile.is_held_with_old_values(request) or self.spares.hold_old_values(request):
                    raise self._failures.latch_miss(lambda: self.misses.held_with_old_values(attempt.number))
                return None
            entry.used = True
            self.state.add_unanswered(key, request)
        try:
            answer = entry.answer
            reply = as_reply(answer(as_object(private_copy(request.portable_body))) if callable(answer) else answer)
        except Exception as error:
            raise self._failures.latch(error) from error.__cause__
        if not consume:
            self._drawn[key] = reply
        return reply

    def _spare(self, request: Request, consume: bool) -> Response | None:
        exchange = self.spares.reply(request) if self._policy.saves else None
        if exchange and not consume:
            self.state.set_aside(exchange)
        return exchange.response if exchange else None

    def note_scripted(self, value: Json) -> None:
        with self._lock:
            self.state.volatile.note_scripted(value)

    def check_drift(self, attempt: Attempt) -> None:
        """For a request that an inject, a fault or an abort keeps from its reply: it must not hide drift."""
        __tracebackhide__ = True
        request = attempt.request
        with self._lock:
            key = self._key(request)
            if key is None or not self.state.knows(key):
                self._check_rules(attempt)
                lifted = any(entry.anywhere for entry in self._scripted) and self.branches.changed_the_run
                lifted = lifted or bool(self.stand_in and self.stand_in.covers(request))
                if key and not (self._policy.may_go_live or lifted or self._on_course(request, key)):
                    raise self._failures.latch_miss(lambda: self._miss(attempt))
            if key:
                self.state.add_unanswered(key, request)

    def observe(self, request: Request, body: JsonObject) -> None:
        """Some rules go by what the model said earlier."""
        if self._guard:
            self._unexamined.append((request, body))

    def check_writable(self) -> None:
        """Before anything is paid for that could not be kept."""
        __tracebackhide__ = True
        if self._policy.saves and self._options.cassette and not self.state.went_live:
            try:
                files.check_writable(self._options.cassette)
            except CassetteError as error:
                raise self._failures.latch(error) from None

    def keep(self, exchange: Exchange, for_the_file: bool, set_aside: bool) -> None:
        with self._lock:
            if for_the_file and self._policy.saves:
                self.state.add_live(exchange)
                self.spares.note_live()
            if set_aside:
                self.state.set_aside(exchange)

    def note_complete(self, exchange: Exchange, for_the_file: bool) -> None:
        """All of a live response that will ever come has come."""
        if for_the_file and self._policy.saves:
            with self._lock:
                self.spares.note_paid(exchange)
        if self.meter and not exchange.request.is_plain:
            self.meter.charge(exchange.request, exchange.response)

    def check_budget(self, request: Request) -> None:
        __tracebackhide__ = True
        try:
            if self.meter and not request.is_plain:
                self.meter.admit(request)
        except BudgetError as error:
            raise self._failures.latch(error) from None

    def _check_rules_again(self, attempt: Attempt, exchange: Exchange) -> None:
        """That one version of the API took a request does not show that another would."""
        __tracebackhide__ = True
        try:
            if exchange.response.status < 300 and _api_of(attempt.request) == "messages":
                # A replay may lack the address that was set while recording.
                self._check_rules(attempt, exchange.request.host)
        except (RequestRefused, Warning) as error:
            version = exchange.request.api_version
            under = (
                f"API version {printable(version)}" if version else "an API version that the recording does not name"
            )
            error.add_note(f"It was answered under {under}. Mend the request, or record it afresh:")
            error.add_note(self.misses.command("rerecord"))
            raise

    def _check_rules(self, attempt: Attempt, host: str | None = None) -> None:
        __tracebackhide__ = True
        if self._guard is None or not attempt.request.is_step:
            return
        while self._unexamined:
            request, body = self._unexamined.popleft()
            self._guard.observe(request.portable_body, body, _api_of(request))
        try:
            request = attempt.request
            versions = dialect_of(request).versions(attempt.headers)
            self._guard.check(request.portable_body, *versions, _api_of(request), host or request.host)
        except (RequestRefused, Warning) as error:
            raise self._failures.latch(error) from None

    def _scripted_for(self, request: Request, key: Key) -> _Scripted | None:
        if not request.is_step or not self._scripted or self._named_file_is_missing():
            return None
        # A function answers any number of requests, but lets what was queued after it go first once it has.
        waiting = [entry for entry in self._scripted if not entry.used]
        functions = [entry for entry in reversed(self._scripted) if entry.used and callable(entry.answer)]
        on_course = self._on_course(request, key)
        return next((entry for entry in waiting + functions if on_course or entry.anywhere), None)

    def _standing_in(self, request: Request) -> _Scripted | None:
        answer = self.stand_in.answer_to(request) if self.stand_in and request.is_step else None
        return None if answer is None else _Scripted(answer, anywhere=True)

    def _named_file_is_missing(self) -> bool:
        options = self._options
        if self._policy.may_go_live:
            return False
        if options.base:
            return not self.state.has_recording
        return bool(options.cassette) and not options.owner.cassette_is_default and not self.state.own.found

    def _on_course(self, request: Request, key: Key) -> bool:
        if not self.state.has_recording:
            return not self._named_file_is_missing()
        return self.state.knows(key) or self.branches.explains(request)

    def _miss(self, attempt: Attempt) -> ReplayError:
        request, number = attempt.request, attempt.number
        if orphan := self.spares.orphan_holding(request):
            return self.misses.renamed(self.misses.name(request, number), orphan, number)
        if not self.state.has_recording:
            what = self.misses.name(request, number)
            return self.misses.no_cassette(what, number, request.is_plain)
        is_branch = self.branches.explains(request)
        miss = self.misses.request(request, number, is_branch, self.branches.changed_the_run)
        if request.is_step and any(not entry.used or callable(entry.answer) for entry in self._scripted):
            miss.args = (
                f"{miss}\nThe queued answer was not used, because no fault or decision of this test explains the "
                "difference.\nIf the test itself causes it, pass answer(..., anywhere=True).",
            )
        return miss

    def check_wrapped(self, step: StepCall, request: ToolRequest) -> None:
        """Before the agent learns of a call: a served tool that nobody has wrapped would really run."""
        __tracebackhide__ = True
        state, name = self.state, request.name
        if name in self._journal.tools.gated:
            return
        state.wrapped_late.add(name)
        is_named = self._options.serves(name) and name not in self._journal.tools.steering
        is_served = (is_named or name in state.served_tools) and name not in state.main.recording.wrapped_late
        if is_served and not (self._policy.may_go_live or self._options.allow_unplayed):
            raise self._failures.latch_miss(lambda: self.misses.unwrapped(name, step.number))

    # Served tools

    def find_result(self, call: ToolCall, arguments: Json) -> ToolResult | None:
        """None lets the body run; where it may not, this raises."""
        __tracebackhide__ = True
        name = call.name
        with self._lock:
            saves, spares = self._policy.saves, self.spares
            if saves and self.state.went_live:
                return spares.result(name, arguments)  # The live model is never told a stale result.
            if spares.come_first and (result := spares.result(name, arguments)):
                return result
            changed = self.branches.changed_the_run
            disturbed = changed or bool(self._journal.stats["scripted"] or self._journal.stats["fault"])
            result = self.state.play_tool(name, arguments, may_repeat=disturbed)
            if result is None and disturbed and self.stand_in and not self._policy.may_go_live:
                result = self.stand_in.result_for(call)
            if result is None and not self._policy.may_go_live:
                raise self._failures.latch_miss(lambda: self._tool_miss(name, arguments, changed))
            if saves and result:
                spares.note_played(result, replace(result, arguments=arguments))
            return result or (spares.result(name, arguments) if saves else None)

    def _tool_miss(self, name: str, arguments: Json, is_branch: bool) -> ReplayError:
        if orphan := self.spares.orphan_holding((name, arguments)):
            return self.misses.renamed(f"the tool {printable(name)}", orphan)
        return self.misses.tool(name, arguments, is_branch)

    def keep_result(self, result: ToolResult) -> None:
        with self._lock:
            self.state.add_live_tool(result)
            self.spares.note_live()
            self.spares.note_paid(result)

    # Where the test has changed the run

    def note_changed(self, call: Call | None, reply_id: str | None = None) -> None:
        """A decision, a fault or a script has touched this call, and so every tool call that it is part of."""
        with self._lock:
            self.state.note_changed()
            while call:
                if isinstance(call, StepCall) and self.state.has_recording:
                    self.branches.note_step(call.request, call.invocation.root, reply_id)
                elif isinstance(call, ToolCall) and call.use:
                    self.branches.note_tool(call.use.request.id, call.use.reply_id)
                elif isinstance(call, ToolCall) and not (call.within and call.within.run is call.run):
                    self.branches.note_unrequested_tool(call.run.history_length)
                call = call.within

    def note_fault(self, call: Call) -> None:
        with self._lock:
            self.note_changed(call)
            if not isinstance(call, StepCall):
                self.branches.note_decision()
            elif key := self._key(call.request):
                self.branches.note_fault(key)

    def note_answered(self, request: Request) -> None:
        with self._lock:
            if key := self._key(request):
                self.branches.note_answered(key)

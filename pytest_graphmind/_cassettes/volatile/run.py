"""Finds the recorded call that one of this run stands for, and gives its answer this run's values."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, chain

from ..._base.json_values import Json, as_object
from ..._wire.dialects import dialect_of, reply_in
from ..._wire.meaning import ModelReply
from ..._wire.request import Request
from ..._wire.response import Response
from ..match import Form, Matcher, ToolKey
from ..recording import Exchange, Recording, ToolResult
from ..volatile_values.finder import Change, Value
from .bindings import Bindings
from .lookalikes import Lookalikes

# It keeps a call that holds the very values of a recorded one from matching that, where the bindings forbid it.
_REFUSED = Value("", "")


class VolatileRun:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, matcher: Matcher, own: Recording, base: Recording) -> None:
        self.matcher, self._finder, self.recordings = matcher, matcher.finder, (own, base)
        self.is_on = bool(matcher.finder.kinds) and any(it.requests or it.tool_results for it in self.recordings)
        # What was played for which request or arguments, and what the test scripted, to try other kinds on.
        self.history: list[tuple[Exchange, Request] | tuple[ToolResult, Json] | tuple[None, Json]] = []
        self._as_played: dict[Exchange, Exchange] = {}
        self._as_served: dict[ToolResult, ToolResult] = {}

    @cached_property
    def bindings(self) -> Bindings:
        return Bindings(self._finder.forms)

    @cached_property
    def _recorded(self) -> set[object]:
        return {item for it in self.recordings for item in (*it.requests, *it.tool_results)}

    @cached_property
    def lookalikes(self) -> tuple[Lookalikes[Form], Lookalikes[ToolKey]]:
        matcher = self.matcher
        requests = [[*map(matcher.form, it.requests)] for it in self.recordings]
        calls = [[matcher.tool_key(item.name, item.arguments) for item in it.tool_results] for it in self.recordings]
        self.bindings.recorded.update(*(key.values for key in chain(*requests)), *(key.values for key in chain(*calls)))
        return Lookalikes(requests[0], requests[1], self.bindings), Lookalikes(calls[0], calls[1], self.bindings)

    # Finding the recorded call

    def match(self, request: Request, is_waiting: Callable[[Form], bool]) -> None:
        """From now on, the request has the form of the recorded one that it stands for, if there is one."""
        if request not in self._recorded and not self.matcher.is_settled(request):
            sent, recorded = self.matcher.form(request), self.lookalikes[0]
            refused = sent._replace(values=(*sent.values, _REFUSED)) if recorded.of(sent) else sent
            self.matcher.settle(request, recorded.bind(sent, is_waiting) or refused)

    def match_tool(self, sent: ToolKey, is_waiting: Callable[[ToolKey], bool]) -> ToolKey | None:
        return self.lookalikes[1].bind(sent, is_waiting) if self.is_on else sent

    def takes_for(self, request: Request, recorded: Request) -> bool:
        """For a request that is alike but for its secrets."""
        return not self.is_on or (
            (form := self.matcher.form(recorded)) in self.lookalikes[0].of(form)
            and self.bindings.bind(form.values, self.matcher.form_as_sent(request).values)
        )

    def agreeing(self, recorded: Request, request: Request, length: int) -> int:
        """Of the first messages, which are equal when masked, how many may stand for the recorded ones.

        It is -1 where the other fields may not.
        """
        if not self.is_on:
            return length
        old, new = map(self.matcher.form_as_sent, (recorded, request))
        counts = [len(text.values) for text in new.messages or ()]
        ends = [*accumulate(counts[:length], initial=len(new.values) - sum(counts))]
        conflict = self.bindings.conflict(old.values[: ends[-1]], new.values[: ends[-1]])
        return bisect(ends, conflict.place) - 1 if conflict else length

    # Answering

    def reply(self, exchange: Exchange, response: Response, request: Request | None = None) -> Response:
        """`request` is the one that it is played for, as opposed to repeated."""
        if request:
            self.history.append((exchange, request))
        if not self.is_on:
            return response
        recorded = exchange.request
        delivered = self._finder.response(recorded, response, partial(self.bindings.deliver, recorded.is_step))
        if recorded.is_step and self.bindings.holds_readings and (reply := reply_in(response, dialect_of(recorded))):
            self.bindings.note_used(self._finder.values([call.input for call in reply.requests]))
        if request and (delivered != response or self.matcher.form_as_sent(request) != self.matcher.form(request)):
            sent = replace(request, api_version=recorded.api_version)
            self._as_played[exchange] = replace(exchange, request=sent, response=delivered)
        elif request:
            self._as_played[exchange] = exchange
        return delivered

    def result(self, result: ToolResult, arguments: Json) -> ToolResult:
        self.history.append((result, arguments))
        if not self.is_on:
            return result
        served = self._changed(result, partial(self.bindings.deliver, False))
        self._as_served.setdefault(result, served)
        return served

    def _changed(self, result: ToolResult, change: Change) -> ToolResult:
        arguments, outcome = (self._finder.changed(value, change) for value in (result.arguments, result.outcome))
        return replace(result, arguments=arguments, outcome=outcome)

    # Exploring, where replies are made from the recorded ones and pass from one run to the next

    def renewed(self, request: Request, reply: ModelReply) -> ModelReply:
        """A recorded reply with the values that this run has by now."""
        return self._rewritten(request, reply, self.bindings.current)

    def as_recorded(self, request: Request, reply: ModelReply) -> ModelReply:
        return self._rewritten(request, reply, lambda value: self.bindings.recorded_for(value).text)

    def _rewritten(self, request: Request, reply: ModelReply, change: Change) -> ModelReply:
        dialect = dialect_of(request)
        return (
            dialect.reply(as_object(self._finder.changed(reply.raw, change, dialect.VOCABULARY)))
            if self.is_on
            else reply
        )

    def planted(self, value: Json) -> Json:
        """It may hold recorded values, or this run's."""
        return self._finder.changed(value, self.bindings.current_unless_sent) if self.is_on else value

    def note_scripted(self, value: Json) -> None:
        if any(it.exchanges or it.tool_results for it in self.recordings):
            self.history.append((None, value))
            self.bindings.scripted.update(self._finder.values(value))

    # Going live, and saving

    def is_held_with_old_values(self, request: Request) -> bool:
        """Whether this goes on from a replayed reply, whose history the server holds with the recorded values."""
        if not (self.is_on and request.is_step and (continued := dialect_of(request).continued_reply(request))):
            return False
        steps = [old for old in self._as_played if old.request.is_step]
        is_changed = any(self._as_played[old] is not old for old in steps)
        return is_changed and any((reply := old.reply) and reply.id == continued for old in steps)

    def in_this_runs_values(self, exchange: Exchange) -> Exchange:
        """A file must have one value for one thing, in what was replayed as in what was new."""
        if not self.is_on or exchange.request not in self._recorded:
            return exchange
        current, request = self.bindings.current, exchange.request
        return self._as_played.get(exchange) or replace(
            exchange,
            request=self._finder.request(request, current),
            response=self._finder.response(request, exchange.response, current),
        )

    def result_in_this_runs_values(self, result: ToolResult) -> ToolResult:
        if not self.is_on or result not in self._recorded:
            return result
        return self._as_served.get(result) or self._changed(result, self.bindings.current)

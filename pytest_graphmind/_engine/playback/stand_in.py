"""The model that takes over where a planted fault has led the conversation off its recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from ..._base.json_values import Json, JsonObject
from ..._cassettes.branches import Branches
from ..._cassettes.match import Key
from ..._cassettes.recording import Exchange, ToolResult
from ..._cassettes.replay_state import ReplayState
from ..._wire.dialects import DEFAULT, as_reply, dialect_of
from ..._wire.meaning import ModelReply, Reply
from ..._wire.request import Part, Request
from ..state.calls import ToolCall
from ..state.journal import Journal

Answer = Reply | Callable[[JsonObject], object]


def as_answer(value: object) -> Answer:
    return value if callable(value) else as_reply(value)


class StandIn:
    """Answers only after the test has disturbed the run, so it hides no drift in a run that is undisturbed."""

    # Whether it has more to say than its one answer, and plays served tools too.
    improvises = False

    def __init__(self, answer: Answer, state: ReplayState, branches: Branches, journal: Journal) -> None:
        self._answer, self._state, self._branches, self._stats = answer, state, branches, journal.stats
        self._sorted: dict[Part, Part] = {}
        self._repeated: set[Exchange] = set()
        self._asked_again: Counter[Key] = Counter()

    def answer_to(self, request: Request) -> Answer | None:
        """The caller holds the lock."""
        if recorded := self._equal_but_for_order(request):
            self._repeated.add(recorded)
            return self._repeat(recorded)
        if not self.disturbed:
            return None
        if recorded := self._played_before(request):
            return self._repeat(recorded)
        return self._past_the_recording(request)

    def result_for(self, call: ToolCall) -> ToolResult | None:
        """For a served call whose arguments were never recorded."""
        return None

    def _past_the_recording(self, request: Request) -> Answer:
        # The API would not give such a request plain text, so an agent is right not to expect any.
        if (forced := _format(request)) and isinstance(self._answer, Reply) and _is_plain_text(self._answer):
            formatted = (each for each in reversed(self._as_recorded) if _format(each.request) == forced)
            return next((self._repeat(each, keep_ids=False) for each in formatted), self._answer)
        return self._answer

    def covers(self, request: Request) -> bool:
        return self.disturbed or self._equal_but_for_order(request) is not None

    @property
    def disturbed(self) -> bool:
        branches, stats = self._branches, self._stats
        return bool(branches.changed_the_run or branches.reordered or stats["fault"]) or (
            stats["scripted"] > len(self._repeated)
        )

    @property
    def _replies(self) -> dict[Exchange, ModelReply]:
        if not (volatile := self._state.volatile).is_on:
            return self._as_recorded
        return {each: volatile.renewed(each.request, reply) for each, reply in self._as_recorded.items()}

    @cached_property
    def _as_recorded(self) -> dict[Exchange, ModelReply]:
        """The recorded steps that the model answered to their end."""
        exchanges = [*self._state.base.recording.exchanges, *self._state.own.recording.exchanges]
        return {each: reply for each in exchanges if (reply := each.reply) and reply.stop_reason}

    def _repeat(self, exchange: Exchange, keep_ids: bool = True) -> Reply:
        return dialect_of(exchange.request).repeated(self._replies[exchange].raw, keep_ids)

    def _played_before(self, request: Request) -> Exchange | None:
        """An agent that starts its conversation again is asked for the same tools again."""
        state = self._state
        key = state.matcher.key(request)
        recorded = state.own.exchanges.get(key) or state.base.exchanges.get(key, [])
        if not (replies := [each for each in recorded if each in self._as_recorded]):
            return None
        # In turn, so that an agent that asks until the reply changes comes to its end again.
        self._asked_again[key] += 1
        return replies[(self._asked_again[key] - 1) % len(replies)]

    def _equal_but_for_order(self, request: Request) -> Exchange | None:
        """An agent may list its tool results as they finish. The model would have said the same."""
        length = len(request.messages or ())
        alike = [each for each in self._as_recorded if len(each.request.messages or ()) == length]
        if not alike or self._state.knows(self._state.matcher.key(request)):
            return None
        key = self._key(request)
        return next((each for each in alike if self._key(each.request) == key), None)

    def _key(self, request: Request) -> Key:
        for part in request.messages or ():
            if part not in self._sorted:
                self._sorted[part] = Part(dialect_of(request).with_sorted_reports(part.value))
        turn, messages = dialect_of(request).turn, list[Part]()
        # In some dialects each result is a message of its own.
        ids = [
            (part, [each.id for each in turn(part.value).reports if not each.place]) for part in request.messages or ()
        ]
        for _, alike in groupby(ids, key=lambda item: bool(item[1])):
            messages += [self._sorted[part] for part, _ in sorted(alike, key=itemgetter(1))]
        return self._state.matcher.key(replace(request, messages=messages))


def _is_plain_text(scripted: Reply) -> bool:
    reply = DEFAULT.reply(DEFAULT.render(scripted, None, 0))
    return not (reply.requests or reply.text.startswith(("{", "[")))


def _format(request: Request) -> Json:
    return dialect_of(request).forced_format(request)

"""Tells a conversation that the test changed on purpose from one that drifted.

A request is a branch if it equals a recorded one in every other field, and its messages first differ
exactly where a decision, a fault or a scripted reply took effect.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import takewhile
from operator import attrgetter

from .._base.diff import shared_length
from .._base.json_values import Json, JsonObject, as_list
from .._wire.dialects import dialect_of
from .._wire.meaning import ToolReport, ToolRequest, Turn
from .._wire.request import Request
from .match import Form, Key
from .replay_state import ReplayState


class Branches:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, state: ReplayState) -> None:
        self._state = state
        self._tool_ids: set[str] = set()
        self._reply_ids: set[str] = set()
        # The conversations on the server in which a reply was scripted.
        self._held: set[str] = set()
        self._history_lengths: set[int] = set()
        self._steps: dict[Key, list[Request]] = {}
        self._faulted: set[Key] = set()
        self._decided = False
        # A finishing order has taken hold of a tool call.
        self.reordered = False

    @property
    def changed_the_run(self) -> bool:
        return self._decided or bool(self._faulted)

    def note_decision(self) -> None:
        self._decided = True

    def note_tool(self, tool_use_id: str, reply_id: str | None) -> None:
        self._tool_ids.add(tool_use_id)
        if reply_id:
            self._reply_ids.add(reply_id)

    def note_unrequested_tool(self, history_length: int) -> None:
        """The agent called this tool by itself, so its result can be in whatever message comes next."""
        self._history_lengths.add(history_length)

    def note_step(self, request: Request, root: Request, reply_id: str | None = None) -> None:
        """`root` began the server-held thread, which the SDK starts anew after a broken turn."""
        self._steps[self._state.matcher.key(request)] = [request, root]
        if reply_id:
            self._reply_ids.add(reply_id)
            self._held.update(filter(None, [dialect_of(request).held_conversation(request)]))

    def note_fault(self, key: Key) -> None:
        self._faulted.add(key)

    def note_answered(self, key: Key) -> None:
        """A later attempt got the real reply, so the fault left no trace."""
        self._steps.pop(key, None)
        self._faulted.discard(key)

    def is_faulted(self, request: Request) -> bool:
        return bool(self._faulted) and self._state.matcher.key(request) in self._faulted

    def explains(self, request: Request) -> bool:
        if request.is_plain:
            return self.changed_the_run
        matcher = self._state.matcher
        form = matcher.form(request)
        recorded = [(item, matcher.form(item)) for _, item, _ in self._state.recorded_requests()]
        alike = [item for item, other in recorded if other[:3] == form[:3] and _same_betas(form, other)]
        if not alike:
            # Past the recording, a thread names a reply that no recorded request does.
            dialect = dialect_of(request)
            settings = {field for field in form.fields if field[0] != dialect.VOCABULARY.thread}
            return dialect.continued_reply(request) in self._reply_ids and any(
                other[:2] == form[:2] and settings <= other.fields and _same_betas(form, other) for _, other in recorded
            )
        if dialect_of(request).held_conversation(request) in self._held:
            return True
        conversation = matcher.conversation(request)
        others = [matcher.conversation(item) for item in alike]
        agreeing = partial(self._state.volatile.agreeing, request=request)
        shared = [
            agreeing(item, length=shared_length(conversation, other)) for item, other in zip(alike, others, strict=True)
        ]
        if (at := max(shared)) < 0:
            return False
        past_the_end = all(len(other) == at for other, length in zip(others, shared, strict=True) if length == at)
        closest = [item for item, length in zip(alike, shared, strict=True) if length == at]
        if all(self._only_other_results_differ(request, item, at) for item in closest):
            return False
        return self._tool_changed(request, at, past_the_end) or (
            at < len(conversation)
            and (self._step_changed(conversation, at) or self._unrequested_tool_changed(request, at))
        )

    def _only_other_results_differ(self, request: Request, recorded: Request, at: int) -> bool:
        """A fault that was retried away changes nothing, so it cannot excuse the result of the tool beside it."""
        ours, theirs = (self._results(item, at) for item in (request, recorded))
        differing = {id for id in ours.keys() | theirs.keys() if ours.get(id) != theirs.get(id)}
        return bool(ours.keys() & self._tool_ids and differing) and differing.isdisjoint(self._tool_ids)

    def _results(self, request: Request, at: int) -> dict[str, JsonObject]:
        """Those in this message and, where each has a message of its own, in its neighbours."""
        dialect = dialect_of(request)
        messages = as_list(self._state.matcher.comparable(request).get(request.route.history_field))
        turns = _stretch(lambda message: dialect.turn(dialect.without_cache_marks(message)), messages, at, "reports")
        return {report.id: report.raw for turn in turns for report in turn.reports}

    def _tool_changed(self, request: Request, at: int, past_the_end: bool) -> bool:
        dialect, messages = dialect_of(request), [part.value for part in request.messages or ()]

        def turn(index: int) -> Turn:
            return dialect.turn(messages[index] if index < len(messages) else None)

        def asked_for_it(index: int) -> bool:
            return any(self._mentions(each.requests) for each in _stretch(dialect.turn, messages, index, "by_model"))

        here = turn(at)
        if self._mentions(here.reports) or (past_the_end and asked_for_it(at)):
            return True
        # Results may be dropped, or followed by a note, until the model speaks again.
        while at > 0 and not turn(at - 1).by_model and not here.by_model:
            at -= 1
        if at == 0:
            return dialect.continued_reply(request) in self._reply_ids
        return asked_for_it(at - 1)

    def _mentions(self, items: Iterable[ToolRequest | ToolReport]) -> bool:
        return any(item.id in self._tool_ids for item in items)

    def _step_changed(self, conversation: tuple[str, ...], at: int) -> bool:
        return any(
            self._state.matcher.conversation(request) == conversation[:at]
            for requests in self._steps.values()
            for request in requests
        )

    def _unrequested_tool_changed(self, request: Request, at: int) -> bool:
        turn, messages = dialect_of(request).turn, [part.value for part in request.messages or ()]
        return any(
            length == 0 or length <= at <= length + max(1, len(_stretch(turn, messages[length:], 0, "by_model")))
            for length in self._history_lengths
        )


def _stretch(read: Callable[[Json], Turn], messages: list[Json], at: int, having: str) -> list[Turn]:
    """The message at `at` and its neighbours, as far as they all have this. Some dialects cut one turn into several."""
    has = attrgetter(having)
    onwards = [*takewhile(has, map(read, messages[at:]))]
    return onwards and [*takewhile(has, map(read, reversed(messages[:at])))][::-1] + onwards


def _same_betas(one: Form, other: Form) -> bool:
    return one.betas is None or other.betas in (None, one.betas)

"""Tells a conversation that the test changed on purpose from one that drifted.

A request is a branch if it equals a recorded one in every other field, and its messages first differ
exactly where a decision, a fault or a scripted reply took effect.
"""

from __future__ import annotations

from typing import Any

from .._base.diff import shared_length
from .._wire.anthropic.events import blocks_of
from .._wire.request import Request
from .match import Key, without_cache_marks
from .replay_state import ReplayState


class Branches:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, deck: ReplayState) -> None:
        self._deck = deck
        self._tool_ids: set[str] = set()
        self._reply_ids: set[str] = set()
        self._history_lengths: set[int] = set()
        self._steps: dict[Key, list[Request]] = {}
        self._faulted: set[Key] = set()
        self._decided = False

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

    def note_step(self, key: Key, request: Request, root: Request, reply_id: str | None = None) -> None:
        """`root` began the server-held thread, which the SDK starts anew after a broken turn."""
        self._steps[key] = [request, root]
        if reply_id:
            self._reply_ids.add(reply_id)

    def note_fault(self, key: Key) -> None:
        self._faulted.add(key)

    def note_answered(self, key: Key) -> None:
        """A later attempt got the real reply, so the fault left no trace."""
        self._steps.pop(key, None)
        self._faulted.discard(key)

    def explains(self, request: Request) -> bool:
        matcher = self._deck.matcher
        key = matcher.key(request)
        recorded = [(item, matcher.key(item)) for _, item, _ in self._deck.recorded_requests()]
        alike = [item for item, other in recorded if other[:3] == key[:3]]
        if not alike:
            # Past the recording, a thread names a reply that no recorded request does.
            settings = {field for field in key.fields if field[0] != "thread"}
            return request.previous_message_id in self._reply_ids and any(
                other[:2] == key[:2] and settings <= other.fields for _, other in recorded
            )
        conversation = matcher.conversation(request)
        others = [matcher.conversation(item) for item in alike]
        shared = [shared_length(conversation, other) for other in others]
        at = max(shared)
        past_the_end = all(len(other) == at for other, length in zip(others, shared, strict=True) if length == at)
        closest = [item for item, length in zip(alike, shared, strict=True) if length == at]
        if all(self._only_other_results_differ(request, item, at) for item in closest):
            return False
        return self._tool_changed(request, at, past_the_end) or (
            at < len(conversation) and (self._step_changed(conversation, at) or self._unrequested_tool_changed(at))
        )

    def _only_other_results_differ(self, request: Request, recorded: Request, at: int) -> bool:
        """A fault that was retried away changes nothing, so it cannot excuse the result of the tool beside it."""
        ours, theirs = (self._results(item, at) for item in (request, recorded))
        differing = {id for id in ours.keys() | theirs.keys() if ours.get(id) != theirs.get(id)}
        return bool(ours.keys() & self._tool_ids and differing) and differing.isdisjoint(self._tool_ids)

    def _results(self, request: Request, at: int) -> dict[str, Any]:
        messages = self._deck.matcher.comparable(request).get("messages", [])[at : at + 1]
        blocks = [block for message in messages for block in blocks_of(without_cache_marks(message))]
        return {str(block["tool_use_id"]): block for block in blocks if "tool_use_id" in block}

    def _tool_changed(self, request: Request, at: int, past_the_end: bool) -> bool:
        messages = [part.value for part in request.messages or ()]
        here = messages[at] if at < len(messages) else None
        if self._mentions(here, "tool_use_id") or (past_the_end and self._mentions(here, "id")):
            return True
        if at == 0:
            return request.previous_message_id in self._reply_ids
        # Results may be dropped, or followed by a note, until the model speaks again.
        while at > 1 and _role(messages[at - 1]) != "assistant" and _role(here) != "assistant":
            at -= 1
        return self._mentions(messages[at - 1], "id")

    def _mentions(self, message: Any, field: str) -> bool:
        return any(str(block.get(field)) in self._tool_ids for block in blocks_of(message))

    def _step_changed(self, conversation: list[bytes], at: int) -> bool:
        return any(
            self._deck.matcher.conversation(request) == conversation[:at]
            for requests in self._steps.values()
            for request in requests
        )

    def _unrequested_tool_changed(self, at: int) -> bool:
        return any(length == 0 or length <= at <= length + 1 for length in self._history_lengths)


def _role(message: Any) -> Any:
    return message.get("role") if isinstance(message, dict) else None

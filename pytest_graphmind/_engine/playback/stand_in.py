"""The model that takes over where a planted fault has led the conversation off its recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..._cassettes.match import Key
from ..._cassettes.recording import Exchange
from ..._wire.anthropic.events import Json, blocks_of
from ..._wire.anthropic.replies import Reply, as_reply
from ..._wire.request import Part, Request
from ..checks.tool_results import objections
from ..session import Session

Answer = Reply | Callable[[Json], Any]


@dataclass(frozen=True, repr=False)
class _Repeat(Reply):
    """Keeps the recorded id, because the next request of a server-side thread names it."""

    id: str | None = None

    @classmethod
    def of(cls, exchange: Exchange) -> _Repeat:
        message = exchange.response.message or {}
        reply = as_reply(message)
        return cls(reply.blocks, reply.stop_reason, message.get("id"))

    def to_message(self, model: str | None, number: int) -> dict[str, Any]:
        message = super().to_message(model, number)
        return message | {"id": self.id or message["id"]}


class StandIn:
    """Answers only after the test has disturbed the run, so it hides no drift in a run that is undisturbed."""

    def __init__(self, session: Session, answer: Any) -> None:
        self._session = session
        self._answer: Answer = answer if callable(answer) else as_reply(answer)
        self._sorted: dict[Part, Part] = {}
        self._repeated: set[Exchange] = set()
        self._asked_again: Counter[Key] = Counter()

    def answer_to(self, request: Request) -> Answer | None:
        """The caller holds the lock."""
        if recorded := self._equal_but_for_order(request):
            self._repeated.add(recorded)
            return _Repeat.of(recorded)
        if not self.disturbed:
            return None
        if recorded := self._played_before(request):
            return _Repeat.of(recorded)
        if isinstance(self._answer, Reply) and _forbids_plain_text(request) and _is_plain_text(self._answer):
            return self._last_formatted_reply(request) or self._answer
        return self._answer

    def covers(self, request: Request) -> bool:
        return self.disturbed or self._equal_but_for_order(request) is not None

    @property
    def disturbed(self) -> bool:
        session = self._session
        return bool(
            session.branches.changed_the_run
            or session.stats["fault"]
            or session.stats["scripted"] > len(self._repeated)
            or any(order.calls for order in session.orders)
        )

    @cached_property
    def _recorded(self) -> list[Exchange]:
        deck = self._session.deck
        exchanges = [*deck.base.recording.exchanges, *deck.own.recording.exchanges]
        return [each for each in exchanges if each.request.is_step and each.response.status < 300]

    def _played_before(self, request: Request) -> Exchange | None:
        """An agent that starts its conversation again is asked for the same tools again."""
        deck = self._session.deck
        key = deck.matcher.key(request)
        recorded = deck.own.exchanges.get(key) or deck.base.exchanges.get(key, [])
        if not (replies := [each for each in recorded if each.response.status < 300 and _is_whole(each)]):
            return None
        # In turn, so that an agent that asks until the reply changes comes to its end again.
        self._asked_again[key] += 1
        return replies[(self._asked_again[key] - 1) % len(replies)]

    def _equal_but_for_order(self, request: Request) -> Exchange | None:
        """An agent may list its tool results as they finish. The model would have said the same."""
        length = len(request.messages or ())
        alike = [each for each in self._recorded if len(each.request.messages or ()) == length]
        if not alike or self._session.deck.knows(self._session.deck.matcher.key(request)):
            return None
        key = self._key(request)
        return next((each for each in alike if self._key(each.request) == key and _is_whole(each)), None)

    def _key(self, request: Request) -> Key:
        for part in request.messages or ():
            if part not in self._sorted:
                self._sorted[part] = _with_sorted_results(part)
        messages = [self._sorted[part] for part in request.messages or ()]
        return self._session.deck.matcher.key(replace(request, messages=messages))

    def _last_formatted_reply(self, request: Request) -> Reply | None:
        """The API would not give this request plain text, so an agent is right not to expect any."""
        for each in reversed(self._recorded):
            if _format(each.request) == _format(request) and _is_whole(each):
                blocks = blocks_of(each.response.message)
                kept = [block for block in blocks if block.get("type") in ("text", "tool_use")]
                return Reply(tuple({**block, "id": None} if "id" in block else block for block in kept))
        return None

    def objection(self) -> str | None:
        return next(objections(self._session), None)


def _with_sorted_results(message: Part) -> Part:
    blocks = blocks_of(message.value)
    ids = [
        str(block["tool_use_id"]) for block in blocks if block.get("type") == "tool_result" and "tool_use_id" in block
    ]
    if ids == sorted(ids):
        return message
    results = sorted(blocks[: len(ids)], key=lambda block: str(block.get("tool_use_id")))
    if any(block.get("type") != "tool_result" for block in results):
        return message
    return Part({**message.value, "content": results + blocks[len(ids) :]})


def _is_whole(exchange: Exchange) -> bool:
    return bool((exchange.response.message or {}).get("stop_reason"))


def _is_plain_text(reply: Reply) -> bool:
    return all(block["type"] == "text" and not block["text"].startswith(("{", "[")) for block in reply.blocks)


def _format(request: Request) -> tuple[Any, Any]:
    choice, config = request.get("tool_choice"), request.get("output_config")
    forced = isinstance(choice, dict) and choice.get("type") in ("any", "tool")
    schema = (config.get("format") if isinstance(config, dict) else None) or request.get("output_format")
    return (choice, request.get("tools")) if forced else None, schema


def _forbids_plain_text(request: Request) -> bool:
    return any(_format(request))

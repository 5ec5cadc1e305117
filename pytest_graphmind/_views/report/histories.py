"""Every request repeats its conversation. This finds which one that is, what is new in it, and who answers whom."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field

from ..._base.json_values import Json, whole_numbers
from ..._wire.blocks import Block, Kind, Speaker
from ..._wire.dialects import dialect_of
from ..._wire.request import Part
from .talks import Talk

# What a block says, without what changes when an agent sends it back.
_Key = tuple[Kind, Speaker, str, str]


@dataclass(eq=False)
class Conversation:
    instructions: list[str] | None = None
    settings: dict[str, Json] | None = None
    # Those of its latest step.
    history: list[_Key] = field(default_factory=list)
    said: list[_Key] = field(default_factory=list)
    was_answered: bool = False
    open_calls: list[Block] = field(default_factory=list)


@dataclass
class News:
    """What a step sends that its conversation has not seen."""

    conversation: Conversation
    # These two are empty unless they have changed.
    instructions: list[Block]
    settings: dict[str, Json]
    blocks: list[Block]
    # How many blocks of the previous request are gone, and whether it is the previous request again.
    dropped: int
    is_repeat: bool
    is_first: bool


class Histories:
    """Takes the steps in the order in which they began."""

    def __init__(self) -> None:
        self.results: dict[Block, Block] = {}
        self._conversations: list[Conversation] = []
        self._by_reply: dict[str, Conversation] = {}
        self._messages: dict[Part, list[tuple[Block, _Key]]] = {}

    def add(self, talk: Talk) -> News:
        request, dialect = talk.request, dialect_of(talk.request)
        for part in request.messages or ():
            if part not in self._messages:
                self._messages[part] = [(block, _key(block)) for block in dialect.message_blocks(part.value)]
        sent = [pair for part in request.messages or () for pair in self._messages[part]]
        opening = next((at for at, (block, _) in enumerate(sent) if block.speaker is not Speaker.SYSTEM), len(sent))
        instructions = dialect.instruction_blocks(request) + [block for block, _ in sent[:opening]]
        sent = sent[opening:]
        history = [key for _, key in sent]
        held = self._by_reply.get(dialect.continued_reply(request) or "")
        conversation = held or self._continued(history) or Conversation()
        blocks, dropped = _unseen(sent, conversation, is_held=bool(held))
        # An agent may mend a call's arguments before it sends the call back.
        asked = {(call.id, call.name) for call in conversation.open_calls if call.id}
        blocks = [block for block in blocks if not (block.kind is Kind.CALL and (block.id, block.name) in asked)]
        settings = {name: part.value for name, part in request.fields.items()}
        settings = {name: value for name, value in settings.items() if name != dialect.VOCABULARY.instructions}
        texts = [block.text for block in instructions]
        news = News(
            conversation,
            instructions if texts != conversation.instructions else [],
            {name: value for name, value in settings.items() if (conversation.settings or {}).get(name) != value},
            [block for block in blocks if not self._answers(block, conversation, sent)],
            dropped,
            not blocks and conversation.settings is not None,
            conversation.settings is None,
        )
        for block in talk.said:
            self._answers(block, conversation, [])
        conversation.instructions, conversation.settings, conversation.history = texts, settings, history
        conversation.said, conversation.was_answered = _echoes(talk.said), talk.succeeded
        self._conversations = [conversation, *(other for other in self._conversations if other is not conversation)]
        self._by_reply.update({attempt.reply_id: conversation for attempt in talk.attempts if attempt.reply_id})
        return news

    def _continued(self, history: list[_Key]) -> Conversation | None:
        def goes_on(known: Conversation) -> bool:
            rest = history[len(known.history) :]
            is_reply_there = any(speaker is Speaker.MODEL for _, speaker, _, _ in rest)
            return history[: len(known.history)] == known.history and (is_reply_there or not known.was_answered)

        begun = [known for known in self._conversations if known.history and goes_on(known)]
        # An agent that trims or rewrites its history still sends the last reply back.
        keys = set(history)
        echoed = (known for known in self._conversations if keys.intersection(known.said))
        return max(
            begun, key=lambda known: (bool(keys.intersection(known.said)), len(known.history)), default=None
        ) or (next(echoed, None))

    def _answers(self, block: Block, conversation: Conversation, sent: list[tuple[Block, _Key]]) -> bool:
        """Notes a call, or pairs a result with its call. Where a host gives calls no ids, agents make some up."""
        calls = conversation.open_calls
        if block.kind is Kind.CALL:
            calls.append(block)
        if block.kind is not Kind.RESULT:
            return False
        call = next((call for call in reversed(calls) if call.id == block.id and block.id), None)
        if call is None:
            echoes = [key for other, key in sent if other.kind is Kind.CALL and other.id == block.id]
            call = next((call for call in calls if _key(call) in echoes), None)
        if call:
            calls.remove(call)
            self.results[call] = block
        return call is not None


def _unseen(sent: list[tuple[Block, _Key]], conversation: Conversation, is_held: bool) -> tuple[list[Block], int]:
    earlier, said = Counter([] if is_held else conversation.history), Counter(conversation.said)
    # Whatever follows the reply is new, even if the same words have been said before.
    last = next((at for at in reversed(range(len(sent))) if sent[at][1] in said), len(sent))
    blocks = []
    for at, (block, key) in enumerate(sent):
        seen = earlier if earlier[key] > 0 else said
        if at <= last and seen[key] > 0:
            seen[key] -= 1
        else:
            blocks.append(block)
    return blocks, earlier.total()


def _echoes(said: list[Block]) -> list[_Key]:
    """Some agents send a reply's texts back as one."""
    texts = [block.text for block in said if block.kind is Kind.TEXT]
    return [*map(_key, said), *[_key(Block(Kind.TEXT, Speaker.MODEL, "".join(texts)))] * (len(texts) > 1)]


def _key(block: Block) -> _Key:
    if block.kind is Kind.RESULT and block.on_server:
        return block.kind, block.speaker, block.id, ""
    name = {Kind.RESULT: block.id, Kind.TEXT: ""}.get(block.kind, block.name)
    value = "" if block.value is None else json.dumps(whole_numbers(block.value), sort_keys=True)
    return block.kind, block.speaker, name, block.text.strip() + value

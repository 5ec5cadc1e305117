"""Which steps of a run are one conversation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..._wire.dialects import dialect_of
from ..._wire.request import Part, Request

_REMEMBERED = 1000


@dataclass(eq=False)
class Invocation:
    """A chain of model steps over one growing conversation."""

    id: str
    root: Request
    steps: int = 0
    length: int = 0


class Conversations:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self) -> None:
        self._by_opening: dict[str, Invocation] = {}
        self._by_reply: dict[str, Invocation] = {}
        # The latest history up to its first message that is no instruction, and what that says.
        self._start: list[Part] = []
        self._opening = ""

    def chain(self, request: Request, numbers: Iterator[int]) -> Invocation:
        """The invocation that this step continues, or a new one."""
        messages, dialect = request.messages or [], dialect_of(request)
        if previous := dialect.continued_reply(request) or dialect.held_conversation(request):
            invocation = self._by_reply.get(previous) or Invocation(f"inv_{next(numbers)}", request)
            self.note_reply(previous, invocation)
            invocation.length += 1 + len(messages)
        else:
            if not self._start or messages[: len(self._start)] != self._start:
                said = (at for at, part in enumerate(messages) if not dialect.turn(part.value).instructs)
                self._start = start = messages[: next(said, -1) + 1]
                self._opening = repr(dialect.without_cache_marks(start[-1].value)) if start else ""
            known = self._by_opening.get(opening := self._opening)
            # When the server has lost a thread, the SDK sends the same turn again with its history.
            in_thread = dialect.VOCABULARY.thread in request.fields
            if known and len(messages) > (len(known.root.messages or ()) if in_thread else known.length):
                invocation = known
            else:
                invocation = _remember(self._by_opening, opening, Invocation(f"inv_{next(numbers)}", request))
            invocation.root, invocation.length = request, len(messages)
        invocation.steps += 1
        return invocation

    def note_reply(self, reply_id: str, invocation: Invocation) -> None:
        _remember(self._by_reply, reply_id, invocation)


def _remember(memory: dict[str, Invocation], key: str, invocation: Invocation) -> Invocation:
    memory.pop(key, None)
    memory[key] = invocation
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
    return invocation

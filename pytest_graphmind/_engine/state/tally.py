"""Sums of tokens. Most runs never look at theirs, so replies are only added up when someone does."""

from __future__ import annotations

from collections.abc import Iterable

from ..._wire.meaning import ModelReply, Usage

_MAX_WAITING = 100


def total(usages: Iterable[Usage]) -> Usage:
    """A count that none of them gives stays None."""
    columns = ([count for count in column if count is not None] for column in zip(*usages, strict=True))
    return Usage(*(sum(counts) if counts else None for counts in columns))


class Tally:
    """What is added to it is added to `outer` too. Whoever adds holds a lock."""

    def __init__(self, outer: Tally | None = None) -> None:
        self._outer = outer
        # The sum of the earlier replies, and the later ones. A reader without the lock must get both at once.
        self._counted: tuple[Usage, list[ModelReply]] = Usage(), []

    def add(self, reply: ModelReply) -> None:
        (waiting := self._counted[1]).append(reply)
        if len(waiting) > _MAX_WAITING:
            self._counted = self._total(), []
        if self._outer:
            self._outer.add(reply)

    def _total(self) -> Usage:
        earlier, waiting = self._counted
        return total([earlier, *(reply.usage for reply in waiting)])

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(Usage._fields, 0) | self._total().counts()

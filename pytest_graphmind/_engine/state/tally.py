"""Sums of tokens. Most runs never look at theirs, so replies are only added up when someone does."""

from __future__ import annotations

from collections.abc import Iterable

from ..._wire.meaning import Usage

_MAX_WAITING = 100


def total(usages: Iterable[Usage]) -> Usage:
    """A count that none of them gives stays None."""
    columns = ([count for count in column if count is not None] for column in zip(*usages, strict=True))
    return Usage(*(sum(counts) if counts else None for counts in columns))


class Tally:
    """What is added to it is added to `outer` too. Whoever adds holds a lock."""

    def __init__(self, outer: Tally | None = None) -> None:
        self._outer = outer
        self._usages: list[Usage] = []

    def add(self, usage: Usage) -> None:
        self._usages.append(usage)
        if len(self._usages) > _MAX_WAITING:
            self._usages = [total(self._usages)]
        if self._outer:
            self._outer.add(usage)

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(Usage._fields, 0) | total(self._usages[:]).counts()

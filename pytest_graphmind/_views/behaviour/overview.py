"""Many verdicts at once: how many of each, the changes that cassettes share, and the sums."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..._wire.prices import Bill
from .comparison import VERDICTS, Comparison

_VERB = re.compile(r"^((?:now|no longer) (?:call|run|take|hold))s\b")


class Group(NamedTuple):
    """The changes that exactly these cassettes have in common."""

    changes: list[str]
    names: list[str]


class Overview:
    def __init__(self, comparisons: Iterable[Comparison]) -> None:
        self.comparisons = sorted(comparisons, key=lambda item: item.name)
        self.names = {kind: [it.name for it in self.comparisons if it.verdict == kind] for kind in VERDICTS}
        self.old = Bill.total(item.old for item in self.comparisons)
        self.new = Bill.total(item.new for item in self.comparisons)
        # Each change to a prompt or a setting, with the number of cassettes that have it.
        self.settings = Counter(text for item in self.comparisons for text in item.settings).most_common()
        self.groups = _groups(self.comparisons)


def _groups(comparisons: list[Comparison]) -> list[Group]:
    """The widest first. A cassette is in several if it shares only some of its changes."""
    having: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for item in comparisons:
        for change in item.changes:
            having[change.brief][item.name].add(change.text)
    shared: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for brief, members in having.items():
        texts = set[str]().union(*members.values())
        text = texts.pop() if len(texts) == 1 else brief
        shared[tuple(members)].append(_VERB.sub(r"\1", text) if len(members) > 1 else text)
    return sorted((Group(texts, list(names)) for names, texts in shared.items()), key=lambda it: -len(it.names))

"""The verdict on one cassette."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple, get_args

from ..._base.diff import count, differences
from ..._options import VolatileKind
from ..._wire.prices import Bill
from ..graph import changes as graph
from ..graph.outline import GraphEntry, label
from ..transcript import diff
from ..transcript.transcript import Transcript
from .conduct import Conduct, Conversation
from .fresh_values import FreshValues

Verdict = Literal["same", "reworded", "changed", "added", "removed"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_MAX_COMPARISONS = 10_000
_Pair = tuple[Conversation | None, Conversation | None]


class Change(NamedTuple):
    """Such as `now calls refund` and `(cents=500)`. Changes with one `brief` are grouped."""

    brief: str
    detail: str = ""

    @property
    def text(self) -> str:
        return self.brief + self.detail


class Comparison(NamedTuple):
    """All of its text is printable, and comes from scrubbed recordings."""

    # The cassette's path, or the test that owns it.
    name: str
    verdict: Verdict
    # In behaviour, so only a changed cassette has any.
    changes: list[Change]
    # In the prompt and the other settings, such as `system: "friendly" -> "terse"`.
    settings: list[str]
    # Every difference, wording too, as `diff` prints it for two files.
    lines: list[str]
    old: Bill
    new: Bill


def compare(
    name: str,
    old: Transcript | None,
    new: Transcript | None,
    hide: Collection[str] = (),
    volatile: Collection[VolatileKind] = (),
) -> Comparison:
    before = _bill(old)
    after = before if new is old else _bill(new)
    if old is None or new is None or old is new:
        return Comparison(name, "same" if old is new else "removed" if old else "added", [], [], [], before, after)
    pairs, changes = _changes(Conduct(old, hide), Conduct(new, hide))
    if changes:  # To look for fresh values takes a while, and most cassettes have no change that they could explain.
        fresh = FreshValues(old, volatile), FreshValues(new, volatile)
        if fresh[0].name_those_not_in(fresh[1]) & fresh[1].name_those_not_in(fresh[0]):
            pairs, changes = _changes(Conduct(old, hide, fresh[0]), Conduct(new, hide, fresh[1]))
    settings = {
        f"{difference.where}: {difference.brief()}": None
        for one, other in pairs
        if one and other
        for difference in differences(one.settings, other.settings)
    }
    lines = diff.changes(old, new)
    verdict: Verdict = "changed" if changes else "reworded" if lines else "same"
    return Comparison(name, verdict, changes, list(settings), lines, before, after)


def _changes(old: Conduct, new: Conduct) -> tuple[list[_Pair], list[Change]]:
    pairs = list(_paired(old.conversations, new.conversations))
    # A served tool's change shows twice: in what the model asks for, and in what ran.
    told = list(dict.fromkeys(_of_conversations(pairs)))
    briefs = {change.brief for change in told}
    asked = {f"calls {label(name)}" for name in new.asked_for}
    for change in dict.fromkeys(_of_other_calls(old, new)):
        if change.brief not in briefs:
            # Where the model asks as it did, it is the agent that does otherwise.
            brief = re.sub(
                r"calls (\S+)", lambda it: f"runs {it[1]}" if it[0] in asked else it[0], change.brief, count=1
            )
            told.append(change._replace(brief=brief))
    return pairs, told


def _bill(transcript: Transcript | None) -> Bill:
    exchanges = transcript.recording.exchanges if transcript else []
    return Bill.total(Bill.of_exchange(item.request, item.response) for item in exchanges if not item.request.is_plain)


def _paired(old: list[Conversation], new: list[Conversation]) -> Iterator[_Pair]:
    """By how they begin. Their order may be chance, and to go by what they do would hide two that swapped it."""
    for key in (_first_request, _first_messages):
        waiting: dict[Hashable, deque[Conversation]] = defaultdict(deque)
        for conversation in old:
            waiting[key(conversation)].append(conversation)
        # Those with one beginning that cannot be told apart by it are left to the likeness of their words.
        is_sure = {name: len(set(map(_first_request, alike))) == 1 for name, alike in waiting.items()}
        pairs = {it: waiting[key(it)].popleft() for it in new if is_sure.get(key(it)) and waiting[key(it)]}
        yield from ((before, after) for after, before in pairs.items())
        taken = set(pairs.values())
        old, new = [it for it in old if it not in taken], [it for it in new if it not in pairs]
    if 1 < len(old) * len(new) <= _MAX_COMPARISONS:
        words = {it: _words(it) for it in old + new}
        candidates = [(before, after) for before in old for after in new]
        for before, after in sorted(candidates, key=lambda pair: len(words[pair[0]] ^ words[pair[1]])):
            if before in old and after in new:
                old.remove(before)
                new.remove(after)
                yield before, after
    yield from zip_longest(old, new)


def _first_request(conversation: Conversation) -> Hashable:
    return diff.asked(conversation.opening)


def _first_messages(conversation: Conversation) -> Hashable:
    return tuple(conversation.opening.messages)


def _words(conversation: Conversation) -> set[str]:
    call = conversation.opening
    texts = [*call.settings.values(), *(entry.text for message in call.messages for entry in message)]
    return set(re.findall(r"\w+", " ".join(texts)))


def _of_conversations(pairs: list[_Pair]) -> Iterator[Change]:
    found: list[Change] = []
    for old, new in pairs:
        told = _told(
            graph.between([old.entry if old else GraphEntry("run")], [new.entry if new else GraphEntry("run")])
        )
        if old and new and not told:
            places = zip(new.entry.children, old.places, new.places, strict=True)
            moved = (f"now calls {label(it.name)} in step {now}, was {was}" for it, was, now in places if was != now)
            longer = f"now takes {count(new.steps, 'step')}, was {old.steps}" * (old.steps != new.steps)
            told = [Change(text) for text in [next(moved, longer)] if text]
        found += told
    before, after = (sum(pair[side] is not None for pair in pairs) for side in (0, 1))
    yield from found
    if before != after:
        yield Change(f"now holds {count(after, 'conversation')}, was {before}")


def _of_other_calls(before: Conduct, after: Conduct) -> Iterator[Change]:
    """Served tools and requests are recorded as they finish, so their order is chance."""
    old, new = before.transcript, after.transcript
    # A tool that the model asks for is no new call for being served now.
    skipped = (old.recording.served_tools ^ new.recording.served_tools) & (before.asked_for | after.asked_for)
    # Version 1 and vcrpy's files do not say which headers counted.
    headers = all("headers" in it.request.fields for it in old.calls + new.calls if it.request.is_plain)
    sides = [
        sorted(side.served(but=skipped) + side.requests(headers), key=lambda entry: list(entry.lines()))
        for side in (before, after)
    ]
    yield from _told([change for change in graph.between(*sides) if not change.is_of_order])


def _told(changes: list[graph.Change]) -> list[Change]:
    return [Change(change.brief or change.text, change.detail) for change in changes]

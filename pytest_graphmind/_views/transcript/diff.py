"""What changed between two transcripts. A change is told once, at the call where it first shows."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import TypeVar

from ..._base.diff import clip, count, printable, shared_length
from ..._wire.wording import Entry, Message
from .transcript import Transcript, WordedCall

T = TypeVar("T")
_WIDTH = 160
_LINES_OF_ONE_TEXT = 20


def changes(old: Transcript, new: Transcript) -> list[str]:
    teller = _Teller()
    lines: list[str] = []
    for before, after in _paired(old.calls, new.calls):
        if before and after:
            title = f"call {after.number}" + (f" (was call {before.number})" if before.number != after.number else "")
            found = teller.compare(before, after)
        else:
            call, sign, word = (after, "+", "added") if after else (before, "-", "removed")
            assert call
            title, found = f"call {call.number} was {word}: {printable(call.endpoint)}", teller.whole(call, sign)
        lines += ["", title, *found] if found or not (before and after) else []
    served = [line for pair in _unequal(old.served, new.served, _label) for line in _sides(*pair)]
    return lines + (["", "served from the cassette", *served] if served else [])


def _paired(old: list[WordedCall], new: list[WordedCall]) -> list[tuple[WordedCall | None, WordedCall | None]]:
    """Equal requests pair up first, wherever they stand: a replay does not mind their order either."""
    waiting: dict[Hashable, deque[WordedCall]] = defaultdict(deque)
    for call in old:
        waiting[asked(call)].append(call)
    pairs: list[tuple[WordedCall | None, WordedCall | None]] = []
    new_rest = []
    for call in new:
        if equal := waiting.get(asked(call)):
            pairs.append((equal.popleft(), call))
        else:
            new_rest.append(call)
    old_rest = sorted((call for calls in waiting.values() for call in calls), key=lambda call: call.number)
    pairs += _aligned(old_rest, new_rest, lambda call: (call.endpoint, *call.messages[-1:]))
    return sorted(pairs, key=lambda pair: next(call.number for call in reversed(pair) if call))


def asked(call: WordedCall) -> Hashable:
    return call.endpoint, frozenset(call.settings.items()), tuple(call.messages)


def _label(entry: Entry) -> str:
    return entry.label


def _aligned(old: Sequence[T], new: Sequence[T], key: Callable[[T], Hashable]) -> Iterator[tuple[T | None, T | None]]:
    """Pairs items with equal keys, and those between them by position."""
    matcher = SequenceMatcher(None, list(map(key, old)), list(map(key, new)))
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from zip_longest(old[old_start:old_end], new[new_start:new_end])


def _unequal(
    old: Sequence[T], new: Sequence[T], kind: Callable[[T], Hashable] = type
) -> Iterator[tuple[T | None, T | None]]:
    """The items that differ, each beside the one of its kind that took its place."""
    start = shared_length(old, new)
    old, new = old[start:], new[start:]
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            pairs = _aligned(old[old_start:old_end], new[new_start:new_end], kind)
            yield from (pair for pair in pairs if pair[0] != pair[1])


class _Teller:
    """Every request repeats the settings and the history, so this remembers what it has already told."""

    def __init__(self) -> None:
        self._told: set[Hashable] = set()
        self._replies: set[tuple[Message | None, Message | None]] = set()
        self._compared: dict[Hashable, tuple[list[Message], list[Message]]] = {}

    def compare(self, old: WordedCall, new: WordedCall) -> list[str]:
        lines = []
        before, after = ({"request": call.endpoint, **call.settings} for call in (old, new))
        for name in {**before, **after}:
            pair = [Entry(name, side[name]) if name in side else None for side in (before, after)]
            if pair[0] != pair[1] and self._is_news(*pair):
                lines += _sides(*pair)
        old_known, new_known = self._compared_before(old.messages, new.messages)
        for messages in _unequal(old.messages[old_known:], new.messages[new_known:]):
            # Past what was compared before, a message is new even if it changed just as an earlier one did.
            if messages not in self._replies and (self._is_news(*messages) or old_known):
                lines += _entries(*messages)
        self._replies.add((old.said, new.said))  # The next request sends it back.
        return lines + _entries(old.said + old.ending, new.said + new.ending)

    def _compared_before(self, old: list[Message], new: list[Message]) -> tuple[int, int]:
        """How many messages of each side the last comparison of this conversation covered."""
        opening = *old[:1], *new[:1]
        old_start, new_start = self._compared.get(opening, ([], []))
        self._compared[opening] = old, new
        continues = old[: len(old_start)] == old_start and new[: len(new_start)] == new_start
        return (len(old_start), len(new_start)) if continues else (0, 0)

    def whole(self, call: WordedCall, sign: str) -> list[str]:
        last = call.messages[-1] if call.messages else ()
        self._replies.update((None, message) if sign == "+" else (message, None) for message in (last, call.said))
        return [_line(sign, entry.label, entry.text) for entry in (*last, *call.said, *call.ending)]

    def _is_news(self, *change: Hashable) -> bool:
        is_news = change not in self._told
        self._told.add(change)
        return is_news


def _entries(old: Message | None, new: Message | None) -> list[str]:
    return [line for pair in _unequal(old or (), new or (), _label) for line in _sides(*pair)]


def _sides(old: Entry | None, new: Entry | None) -> list[str]:
    if not (old and new and old.label == new.label):
        return [_line(sign, *entry) for sign, entry in (("-", old), ("+", new)) if entry]
    pairs = list(_unequal(old.text.split("\n"), new.text.split("\n")))
    lines = []
    for before, after in pairs[:_LINES_OF_ONE_TEXT]:
        is_long = max(len(before or ""), len(after or "")) > _WIDTH
        start = max(0, shared_length(before or "", after or "") - _WIDTH // 3) if is_long else 0
        lines += [
            _line(sign, old.label, text, start) for sign, text in (("-", before), ("+", after)) if text is not None
        ]
    if len(pairs) > _LINES_OF_ONE_TEXT:
        lines.append(f"    and {count(len(pairs) - _LINES_OF_ONE_TEXT, 'more line')}")
    return lines


def _line(sign: str, label: str, text: str, start: int = 0) -> str:
    return printable(f"  {sign} {clip(label, _WIDTH)}: {'...' if start else ''}{clip(text[start:], _WIDTH)}")

"""A transcript as text. Each call shows only what is new in it, so its length is linear in turns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..._base.diff import count, printable
from ..._wire.wording import Entry, Message
from .transcript import Transcript, WordedCall


@dataclass
class _Place:
    """A point in a conversation, the latest call that passed it, and the messages that have followed it."""

    call: WordedCall | None = None
    following: dict[Message, _Place] = field(default_factory=dict)


def lines(transcript: Transcript) -> Iterator[str]:
    start = _Place()
    previous: WordedCall | None = None
    for call in transcript.calls:
        place, known, source = start, 0, None
        for message in [*call.messages, *([call.said] if call.said else [])]:
            place = place.following.setdefault(message, _Place())
            if place.call and known < len(call.messages):
                known, source = known + 1, place.call
            place.call = call
        if previous:
            yield ""
        yield f"call {call.number}: {printable(call.endpoint)}{_origin(call, source, known)}"
        yield from _indented(_changed_settings(call, previous))
        for message in [*call.messages[known:], call.said, call.ending]:
            yield from _indented(message)
        if call.tokens:
            yield f"  tokens: {call.tokens}"
        previous = call
    if not transcript.calls:
        yield "no calls"
    if transcript.served:
        yield from ("", "served from the cassette", *_indented(transcript.served))


def _origin(call: WordedCall, source: WordedCall | None, known: int) -> str:
    if source is None:
        return ""
    if known > len(source.messages):
        return f", continuing call {source.number}"
    if known == len(source.messages) == len(call.messages):
        return f", with the messages of call {source.number} again"
    return f", after the first {count(known, 'message')} of call {source.number}"


def _changed_settings(call: WordedCall, previous: WordedCall | None) -> Iterator[Entry]:
    before = previous.settings if previous and previous.endpoint == call.endpoint else {}
    yield from (Entry(name, text) for name, text in call.settings.items() if before.get(name) != text)
    yield from (Entry(name, "(no longer sent)") for name in before if name not in call.settings)


def _indented(entries: Iterable[Entry]) -> Iterator[str]:
    """Further lines of a text stand behind a bar, where they cannot pass for entries of their own."""
    for entry in entries:
        first, *others = map(printable, entry.text.split("\n"))
        yield f"  {printable(entry.label)}:{first and ' '}{first}"
        yield from (f"    |{line and ' '}{line}" for line in others)

"""Compares each cassette that a run saves with the one that it replaces."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from .._base.diff import printable
from .._base.names import without_file
from ..errors import CassetteError

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._views.behaviour.comparison import Comparison
    from .._views.transcript.transcript import Transcript


class Renewal(NamedTuple):
    """Scrubbed as the harness scrubs. `old` is None where there was no cassette, or none that could be read."""

    comparison: Comparison
    old: Transcript | None
    new: Transcript


# For as long as its harness lives, so that the report can draw it.
RENEWALS: WeakKeyDictionary[Session, Renewal] = WeakKeyDictionary()


def save_and_compare(session: Session) -> Path | None:
    """Returns what `Session.save` does."""
    __tracebackhide__ = True
    path = session.options.cassette
    if not (path and session.policy.saves):
        return session.save()
    from .._cassettes import store
    from .._views.behaviour.comparison import compare
    from .._views.transcript.transcript import transcript_of

    try:
        before = store.load_if_there(path) or store.load_if_there(session.playback.spares.taken_over)
    except CassetteError:  # To record it afresh is how a damaged file is mended.
        before = None
    written = session.save()
    if written == path and path.exists():
        scrubber = session.scrubber.for_storing()
        old = transcript_of(before, scrubber) if before else None
        new = transcript_of(store.load(path), scrubber)
        name = printable(scrubber.text(session.options.owner.name or path.name))
        RENEWALS[session] = Renewal(compare(name, old, new, volatile=session.options.volatile), old, new)
    return written


def packed(renewal: Renewal) -> str:
    """As ASCII text, which xdist can always carry."""
    return json.dumps(renewal.comparison._replace(lines=[]))


def unpacked(packs: list[str]) -> dict[str, Comparison]:
    from .._views.behaviour.comparison import Change, Comparison
    from .._wire.prices import Bill

    found: dict[str, Comparison] = {}
    for name, verdict, changes, settings, lines, *bills in map(json.loads, packs):
        old, new = (Bill(*bill)._replace(unpriced=tuple(bill[-1])) for bill in bills)
        item = Comparison(name, verdict, [Change(*change) for change in changes], settings, lines, old, new)
        # A test that ran again was compared with its own first attempt, which must not hide a change.
        if name not in found or (found[name].verdict, verdict) == ("reworded", "changed"):
            found[name] = item
    return found


def summary_lines(packs: list[str]) -> Iterator[str]:
    """A test goes by its short name, unless another that was recorded has the same."""
    from .._views.behaviour import formats
    from .._views.behaviour.overview import Overview

    found = unpacked(packs)
    short = {name: without_file(name) for name in found}
    uses = Counter(short.values())
    overview = Overview(
        item._replace(name=short[name] if uses[short[name]] == 1 else name) for name, item in found.items()
    )
    yield from formats.verdict_lines(overview, names_added=False)
    yield from formats.cost_lines(overview)

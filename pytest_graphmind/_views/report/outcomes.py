"""What the page says of a test that ran under pytest. All of it is scrubbed here, before it leaves the process."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ..._base.json_values import JsonObject
from ..._cassettes.misses import sides_of
from ..._cassettes.scrub import Scrubber
from ..._wire.dialects import KEY_VARIABLES
from ..graph import changes, outline
from . import details, runs, sides

if TYPE_CHECKING:
    from ..._engine.session import Session

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MAX_COMPARISONS = 3


def describe(
    name: str, session: Session | None, failures: list[tuple[str, str]], snapshots: Iterable[tuple[object, object]]
) -> JsonObject:
    """`failures` are places and messages. `snapshots` are the stored and received texts of those that differed."""
    scrubber = session.scrubber if session else Scrubber()
    # A harness learns a key from the requests that it sees, and a test can fail before it makes one.
    scrubber.learn(map(os.environ.get, KEY_VARIABLES))
    described: JsonObject = {
        "name": scrubber.text(name),
        "failures": [
            {"place": scrubber.text(place), "message": details.shortened(scrubber.text(_COLOUR.sub("", message)))}
            for place, message in failures
        ],
    }
    if session:
        events = session.journal.log.snapshot()
        described["run"] = {**runs.describe(session.stored_events()), "timed": True}
        if events and events[0].seq > 1:
            described["note"] = f"A live harness keeps only its last {len(events):,} events."
        if failures:
            described["comparisons"] = [*_misses(session), *_snapshots(snapshots, scrubber)]
    return described


def _misses(session: Session) -> Iterator[JsonObject]:
    # An agent that catches a miss and tries again gives the same one many times.
    compared = {str(error).partition("\n")[0]: both for error in session.failures.errors if (both := sides_of(error))}
    for headline, both in list(compared.items())[:_MAX_COMPARISONS]:
        old, new = (details.pretty(session.scrubber.value(side, user_data=True), sort=True) for side in both)
        title = session.scrubber.text(headline)
        yield {"title": "Replay miss", "changes": [title], "names": ["Recorded", "Now"], "rows": sides.rows(old, new)}


def _snapshots(snapshots: Iterable[tuple[object, object]], scrubber: Scrubber) -> Iterator[JsonObject]:
    for stored, received in snapshots:
        if isinstance(stored, str) and str(received).startswith(outline.HEADER):
            old, new = (scrubber.text(outline.tidy(str(side))) for side in (stored, received))
            rows = sides.rows(*(side.removeprefix(f"{outline.HEADER}\n") for side in (old, new)))
            yield {
                "title": "Snapshot",
                "changes": changes.summarise(old, new),
                "names": ["Stored", "Now"],
                "rows": rows,
            }

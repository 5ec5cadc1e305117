"""What the page says of a test that ran under pytest. All of it is scrubbed here, before it leaves the process."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..._base.json_values import JsonObject
from ..._base.jsonable import jsonable
from ..._cassettes.misses import sides_of
from ..._cassettes.scrub import Scrubber
from ..graph import changes, outline
from . import recordings, sides
from .texts import shortened

if TYPE_CHECKING:
    from ..._engine.session import Session

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Where the values start in a message of pytest's or of unittest's, and how those mark a cut.
_ASSERT = re.compile(r"(?m)^(AssertionError: )?assert |^AssertionError: (?=.*\[\d+ chars\])")
_CUT = re.compile(r"\.\.\.|\[\d+ chars\]")
_MAX_COMPARISONS = 3


class Failure(NamedTuple):
    place: str
    message: str
    # Whether pytest wrote the message from the values of an `assert`, and the operands if it was a comparison.
    is_explained: bool = False
    operands: tuple[object, object] | None = None


def describe(
    name: str,
    session: Session | None,
    scrubber: Scrubber,
    failures: list[Failure],
    snapshots: Iterable[tuple[object, object]],
) -> JsonObject:
    """`snapshots` are the stored and received texts of those that differed."""
    described: JsonObject = {}
    comparisons: list[JsonObject] = []
    # The run comes first, because the scrubber learns secrets from it that a message may repeat.
    if session:
        described["run"] = recordings.of_session(session)
        comparisons += [*_misses(session), *_snapshots(snapshots, scrubber)] if failures else []
    comparisons += [_operands(failure.operands, scrubber) for failure in failures if failure.operands]
    messages = [{"place": scrubber.text(failure.place), "message": _message(failure, scrubber)} for failure in failures]
    described |= {"name": scrubber.text(name), "failures": messages}
    return described | {"comparisons": comparisons} if comparisons else described


def _message(failure: Failure, scrubber: Scrubber) -> str:
    text = scrubber.text(_COLOUR.sub("", failure.message))
    if failure.is_explained and (start := _ASSERT.search(text)):
        # pytest cuts long values and splits them over the lines of a diff, and no scrubber knows a piece of a secret.
        claim, *more = text[start.end() :].split("\n")
        kept = [claim, *(line for line in more if line.startswith(" +"))]
        text = text[: start.end()] + "\n".join(map(_without_cut_text, kept))
    return shortened(text)


def _without_cut_text(line: str) -> str:
    """Drops all between the quotation marks on either side of a cut."""
    return "".join("..." if _CUT.search(part) else part for part in re.split("(['\"])", line))


def _operands(operands: tuple[object, object], scrubber: Scrubber) -> JsonObject:
    left, right = (sides.comparable(scrubber.arguments(jsonable(side))) for side in operands)
    return {"title": "Assertion", "changes": [], "names": ["Left", "Right"], "rows": sides.rows(left, right)}


def _misses(session: Session) -> Iterator[JsonObject]:
    # An agent that catches a miss and tries again gives the same one many times.
    compared = {str(error).partition("\n")[0]: both for error in session.failures.errors if (both := sides_of(error))}
    for headline, both in list(compared.items())[:_MAX_COMPARISONS]:
        old, new = (sides.comparable(session.scrubber.value(side, user_data=True)) for side in both)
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

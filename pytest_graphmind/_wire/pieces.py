"""The texts of a stream: cutting one into pieces, and changing one although it is cut across events."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import cast

from .._base.json_values import Json, as_object
from .dialect import Dialect
from .frames import Frame, event_of, in_place_of
from .meaning import Channel


def word_by_word(text: Json) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else []


def rewritten(
    frames: list[Frame],
    dialect: Dialect,
    change_rest: Callable[[Json], Json],
    change_pieces: Callable[[list[str], Channel], list[str]],
) -> list[Frame]:
    """`change_pieces` gets the pieces of each whole text and returns as many. `change_rest` gets each event without."""
    found = [dialect.pieces(frame) for frame in frames]
    texts: dict[tuple[str, Channel], list[str]] = defaultdict(list)
    for piece in (piece for pieces in found for piece in pieces):
        texts[piece.block, piece.channel].append(piece.text)
    changed: dict[tuple[str, Channel], Iterator[str]] = {
        block: iter(change_pieces(pieces, block[1])) for block, pieces in texts.items()
    }
    result = []
    for frame, pieces in zip(frames, found, strict=True):
        rest = _changed(dialect.with_texts(frame, [""] * len(pieces)) if pieces else frame, change_rest)
        new = [next(changed[piece.block, piece.channel]) for piece in pieces]
        result.append(dialect.with_texts(rest, new) if pieces else rest)
    return result


def _changed(frame: Frame, change: Callable[[Json], Json]) -> Frame:
    """An event that is kept as text must stay JSON."""
    changed = cast(Frame, change(frame))
    if isinstance(frame, str) and changed != frame and (event := event_of(frame)):
        return in_place_of(frame, as_object(change(event)))
    return changed

"""Stream events as a cassette holds them: a row of plain deltas is one array, `[type, index, text, text, ...]`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import chain, groupby
from typing import cast

from ..._base.json_values import Json, as_object
from ..frames import Frame, Row, checked_frame
from .events import DELTA_FIELDS, delta_event

_PER_LINE = 16


def packed(frames: list[Frame]) -> list[Json]:
    items: list[Json] = []
    for frame in frames:
        run = _as_run(frame)
        last = items[-1] if items else None
        if run and type(last) is list and last[:2] == run[:2] and len(last) < 2 + _PER_LINE:
            last.append(run[2])
        else:
            items.append(run or frame)
    return items


def _as_run(frame: Frame) -> list[Json] | None:
    match frame:
        case {"index": index, "delta": {"type": str(kind), **rest}} if type(index) is int and kind in DELTA_FIELDS:
            if type(text := as_object(rest).get(DELTA_FIELDS[kind])) is str and delta_event(kind, index, text) == frame:
                return [kind, index, text]
    return None


def unpacked(items: list[Json]) -> list[Frame | Row]:
    events: list[Frame | Row] = []
    for head, group in groupby(items, lambda item: item[:2] if type(item) is list else None):
        if head is None:
            events += map(checked_frame, group)
        else:
            events.append(_row(head, [run[2:] for run in cast(Iterable[list[str]], group)]))
    return events


def _row(head: list[Json], lines: list[list[str]]) -> Row:
    texts = [*chain.from_iterable(lines)]
    match head:
        case [str(kind), int(index)] if kind in DELTA_FIELDS and all(lines) and set(map(type, texts)) == {str}:
            return Row(partial(delta_event, kind, index), texts)
    raise ValueError("a row of deltas in its response is not a delta type, an index and texts")

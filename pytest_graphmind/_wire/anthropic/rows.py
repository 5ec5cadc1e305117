"""Stream events as a cassette holds them: a row of plain deltas is one array, `[type, index, text, text, ...]`."""

from __future__ import annotations

from ..._base.json_values import Json, as_object
from ..frames import Frame, checked_frame
from .events import DELTA_FIELDS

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
            run: list[Json] = [kind, index, as_object(rest).get(DELTA_FIELDS[kind])]
            if type(run[2]) is str and _events_of(run) == [frame]:
                return run
    return None


def unpacked(items: list[Json]) -> list[Frame]:
    frames: list[Frame] = []
    for item in items:
        frames += _events_of(item) if type(item) is list else [checked_frame(item)]
    return frames


def _events_of(run: list[Json]) -> list[Frame]:
    match run:
        case [str(kind), int(index), *texts] if kind in DELTA_FIELDS and set(map(type, texts)) == {str}:
            field = DELTA_FIELDS[kind]
            return [{"type": "content_block_delta", "index": index, "delta": {"type": kind, field: t}} for t in texts]
    raise ValueError("a row of deltas in its response is not a delta type, an index and texts")

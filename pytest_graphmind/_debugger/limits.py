"""Events as frames that the debugger accepts: strict JSON, and a payload of 512 KiB at most."""

from __future__ import annotations

import json
from itertools import islice

from .._base.event_log import RawEvent
from .._base.json_values import Json, JsonObject
from .._base.jsonable import jsonable

MAX_PAYLOAD = 512 * 1024
_CHARACTERS = 2000
# Items kept of each container, and levels of nesting, from gentle to harsh. The harshest leaves an
# error, a delta and a hint whole, because the debugger drops an event whose known fields are bad.
_CUTS = ((None, 64), (200, 8), (20, 5), (4, 2))


def encode(event: RawEvent) -> bytes:
    frame = _dump(event.to_wire())
    if len(frame) > MAX_PAYLOAD and len(whole := _dump(event.payload)) > MAX_PAYLOAD:
        return _dump(event._replace(payload=_shrunk(event.payload, whole)).to_wire())
    return frame


def _dump(value: object) -> bytes:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        return _dump(jsonable(value))
    # A lone surrogate can only be inside a JSON string, where its escape means the same.
    return text.encode(errors="backslashreplace")


def _shrunk(payload: JsonObject, whole: bytes) -> JsonObject:
    """Cuts the largest fields first, and keeps their types."""
    preview = whole[:_CHARACTERS].decode(errors="ignore")
    marks: JsonObject = {"__graphmindTruncated": True, "bytes": len(whole), "preview": preview}
    kept = dict(payload)
    largest = sorted(payload, key=lambda name: len(_dump(payload[name])), reverse=True)[:8]
    for items, depth in _CUTS:
        for name in largest:
            kept[name] = _cut(payload[name], items, depth)
            shrunk = {**kept, **marks, "fields": [field for field in largest if kept[field] != payload[field]]}
            if len(_dump(shrunk)) <= MAX_PAYLOAD:
                return shrunk
    return marks  # Only a custom event has so many fields.


def _cut(value: Json, items: int | None, depth: int) -> Json:
    if isinstance(value, str):
        return value[:_CHARACTERS]
    count = items if depth else 0
    if isinstance(value, dict):
        return {key[:_CHARACTERS]: _cut(item, items, depth - 1) for key, item in islice(value.items(), count)}
    if isinstance(value, list):
        return [_cut(item, items, depth - 1) for item in islice(value, count)]
    return value

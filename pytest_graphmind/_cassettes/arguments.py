"""What a served tool's result is filed under."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.jsonable import jsonable
from .match import digest
from .scrub import Scrubber


def with_contents(snapshot: Any, given: Any, scrubber: Scrubber) -> Any:
    """Adds a digest to each `<Order object>` in the JSON form of `given`, so that one order is not taken for another.

    It covers public attributes only, without credentials: the rest is apt to differ between recording and replay.
    """
    if isinstance(snapshot, dict) and isinstance(given, Mapping):
        items = {str(name): item for name, item in given.items()}
        return {name: with_contents(item, items.get(name), scrubber) for name, item in snapshot.items()}
    if isinstance(snapshot, list) and isinstance(given, list | tuple) and len(snapshot) == len(given):
        return [with_contents(item, original, scrubber) for item, original in zip(snapshot, given, strict=True)]
    kind: Any = type(given)
    if not isinstance(snapshot, str) or kind.__repr__ is not object.__repr__:
        return snapshot
    names = {*getattr(given, "__dict__", ()), *getattr(given, "__slots__", ())}
    public = {name: getattr(given, name, None) for name in names if not name.startswith("_")}
    contents = digest(scrubber.arguments(jsonable(public))).hex()[:12]
    return f"{snapshot[:-1]}, attributes {contents}>" if public else snapshot

"""Tells one call's arguments from another's, where their JSON form does not."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping

from pydantic.fields import FieldInfo

from .._base.json_values import Json, as_object, whole_numbers
from .._base.jsonable import is_opaque, jsonable
from .match import digest
from .scrub import Scrubber


def fingerprint(snapshot: Json, given: Mapping[str, object], function: Callable[..., object]) -> bytes:
    """Equal for the same arguments. It holds what is inside objects, so it is never shown or stored."""
    omitted = {name: value for name, value in _defaults_of(function).items() if name not in given}
    snapshot = as_object(jsonable(omitted)) | snapshot if isinstance(snapshot, dict) else snapshot
    return digest(whole_numbers(_completed(snapshot, omitted | dict(given), _opened)))


def _opened(snapshot: Json, given: object) -> Json:
    return snapshot if given is None or type(given) in (str, int, bool, dict, list) else jsonable(given, opened=True)


def with_contents(snapshot: Json, given: object, scrubber: Scrubber) -> Json:
    """What a served result is filed under. Each `<Order object>` gains a digest.

    It covers public attributes only, without credentials: the rest is apt to differ between recording and replay.
    """

    def with_digest(text: Json, given: object) -> Json:
        if not isinstance(text, str) or not text.endswith(">") or not is_opaque(given):
            return text
        names = {*getattr(given, "__dict__", ()), *getattr(given, "__slots__", ())}
        public = {name: getattr(given, name, None) for name in names if not name.startswith("_")}
        contents = digest(scrubber.arguments(jsonable(public))).hex()[:12]
        return f"{text[:-1]}, attributes {contents}>" if public else text

    return _completed(snapshot, given, with_digest)


def _completed(snapshot: Json, given: object, complete: Callable[[Json, object], Json]) -> Json:
    if isinstance(snapshot, dict) and isinstance(given, Mapping):
        items = {str(name): item for name, item in given.items()}
        return {name: _completed(item, items.get(name), complete) for name, item in snapshot.items()}
    if isinstance(snapshot, list) and isinstance(given, list | tuple) and len(snapshot) == len(given):
        return [_completed(item, original, complete) for item, original in zip(snapshot, given, strict=True)]
    return complete(snapshot, given)


def _defaults_of(function: Callable[..., object]) -> dict[str, object]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    found = {item.name: item.default for item in parameters if item.default is not item.empty}
    return {name: value.default if isinstance(value, FieldInfo) else value for name, value in found.items()}

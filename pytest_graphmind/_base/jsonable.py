"""A JSON snapshot of any value, for events. It never raises."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import io
import math
import re
from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from pydantic import BaseModel

from . import objects
from .json_values import Json

_MAX_DEPTH = 64
_HUGE = 2**9_999
_MAX_CONTAINERS = 200_000
# An argument may be an object from which half the program can be reached.
_MAX_CONTAINERS_INSIDE = 20_000
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
HIDDEN = "<hidden>"


class Sealed(str):
    """A text such as `<Order object>`, with what it stands for. That is compared and digested, but never shown."""

    contents: Json = None
    # False if some of the contents could not be read.
    is_seen = True


def jsonable(value: object, sealed: bool = False) -> Json:
    """`sealed` looks into the objects whose repr says too little."""
    if value is None or type(value) is str:
        return value
    # Most tools take a few texts and whole numbers, which are their own snapshots.
    if type(value) is dict:
        for name, item in value.items():
            if type(name) is not str or not (type(item) is str or (type(item) is int and -_HUGE < item < _HUGE)):
                break
        else:
            return value.copy()
    return _Walk(sealed).snapshot(value)


def unsealed(value: Json, replace: Callable[[Sealed], Json]) -> Json:
    if isinstance(value, dict):
        return {name: unsealed(item, replace) for name, item in value.items()}
    if isinstance(value, list):
        return [unsealed(item, replace) for item in value]
    return replace(value) if isinstance(value, Sealed) else value


def holds_sealed(value: Json) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Sealed) or any(map(holds_sealed, items))


def opened(value: Json) -> Json:
    """With all that is sealed in it, to compare in memory."""
    return unsealed(value, lambda sealed: [str(sealed), opened(sealed.contents)])


def error_text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


class _Walk(msgspec.Struct):
    _looks_inside: bool
    _is_inside: bool = False
    _parents: list[int] = msgspec.field(default_factory=list)
    _left: int = _MAX_CONTAINERS
    _left_inside: int = _MAX_CONTAINERS_INSIDE
    _gaps: int = 0

    def snapshot(self, value: object) -> Json:
        if type(value) is str or type(value) is bool or value is None or type(value) is Sealed:
            return value
        if type(value) is int:
            return value if -_HUGE < value < _HUGE else self._sealed("<huge integer>", lambda: hex(value))
        if type(value) is float:
            return value if math.isfinite(value) else repr(value) if self._is_inside else None
        if id(value) in self._parents:
            return "<cycle>"
        self._left -= not self._is_inside
        self._left_inside -= self._is_inside
        if len(self._parents) >= _MAX_DEPTH or (self._left_inside if self._is_inside else self._left) < 0:
            return self._gap("<too large>")
        self._parents.append(id(value))
        try:
            plain = value if type(value) is dict or type(value) is list else self._plain(value)
            if isinstance(plain, dict):
                return {str(key): self.snapshot(item) for key, item in plain.items()}
            return [self.snapshot(item) for item in plain] if isinstance(plain, list) else self.snapshot(plain)
        except Exception:
            return self._gap(f"<unreadable {type(value).__name__}>")
        finally:
            self._parents.pop()

    def _plain(self, value: object) -> object:
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return [item for *_, item in sorted(map(self._ranked, value), key=lambda ranked: ranked[:2])]
        if isinstance(value, BaseModel):
            return self._fields(value, dict(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._fields(value, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, str):
            return "".join(value)
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        # An address would make equal runs look different.
        text, addresses = ADDRESS.subn("", repr(value))
        is_vague = addresses or isinstance(value, io.IOBase | objects.Drawn) or hasattr(type(value), "__array__")
        return self._sealed(text, lambda: objects.contents(value)) if is_vague and self._looks_inside else text

    def _ranked(self, item: object) -> tuple[str, str, Json]:
        snapshot = self.snapshot(item)
        return ADDRESS.sub("", repr(item)), repr(opened(snapshot)), snapshot

    def _fields(self, value: object, fields: dict[str, object]) -> dict[str, object]:
        for name in objects.hidden_fields(value) & fields.keys():
            fields[name] = self._sealed(HIDDEN, partial(dict, {name: fields[name]}))
        return fields

    def _sealed(self, text: str, read: Callable[[], object]) -> str:
        sealed, gaps, was_inside, self._is_inside = Sealed(text), self._gaps, self._is_inside, True
        try:
            sealed.contents = self.snapshot(read())
        except Exception:
            self._gaps += 1
        self._is_inside, sealed.is_seen = was_inside, gaps == self._gaps
        return text if sealed.is_seen and sealed.contents is None else sealed

    def _gap(self, text: str) -> Sealed:
        self._gaps += 1
        sealed = Sealed(text)
        sealed.is_seen = False
        return sealed

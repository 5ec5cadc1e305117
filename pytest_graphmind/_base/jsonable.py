"""A JSON snapshot of any value, for events. It never raises."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import inspect
import math
import re
from collections.abc import Mapping

from pydantic import BaseModel

from .json_values import Json

_MAX_DEPTH = 64
_MAX_CONTAINERS = 200_000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def jsonable(value: object, opened: bool = False) -> Json:
    """`opened` adds what is inside objects with no repr of their own. That is for comparing, and never shown."""
    return value if value is None or type(value) is str else _snapshot(value, [], [_MAX_CONTAINERS], opened)


def is_opaque(value: object) -> bool:
    return inspect.getattr_static(type(value), "__repr__") is object.__repr__


def error_text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _snapshot(value: object, parents: list[int], budget: list[int], opened: bool) -> Json:
    kind = type(value)
    if type(value) is str or type(value) is bool or value is None:
        return value
    if type(value) is int:
        return value if value.bit_length() < 10_000 else "<huge integer>"
    if type(value) is float:
        return value if math.isfinite(value) else repr(value) if opened else None
    if id(value) in parents:
        return "<cycle>"
    budget[0] -= 1
    if len(parents) >= _MAX_DEPTH or budget[0] < 0:
        return "<too large>"
    parents.append(id(value))
    try:
        plain = value if kind is dict or kind is list else _plain(value, opened)
        if isinstance(plain, dict):
            return {str(key): _snapshot(item, parents, budget, opened) for key, item in plain.items()}
        if isinstance(plain, list):
            return [_snapshot(item, parents, budget, opened) for item in plain]
        return _snapshot(plain, parents, budget, opened)
    except Exception:
        return f"<unreadable {kind.__name__}>"
    finally:
        parents.pop()


def _plain(value: object, opened: bool) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping | BaseModel):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: repr(jsonable(item, opened) if opened else item))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    # An address would make equal runs look different.
    text = _ADDRESS.sub("", repr(value))
    return [text, object.__getstate__(value)] if opened and is_opaque(value) else text

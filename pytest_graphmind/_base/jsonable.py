"""A JSON snapshot of any value, for events. It never raises."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

_MAX_DEPTH = 64
_MAX_CONTAINERS = 200_000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def jsonable(value: Any) -> Any:
    if value is None or type(value) is str:
        return value
    if type(value) is dict and is_flat(value):
        return value.copy()
    return _snapshot(value, [], [_MAX_CONTAINERS])


def is_flat(mapping: dict[Any, Any]) -> bool:
    """Most tools take a few strings and numbers."""
    for key, item in mapping.copy().items():
        if type(key) is not str or not (type(item) is str or (type(item) is int and item.bit_length() < 64)):
            return False
    return True


def error_text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _snapshot(value: Any, parents: list[int], budget: list[int]) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        return value if value.bit_length() < 10_000 else "<huge integer>"
    if kind is float:
        return value if math.isfinite(value) else None
    if id(value) in parents:
        return "<cycle>"
    budget[0] -= 1
    if len(parents) >= _MAX_DEPTH or budget[0] < 0:
        return "<too large>"
    parents.append(id(value))
    try:
        plain = value if kind is dict or kind is list else _plain(value)
        if isinstance(plain, dict):
            return {str(key): _snapshot(item, parents, budget) for key, item in plain.items()}
        if isinstance(plain, list):
            return [_snapshot(item, parents, budget) for item in plain]
        return _snapshot(plain, parents, budget)
    except Exception:
        return f"<unreadable {kind.__name__}>"
    finally:
        parents.pop()


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping | BaseModel):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    # An address would make equal runs look different.
    return _ADDRESS.sub("", repr(value))

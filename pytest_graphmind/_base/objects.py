"""Looks into objects whose repr does not tell them apart, and leaves them as they were."""

from __future__ import annotations

import copy
import dataclasses
import datetime
import enum
import hashlib
import inspect
import io
import os
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Collection, Iterator
from itertools import chain, islice
from types import SimpleNamespace

from pydantic import BaseModel

_MAX_BYTES = 64 << 20
_MAX_ITEMS = 10_000
_SCALARS = (str, int, float, bytes, type(None))
_BOOKKEEPING = re.compile(r"(^|_)(cached?|conn|connection|client|session|pool|loop|state|start(ed)?|created|time|at)$")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


class Unseen(Exception):
    """What the object holds cannot be read without using it up."""


class Drawn(Iterator[object]):
    """Stands in for an iterator, whose items can then be looked at."""

    def __init__(self, iterator: Iterator[object]) -> None:
        self.items = list(islice(iterator, _MAX_ITEMS))
        self._original, self._left = iterator, chain(self.items, iterator)

    def __next__(self) -> object:
        return next(self._left)

    def __repr__(self) -> str:
        return repr(self._original)


def drawn(value: object) -> object:
    """Only for the language's own iterators: a file or a cursor has more to it than its items."""
    return (
        Drawn(value) if type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator) else value
    )


def hidden_fields(value: object) -> set[str]:
    """The fields that a dataclass or a pydantic model keeps out of its repr or its dumps."""
    if isinstance(value, BaseModel):
        return {name for name, field in type(value).model_fields.items() if not field.repr or field.exclude}
    return (
        {item.name for item in dataclasses.fields(value) if not item.repr} if dataclasses.is_dataclass(value) else set()
    )


def contents(value: object) -> object:
    """What tells this object from another of its class, or None. Raises Unseen."""
    if isinstance(value, Drawn):
        if len(value.items) == _MAX_ITEMS:
            raise Unseen
        return value.items
    if inspect.isroutine(value) or isinstance(value, type):
        return None
    if (data := _bytes_in(value)) is not None:
        return hashlib.sha256(data).hexdigest()
    state = _attributes(value)
    if _is_resource(value):
        return {name: item for name, item in state.items() if name[0] != "_" and isinstance(item, _SCALARS)} or None
    if state:
        return {name: item for name, item in state.items() if _counts(type(value), name, item)} or None
    if isinstance(value, Iterator | AsyncIterator | Awaitable):
        raise Unseen
    if isinstance(value, Collection):
        return list(value)
    # A property may do anything, so it is only run where nothing else is to be had.
    members = inspect.getmembers_static(type(value), lambda member: isinstance(member, property))
    return {name: getattr(value, name) for name, _ in members if name[0] != "_"} or None


def _bytes_in(value: object) -> bytes | None:
    if isinstance(value, io.StringIO):
        return value.getvalue().encode(errors="surrogatepass")
    if isinstance(value, io.BytesIO):
        return value.getvalue()
    if isinstance(value, io.IOBase) and not value.closed and value.readable() and not value.writable():
        if (size := os.fstat(value.fileno()).st_size) > _MAX_BYTES:
            raise Unseen
        return os.pread(value.fileno(), size or 1, 0)  # It moves no position, and fails on a pipe.
    try:
        return bytes(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        return None


def _attributes(value: object) -> dict[str, object]:
    state = object.__getstate__(value) if hasattr(value, "__dict__") or hasattr(value, "__slots__") else None
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict if isinstance(in_dict, dict) else {}), **(in_slots or {})}


def _is_resource(value: object) -> bool:
    """A client, a connection or a lock. What is below its settings differs between a recording and a replay."""
    finalizes = hasattr(type(value), "__del__") and not isinstance(value, Iterator | AsyncIterator | Awaitable)
    return finalizes or hasattr(type(value), "__enter__") or hasattr(type(value), "__aenter__")


def _counts(kind: type, name: str, item: object) -> bool:
    """A private attribute does too, unless it looks like a connection, a clock, an address or a random id."""
    if name[0] != "_" or hasattr(kind, name.lstrip("_")):
        return True
    if isinstance(item, int | float):
        return not (abs(item) >= 1e9 or _BOOKKEEPING.search(name))
    if isinstance(item, str):
        return not _RANDOM_ID.search(item)
    return not (isinstance(item, uuid.UUID | datetime.datetime) or _BOOKKEEPING.search(name) or _is_resource(item))


def copy_of(value: object, copies: dict[int, object]) -> object:
    """A deep copy that runs none of the object's code. It shares what is not mere data."""
    if id(value) in copies or isinstance(value, _SCALARS) or len(copies) > _MAX_ITEMS:
        return copies.get(id(value), value)
    copies[id(value)] = value
    try:
        if type(value) is dict:
            copies[id(value)] = {key: copy_of(item, copies) for key, item in value.items()}
        elif type(value) in (list, tuple, set, bytearray) and isinstance(value, Collection):
            copies[id(value)] = type(value)(copy_of(item, copies) for item in value)  # type: ignore[call-arg]
        elif type(value) is SimpleNamespace:
            copies[id(value)] = SimpleNamespace(**{name: copy_of(item, copies) for name, item in vars(value).items()})
        elif type(value).__module__ == "collections":
            copies[id(value)] = copy.copy(value)
        elif not (callable(value) or _is_resource(value) or isinstance(value, enum.Enum)) and (
            state := _attributes(value)
        ):
            copies[id(value)] = clone = object.__new__(type(value))
            for name, item in state.items():
                object.__setattr__(clone, name, copy_of(item, copies))
    except Exception:
        copies[id(value)] = value
    return copies[id(value)]

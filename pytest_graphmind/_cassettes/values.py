"""Tool results and exceptions as JSON, and back as the types they had.

Decoding imports nothing and calls no constructor that a file could choose: a class is looked up among
the modules already loaded, must be of the kind that the file claims, and is filled in directly.
"""

from __future__ import annotations

import collections
import dataclasses
import datetime
import decimal
import enum
import math
import pathlib
import re
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, cast

from pydantic import BaseModel, SecretStr

from .._base.json_values import Json, JsonObject, as_list, as_object
from .._base.objects import hidden_fields
from .scrub import Scrubber

_TAG = "$kind"


def _write_datetime(value: datetime.datetime) -> str:
    zone = f" {value.tzinfo.key}" if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else ""
    return value.isoformat() + zone


def _read_datetime(text: str) -> datetime.datetime:
    moment, _, zone = text.partition(" ")
    value = datetime.datetime.fromisoformat(moment)
    return value.astimezone(zoneinfo.ZoneInfo(zone)) if zone else value


def _unfrozen(kind: type) -> type:
    """freezegun puts subclasses in place of `date` and `datetime`, in every module, for as long as it is on."""
    return next(base for base in kind.__mro__ if base.__module__ != "freezegun.api")


# kind: (type, to text, from text)
_SCALARS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "datetime": (_unfrozen(datetime.datetime), _write_datetime, _read_datetime),
    "date": (_unfrozen(datetime.date), str, lambda text: datetime.date.fromisoformat(text)),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda value: str(value // datetime.timedelta(microseconds=1)),
        lambda text: datetime.timedelta(microseconds=int(text)),
    ),
    "path": (type(pathlib.Path()), pathlib.Path.as_posix, pathlib.Path),
    "bytes": (
        bytes,
        lambda value: value.decode(errors="surrogateescape"),
        lambda text: text.encode(errors="surrogateescape"),
    ),
    "secret": (SecretStr, lambda value: value.get_secret_value(), SecretStr),
}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered": collections.OrderedDict, "counter": collections.Counter}
_BASES = (dict, list, tuple, str)


class Unstorable(Exception):
    """A value cannot make the trip through a cassette."""


def store(value: object) -> Json:
    """Encodes a value, and checks that it will come back."""
    try:
        encoded = _encode(value)
    except RecursionError:
        raise Unstorable("it contains itself, or is nested too deeply") from None
    restored = restore(encoded)
    if isinstance(value, BaseException) and str(restored) != str(value):
        raise Unstorable(f"a restored {type(value).__name__} would not have the same message")
    return encoded


def restore(data: Json) -> object:
    try:
        return _decode(data)
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"it does not fit its type ({type(error).__name__}: {error})") from None


def scrub(data: Json, scrubber: Scrubber) -> Json:
    """Scrubs an encoded value, so that it can still be restored: type names, dates and ids stay readable."""
    if isinstance(data, list):
        return [scrub(item, scrubber) for item in data]
    if not isinstance(data, dict):
        return scrubber.value(data, user_data=True)
    if _TAG not in data:
        return scrubber.mapping(data, lambda item: scrub(item, scrubber))
    if data[_TAG] == "decimal":
        number = scrubber.number(data["value"])
        return {**data, "value": number if re.fullmatch(r"-?[\d.]+", number) or number == data["value"] else "0"}
    if data[_TAG] in (_SCALARS.keys() - {"path", "bytes", "secret"}) | {"enum"}:
        return data
    # What the class hides is only noted until it is masked.
    scrubbed = {name: item for name, item in data.items() if name != "hidden"}
    hidden = as_list(data.get("hidden"))
    scrubbed["value"] = data["value"] if data[_TAG] == "model" else scrub(data["value"], scrubber)
    if data[_TAG] == "secret" and hidden:
        scrubbed["value"] = scrubber.hidden(scrubbed["value"])
    if fields := {name: scrub(item, scrubber) for name, item in as_object(data.get("fields")).items()}:
        scrubbed["fields"] = {name: scrubber.hidden(item) if name in hidden else item for name, item in fields.items()}
    return scrubbed


def _encode(value: Any) -> Json:
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return cast(Json, value)
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: _encode(item) for key, item in value.items()}
    for name, (scalar, write, _) in _SCALARS.items():
        if _unfrozen(kind) is scalar:
            return {_TAG: name, "value": write(value), **({"hidden": ["value"]} if kind is SecretStr else {})}
    for name, container in (_COLLECTIONS | _MAPPINGS).items():
        if kind is container:
            items = map(list, value.items()) if name in _MAPPINGS else value
            return {_TAG: name, "value": _encode(sorted(items, key=repr) if "set" in name else list(items))}
    return _encode_instance(value)


def _encode_instance(value: object) -> Json:
    content: object = None
    fields: dict[str, object] = {}
    if isinstance(value, enum.Enum):
        kind, content = "enum", value.value
    elif isinstance(value, BaseException):
        # An OSError keeps its file name outside `args`.
        arguments = OSError.__reduce__(value)[1] if isinstance(value, OSError) else value.args
        kind, content, fields = "exception", list(arguments), vars(value)
    elif isinstance(value, BaseModel):
        kind, content, fields = "model", sorted(value.model_fields_set), dict(value)
    elif dataclasses.is_dataclass(value):
        declared = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        kind, fields = "dataclass", {**declared, **getattr(value, "__dict__", {})}
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        kind, content = "namedtuple", list(value)
    elif base := _plain_base(type(value)):
        kind, content, fields = (
            "subclass",
            str.__str__(value) if base is str else base(value),
            getattr(value, "__dict__", {}),
        )
        # A private class, such as the SDK's for the results of MCP tools, may be gone after an upgrade.
        is_private = type(value).__name__.startswith("_") or "<locals>" in type(value).__qualname__
        if is_private and all(name.startswith("_") for name in fields):
            return _encode(content)
    else:
        raise Unstorable(f"a {type(value).__qualname__} cannot be stored")
    name = f"{type(value).__module__}:{type(value).__qualname__}"
    if _find_class(name) is not type(value):
        raise Unstorable(f"{name} is not the class that its module holds under that name")
    parts: JsonObject = {
        "fields": {key: _encode(item) for key, item in fields.items()},
        "hidden": sorted(hidden_fields(value)),
    }
    return {_TAG: kind, "class": name, "value": _encode(content), **{key: part for key, part in parts.items() if part}}


def _plain_base(kind: type) -> type | None:
    """The standard library's own subclasses, such as defaultdict, hold more than their items and attributes."""
    base = next(base for base in kind.__mro__ if base.__module__ in sys.stdlib_module_names)
    return base if base in _BASES else None


def _decode(data: Json) -> Any:
    if isinstance(data, list):
        return [_decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if _TAG not in data:
        return {key: _decode(item) for key, item in data.items()}
    kind, content = data[_TAG], _decode(data["value"])
    if kind in _SCALARS:
        return _SCALARS[kind][2](content)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](content)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(content))
    fields = {name: _decode(item) for name, item in data.get("fields", {}).items()}
    return _decode_instance(kind, _find_class(data["class"]), content, fields)


def _decode_instance(kind: str, cls: Any, content: Any, fields: dict[str, Any]) -> object:
    instance: object
    if kind == "enum" and issubclass(cls, enum.Enum):
        return cls(content)
    if kind == "namedtuple" and issubclass(cls, tuple):
        return tuple.__new__(cls, content)
    if kind == "model" and issubclass(cls, BaseModel):
        if cls.__pydantic_root_model__:
            return cls.model_construct(fields["root"])
        return BaseModel.model_construct.__func__(cls, set(content), **fields)  # type: ignore[attr-defined]
    if (kind == "exception" and issubclass(cls, BaseException)) or (kind == "subclass" and _plain_base(cls)):
        builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        content = content if kind == "exception" else [content]
        instance = builtin.__new__(cls, *content)
        if builtin not in (str, tuple):
            builtin.__init__(instance, *content)
    elif kind == "dataclass" and dataclasses.is_dataclass(cls):
        instance = object.__new__(cls)  # type: ignore[arg-type]
    else:
        raise Unstorable(f"{cls.__qualname__} is not a {kind}")
    for name, item in fields.items():
        object.__setattr__(instance, name, item)
    return instance


def _find_class(name: str) -> type:
    module, _, qualified = name.partition(":")
    if "<locals>" in qualified:
        raise Unstorable(f"{qualified} is defined inside a function, so it could not be found again")
    found: object = sys.modules.get(module)
    for step in qualified.split("."):
        # Unlike getattr, this cannot set off a lazy import.
        found = getattr(found, "__dict__", {}).get(step)
    if not isinstance(found, type):
        raise Unstorable(f"{name} is not among the modules imported so far")
    return found

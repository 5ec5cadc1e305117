"""The type of a JSON value, and ways to read one whose shape nobody has checked."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import msgspec
import pydantic_core

# Read-only containers, so that a `list[str]` is one too. At run time they are always lists and dicts.
Json: TypeAlias = str | int | float | bool | Sequence["Json"] | Mapping[str, "Json"] | None
JsonObject: TypeAlias = dict[str, Json]


def as_object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Json]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def objects_in(value: object) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def load_json(text: str | bytes) -> Json:
    """The same value or error as from `json.loads`, sooner."""
    try:
        value: Json = msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        value = json.loads(text)  # It also reads NaN, and half of a surrogate pair.
    return value


def dump_json(value: Json) -> bytes:
    try:
        return pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:
        return json.dumps(value).encode()  # Only an escape can carry a lone surrogate.


def private_copy(value: object) -> Json:
    """Requests and replies share structure, which a test must not be able to change."""
    copied: Json = json.loads(json.dumps(value))
    return copied


def whole_numbers(value: Json) -> Json:
    """JSON has one kind of number, so 1.0 is 1. True is not."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value

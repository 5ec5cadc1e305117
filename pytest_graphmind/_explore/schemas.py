"""What a request says of a tool's arguments."""

from __future__ import annotations

from jsonschema import Draft202012Validator
from referencing import Registry

from .._base.json_values import JsonObject, as_list, as_object
from .._wire.dialects import dialect_of
from .._wire.request import Request


def _declaration(request: Request, tool: str) -> JsonObject:
    dialect = dialect_of(request)
    definition = next((offer.definition for offer in dialect.tools(request) if offer.name == tool), {})
    # One dialect keeps it a level further down.
    places = (definition, *map(as_object, definition.values()))
    return next((place for place in places if as_object(place.get(dialect.VOCABULARY.schema))), {})


def schema_of(request: Request, tool: str) -> JsonObject:
    return as_object(_declaration(request, tool).get(dialect_of(request).VOCABULARY.schema))


def is_strict(request: Request, tool: str) -> bool:
    """Whether the API holds the arguments of a finished call to the schema."""
    return _declaration(request, tool).get("strict") is True


def complaints(arguments: JsonObject, schema: JsonObject) -> list[str]:
    """The names of the arguments that are missing or do not fit."""
    missing = [str(name) for name in as_list(schema.get("required")) if name not in arguments]
    try:
        # With a registry of its own, it fetches no schema that this one refers to.
        errors = list(Draft202012Validator(schema, registry=Registry()).iter_errors(arguments))
    except Exception:  # A schema that cannot be read proves nothing.
        return []
    return list(dict.fromkeys(missing + [str(error.path[0]) for error in errors if error.path]))

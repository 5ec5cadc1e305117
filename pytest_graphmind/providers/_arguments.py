"""Draws arguments that fit a tool's JSON Schema.

pydantic and the SDK write the 2020-12 dialect. hypothesis-jsonschema reads draft 7 without recursion, so it gets a
translation, and each value that it draws is checked against the original.
"""

from __future__ import annotations

import base64
import ipaddress
import json
from functools import partial

import jsonschema
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from .._base.json_values import Json, JsonObject, as_list, as_object, private_copy
from ..errors import UsageError

_DEPTHS = range(3, 9)
_HOLD_SCHEMAS = (
    *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf"),
    *("prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"),
)
_HOLD_NAMED_SCHEMAS = ("dependencies", "dependentRequired", "dependentSchemas", "patternProperties", "properties")
_ADD_PROPERTIES = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependencies", "dependentRequired", "dependentSchemas"}
_NOT_DRAWN_FROM = ("$anchor", "$defs", "$id", "$schema", "default", "definitions", "description", "title")


def _formats() -> dict[str, st.SearchStrategy[str]]:
    """The formats that pydantic writes and hypothesis-jsonschema lacks."""
    v4, v6 = (st.ip_addresses(v=version) for version in (4, 6))
    addresses = {"ipv4": v4, "ipv6": v6, "ipvany": v4 | v6}
    encoded = st.text().map(str.encode)
    return {
        "uuid": st.uuids().map(str),
        **{f"uuid{version}": st.integers(0, 2**128 - 1).map(partial(_uuid, version)) for version in range(1, 9)},
        "duration": st.integers(0, 10**8).map("PT{}S".format),
        "base64": encoded.map(lambda data: base64.b64encode(data).decode()),
        "base64url": encoded.map(lambda data: base64.urlsafe_b64encode(data).decode()),
        "json-string": (st.integers() | st.text()).map(json.dumps),
        "ipvanyaddress": addresses["ipvany"].map(str),
        **{f"{kind}network": each.map(ipaddress.ip_network).map(str) for kind, each in addresses.items()},
        **{f"{kind}interface": each.map(ipaddress.ip_interface).map(str) for kind, each in addresses.items()},
    }


def _uuid(version: int, bits: int) -> str:
    digits = f"{bits:032x}"
    return f"{digits[:8]}-{digits[8:12]}-{version}{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


class _Recursive(Exception):
    pass


class _Translation:
    """Follows references `depth` deep. With no depth, it follows all of them and raises at a cycle."""

    def __init__(self, root: JsonObject, depth: int | None) -> None:
        self._resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        self._depth = depth

    def of(self, node: Json, followed: tuple[str, ...] = (), alone: bool = True) -> Json:
        """`alone` says that no other schema describes properties of the same object."""
        if isinstance(node, list):
            return [self.of(item, followed, alone) for item in node]
        if not isinstance(node, dict):
            return node
        schema: JsonObject = {key: value for key, value in node.items() if key not in _NOT_DRAWN_FROM}
        # Left open, most of what is drawn would be made-up names, which is not how models go wrong.
        described = as_object(schema.get("properties"))
        closed = alone and described and all(name in described for name in as_list(schema.get("required")))
        if closed and not _ADD_PROPERTIES & schema.keys():
            schema.setdefault("additionalProperties", False)
        shared = not alone or "properties" in schema or len(_ADD_PROPERTIES & schema.keys()) > 1
        for key in schema.keys() & _HOLD_SCHEMAS:
            same_object = key in ("allOf", "not", "if", "then", "else") or (key in ("anyOf", "oneOf") and shared)
            schema[key] = self.of(schema[key], followed, not same_object)
        for key in schema.keys() & _HOLD_NAMED_SCHEMAS:
            named = as_object(schema[key]).items()
            schema[key] = {name: self.of(each, followed, not key.startswith("depend")) for name, each in named}
        _to_draft_7(schema)
        if not isinstance(reference := schema.pop("$ref", None), str):
            return schema
        if self._depth is None and reference in followed:
            raise _Recursive
        if len(followed) == self._depth:
            return False
        target = self.of(self._resolver.lookup(reference).contents, (*followed, reference), not shared)
        return {"allOf": [target, schema]} if schema else target


def _to_draft_7(schema: JsonObject) -> None:
    for new, old in (("unevaluatedItems", "items"), ("unevaluatedProperties", "additionalProperties")):
        if new in schema and not _ADD_PROPERTIES & schema.keys():
            schema.setdefault(old, schema.pop(new))
    if "prefixItems" in schema:
        schema["additionalItems"], schema["items"] = schema.get("items", True), schema.pop("prefixItems")
    for key in ("dependencies", "dependentRequired", "dependentSchemas"):
        for name, needed in as_object(schema.pop(key, None)).items():
            either: list[Json] = [
                {"properties": {name: False}},
                {"required": needed} if isinstance(needed, list) else needed,
            ]
            schema["allOf"] = [*as_list(schema.get("allOf")), {"anyOf": either}]
    # pydantic writes a Decimal as a number or a string, and does not say which strings.
    if [as_object(each).get("type") for each in as_list(schema.get("anyOf"))[:2]] == ["number", "string"]:
        number, _, *others = as_list(schema["anyOf"])
        schema["anyOf"] = [number, *others]
    # pydantic needs the tag of a union, even where it has a default.
    if tag := as_object(schema.pop("discriminator", None)).get("propertyName"):
        schema["required"] = [*dict.fromkeys([*as_list(schema.get("required")), tag])]
    if schema.get("contentMediaType") == "application/json":
        schema.setdefault("format", "json-string")
    if "propertyNames" in schema:
        schema["propertyNames"] = {"allOf": [schema["propertyNames"]], "type": "string"}
    # Much faster to draw from, and the check against the original drops a value that fits twice.
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")


def arguments_for(tool: str, schema: JsonObject) -> st.SearchStrategy[JsonObject]:
    schema = as_object(private_copy(schema))
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    if not dialect(dialect.META_SCHEMA).is_valid(schema):
        dialect = jsonschema.Draft7Validator  # Older schemas seldom name their dialect.
    try:
        dialect.check_schema(schema)
        # As shallow as the schema allows, because the translation grows with each level.
        for depth in (None, *_DEPTHS):
            try:
                translated = _Translation(schema, depth).of(schema)
            except _Recursive:
                continue
            drawn = from_schema(translated, custom_formats=_formats())  # type: ignore[arg-type]
            if not drawn.is_empty:
                # An empty registry, or a remote $ref would be fetched.
                return drawn.map(as_object).filter(dialect(schema, registry=Registry()).is_valid)
    except jsonschema.SchemaError as error:
        raise UsageError(f"the schema of {tool!r} is not valid at {error.json_path}: {error.message}") from None
    except Unresolvable as error:
        raise UsageError(f"the schema of {tool!r} refers to {error.ref!r}, which it does not hold") from None
    raise UsageError(f"no arguments can be drawn that fit the schema of {tool!r}")

"""Offers typed Python functions to a model, and runs its calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from .._base.io import IO, unboxed
from .._base.json_values import JsonObject
from ..errors import UsageError
from ._provider import IN_THREAD
from ._types import ToolCall
from ._wrapper import is_vendor_failure


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_of(model: type[pydantic.BaseModel]) -> JsonObject:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    if "$ref" in schema:  # A recursive model; the API wants an object at the root.
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    schema.pop("title", None)
    return schema


def problems(error: pydantic.ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or '$'}: {each['msg']}" for each in error.errors())


def result(call: ToolCall, content: str, *, is_error: bool = False) -> JsonObject:
    block: JsonObject = {"type": "tool_result", "tool_use_id": call.id, "content": content}
    return {**block, "is_error": True} if is_error else block


def needs_arun(name: str) -> UsageError:
    return UsageError(f"the tool {name!r} is async, so use `await agent.arun(...)`")


class Tool:
    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._function = function = getattr(function, "func", function) if hasattr(function, "to_dict") else function
        self.is_async = inspect.iscoroutinefunction(function)
        try:
            self._arguments = _arguments_model(function)
            schema = schema_of(self._arguments)
        except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
            raise UsageError(f"the tool {name!r} cannot be described to a model: {error}") from None
        description = inspect.getdoc(getattr(function, "func", function))
        self.definition: dict[str, object] = {
            "name": name,
            **({"description": description} if description else {}),
            "input_schema": schema,
        }

    async def run(self, io: IO, call: ToolCall) -> JsonObject:
        """The model hears of a tool's failure, so that it can try something else."""
        __tracebackhide__ = True
        try:
            parsed = self._arguments.model_validate(call.input)
        except pydantic.ValidationError as error:
            return result(call, f"Invalid arguments. {problems(error)}", is_error=True)
        fields = self._arguments.model_fields.items()
        arguments = {str(field.alias): getattr(parsed, key) for key, field in fields if field.alias in call.input}
        try:
            runner = IN_THREAD if io.is_async and not self.is_async else io
            value = await runner.call(self._function, **arguments, **(parsed.model_extra or {}))
            if inspect.isawaitable(value):
                if not io.is_async:
                    getattr(value, "close", lambda: None)()  # Or Python warns that it was never awaited.
                    raise needs_arun(call.name)
                value = await value
        except Exception as error:
            if not is_vendor_failure(error):
                raise
            failure = unboxed(error)
            return result(call, f"{type(failure).__name__}: {failure}".removesuffix(": "), is_error=True)
        return result(call, value if isinstance(value, str) else pydantic_core.to_json(value, fallback=str).decode())


def _arguments_model(function: Callable[..., object]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    config = pydantic.ConfigDict(extra="forbid")
    for index, parameter in enumerate(inspect.signature(function, eval_str=True).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            config["extra"] = "allow"
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"a model passes arguments by name, and {parameter.name!r} is positional-only")
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            # By alias, since a parameter may be called `schema`, `json` or `_id`, which a field may not.
            fields[f"field_{index}"] = (annotation, pydantic.Field(default, alias=parameter.name))
    return pydantic.create_model("Arguments", __config__=config, **fields)

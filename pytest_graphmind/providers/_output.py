"""The shape that an agent's answer must have."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

import jsonschema
import pydantic
from referencing import Registry

from .._base.json_values import Json
from ..errors import UsageError
from ._tools import problems, schema_of
from ._types import AgentError, Response

ANSWER_TOOL = "final_answer"
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*)^```", re.DOTALL | re.MULTILINE)


class Output:
    def __init__(self, schema: Mapping[str, object] | type[pydantic.BaseModel]) -> None:
        self._model = None
        self._schema: Mapping[str, object]
        if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
            self._model, self._schema = schema, schema_of(schema)
        elif isinstance(schema, Mapping):
            self._schema = schema = dict(schema)
            dialect = jsonschema.validators.validator_for(self._schema)
            try:
                dialect.check_schema(schema)
            except jsonschema.SchemaError as error:
                raise UsageError(f"output_schema is not valid at {error.json_path}: {error.message}") from None
            # An empty registry, or a remote $ref would be fetched.
            self._validator = dialect(schema, registry=Registry())
        else:
            raise UsageError(f"output_schema takes a JSON Schema or a pydantic model class, not {schema!r}")

    def instruction(self) -> str:
        schema = json.dumps(self._schema, ensure_ascii=False, sort_keys=True)
        return f"Give your final answer as JSON alone, with no other text. It must match this JSON Schema:\n{schema}"

    def tool(self) -> dict[str, object]:
        schema = {"type": "object", **self._schema}
        if schema["type"] != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
            raise UsageError("strategy='tool-forced' needs a schema for one kind of object; use strategy='instruct'")
        return {"name": ANSWER_TOOL, "description": "Give your final answer.", "input_schema": schema}

    def from_text(self, response: Response) -> object:
        __tracebackhide__ = True
        fenced = _FENCED.search(response.text)
        try:
            # NaN and Infinity are not JSON, and `int` refuses them.
            value = json.loads(fenced[1] if fenced else response.text, parse_constant=int)
        except ValueError:
            message = f"the answer is not JSON: {response.text!r:.200}"
            raise AgentError(message, response=response) from None
        return self.checked(value, response)

    def checked(self, value: Json, response: Response) -> object:
        __tracebackhide__ = True
        if self._model:
            try:
                return self._model.model_validate_json(json.dumps(value))
            except pydantic.ValidationError as error:
                problem = problems(error)
        elif mismatch := jsonschema.exceptions.best_match(self._validator.iter_errors(value)):
            problem = f"{mismatch.json_path}: {mismatch.message}"
        else:
            return value
        raise AgentError(f"the answer does not match output_schema. {problem}", response=response)

"""Hypothesis strategies for what goes wrong around an agent, and for what a model says to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

from ._base.event_log import STEP
from ._base.json_values import JsonObject
from ._engine.state.calls import Point
from ._explore.mishaps import MODEL_FAULTS, TOOL_FAULTS, Abort, Failure, FaultPlan, Order, Step
from ._intercept.sdk.toolsets import is_sdk_tool
from ._intercept.tools import name_of
from ._wire.anthropic.replies import reply, tool_use
from ._wire.dialects import DEFAULT
from ._wire.faults import cut_stream, stream_error
from ._wire.meaning import Reply
from .errors import UsageError

_SCHEMA = DEFAULT.VOCABULARY.schema

__all__ = ["replies", "scripts"]

T = TypeVar("T")
_Tools = Mapping[str, object] | Iterable[object]
_POINTS: list[Point] = ["before", "after", "error"]
_MOST_EVENTS = 40
_MOST_ORDERED = 4
# A tool's fault lets the run go on, so it leaves the other steps a chance. Most of the rest end it.
_KINDS = [*["tool fault"] * 5, "model fault", "broken stream", "tool order", "step abort", "tool abort"]
_RARELY = [False, False, False, True]


def scripts(tools: _Tools = (), *, max_calls: int = 3, max_size: int = 3) -> st.SearchStrategy[FaultPlan]:
    """Up to `max_size` faults, aborts and finishing orders, each at one of the first `max_calls` calls of a node.

    `tools` holds names, functions, `@beta_tool` objects or definitions, or is a mapping by name.
    """
    _check_counts(max_calls=max_calls, max_size=max_size)
    nodes = [f"tool:{name}" for name in _by_name(tools)]
    # Two orders could contradict each other.
    steps = st.lists(
        _steps(nodes, max_calls), max_size=max_size, unique_by=lambda step: isinstance(step, Order) or step.source
    )
    return steps.map(lambda drawn: FaultPlan(tuple(drawn)))


@st.composite
def _steps(draw: st.DrawFn, nodes: list[str], max_calls: int) -> Step:
    def pick(choices: Sequence[T]) -> T:
        return draw(st.sampled_from(choices))

    calls = range(1, max_calls + 1)
    # Most tools are called once, so a step that names a later call usually tests nothing.
    tool_calls = [1] * 2 * max_calls + [*calls]
    match pick(_KINDS if nodes else [kind for kind in _KINDS if "tool" not in kind]):
        case "tool fault":
            after_body = draw(st.booleans())
            error = pick([error for error, after in TOOL_FAULTS if after == after_body])
            return Failure(pick(nodes), pick(tool_calls), error, after_body=after_body, lasting=pick(_RARELY))
        case "model fault":
            return Failure(STEP, pick(calls), *pick(MODEL_FAULTS), lasting=pick(_RARELY))
        case "broken stream":
            return Failure(STEP, pick(calls), pick([cut_stream, stream_error])(draw(st.integers(0, _MOST_EVENTS))))
        case "step abort":
            return Abort(STEP, pick(calls), pick(_POINTS))
        case "tool abort":
            return Abort(pick(nodes), pick(tool_calls), pick(_POINTS))
    # A name that comes twice stands for two calls of one tool.
    names = draw(st.permutations(nodes)) + nodes * (len(nodes) == 1 or pick(_RARELY))
    return Order(tuple(names[: draw(st.integers(2, _MOST_ORDERED))]))


def replies(tools: _Tools = (), *, max_tool_calls: int = 3) -> st.SearchStrategy[Reply]:
    """One reply for `gm.answer`: text, calls of these tools with arguments that fit their schemas, or both.

    `tools` holds definitions, `@beta_tool` objects or typed functions, or maps names to functions or JSON Schemas.
    """
    _check_counts(max_tool_calls=max_tool_calls)
    # The API sends no blank text, and would refuse it in the next request.
    texts = st.text(min_size=1, max_size=80).map(lambda text: text if text.strip() else f"{text}.")
    uses = [st.builds(tool_use, st.just(name), _arguments(name, tool)) for name, tool in _by_name(tools).items()]
    if not uses:
        return texts.map(reply)
    calls = st.lists(st.one_of(uses), min_size=1, max_size=max_tool_calls)
    return texts.map(reply) | st.builds(lambda said, asked: reply(*said, *asked), st.lists(texts, max_size=1), calls)


def _by_name(tools: _Tools) -> dict[str, object]:
    if isinstance(tools, Mapping):
        return {f"{name}": tool for name, tool in tools.items()}
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise UsageError(f"tools= takes a list or a mapping of tools, not {tools!r}")
    named: dict[str, object] = {}
    for tool in tools:
        if isinstance(tool, str):
            named[tool.removeprefix("tool:")] = None
        elif not isinstance(tool, Mapping):
            named[name_of(tool)] = tool
        elif not isinstance(tool.get("name"), str) and "type" not in tool:
            raise UsageError(f"the definition of a tool has a name, but this has none: {tool!r}")
        elif tool.get("type") == "function":  # OpenAI's, whose Chat Completions nests it.
            function = tool.get("function", tool)
            named[function["name"]] = function.get("parameters") or {}
        elif _SCHEMA in tool or "type" not in tool:  # The API runs any other itself.
            named[tool["name"]] = tool
    return named


def _arguments(name: str, tool: Any) -> st.SearchStrategy[JsonObject]:
    from .providers._arguments import arguments_for

    if is_sdk_tool(tool):
        tool = tool.to_dict()
    elif callable(tool):
        from .providers._tools import Tool

        tool = Tool(name, tool).definition
    schema = tool.get(_SCHEMA, tool) if isinstance(tool, Mapping) else None
    if not isinstance(schema, Mapping) or ("name" in tool and _SCHEMA not in tool):
        raise UsageError(f"replies() needs the schema of {name!r}; pass its definition or its typed function")
    return arguments_for(name, {**schema, "type": "object"})


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            raise UsageError(f"{name}= is a whole number from 1 up, not {count!r}")

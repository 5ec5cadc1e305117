"""What we know of the tools of LangChain, pydantic-ai and Strands, without importing them."""

from __future__ import annotations

import copy
import inspect
import re
import sys
import typing
from collections.abc import Callable
from types import FunctionType
from typing import Any

_CONTEXT_TYPE = re.compile(
    r"pydantic_ai[\w.]*\.RunContext\b|\bagents\.[\w.]*\.(RunContextWrapper|ToolContext)\b"
    r"|lang(chain|graph)[\w.]*\.(Injected\w+|ToolRuntime|RunnableConfig|\w*CallbackManager\w*)\b"
)
_TOOL_CLASSES = (
    ("langchain_core.tools.base", "BaseTool"),
    ("pydantic_ai.tools", "Tool"),
    ("strands.types.tools", "AgentTool"),
    ("strands.agent.agent", "Agent"),
)
_STRANDS_FUNCTION = "strands.tools.decorator", "DecoratedFunctionTool"
# Where their objects keep the function that they run.
_FUNCTIONS = ("func", "coroutine", "function", "_tool_func")


def _is_a(tool: object, module: str, name: str) -> bool:
    return isinstance(tool, getattr(sys.modules.get(module), name, ()))


def is_framework_tool(tool: object) -> bool:
    return type(tool) is not FunctionType and any(_is_a(tool, module, name) for module, name in _TOOL_CLASSES)


def framework_name(tool: Any) -> object:
    return tool.tool_name if _is_a(tool, *_STRANDS_FUNCTION) else tool.name


def functions_of(tool: object) -> list[Callable[..., object]]:
    return [function for name in _FUNCTIONS if callable(function := getattr(tool, name, None))]


def obstacle(tool: object) -> str | None:
    """Why a framework's tool cannot be gated."""
    functions = functions_of(tool)
    # The function of any other Strands tool takes the whole state of the agent for its arguments.
    if not functions or (hasattr(tool, "_tool_func") and not _is_a(tool, *_STRANDS_FUNCTION)):
        return "its framework runs it through methods of its own"
    if any(map(inspect.isasyncgenfunction, functions)):
        return "it is a generator, so its body runs after its call has returned"
    return None


def with_gates(tool: Any, gate: Callable[[Callable[..., object], list[str]], object]) -> object:
    """A copy of the tool whose functions have been through `gate`, each with its context parameters."""
    twin = copy.copy(tool)
    for name in _FUNCTIONS:
        if function := getattr(tool, name, None):
            setattr(twin, name, gate(function, context_parameters(function) + _strands_context(tool)))
    if hasattr(tool, "function_schema"):
        twin.function_schema = copy.copy(tool.function_schema)
        twin.function_schema.function = twin.function
    return twin


def _strands_context(tool: object) -> list[str]:
    """Strands fills parameters in by their names, not by their types."""
    if not _is_a(tool, *_STRANDS_FUNCTION):
        return []
    return ["agent", *filter(None, [getattr(getattr(tool, "_metadata", None), "_context_param", None)])]


def context_parameters(function: Callable[..., object]) -> list[str]:
    """The parameters that a framework fills in. They differ on every run, and can hold the app's secrets."""
    if sys.modules.keys().isdisjoint(("pydantic_ai", "langchain_core", "agents")):
        return []
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except Exception:  # Evaluating an annotation can raise anything, and then no framework can read it either.
        return []
    return [name for name, hint in hints.items() if _CONTEXT_TYPE.search(repr(hint))]

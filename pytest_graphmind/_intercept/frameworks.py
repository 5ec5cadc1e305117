"""What we know of the tools of LangChain and pydantic-ai, without importing either."""

from __future__ import annotations

import copy
import re
import sys
import typing
from collections.abc import Callable
from typing import Any

_CONTEXT_TYPE = re.compile(
    r"pydantic_ai[\w.]*\.RunContext\b"
    r"|lang(chain|graph)[\w.]*\.(Injected\w+|ToolRuntime|RunnableConfig|\w*CallbackManager\w*)\b"
)


def _is_a(tool: object, module: str, name: str) -> bool:
    return isinstance(tool, getattr(sys.modules.get(module), name, ()))


def is_framework_tool(tool: object) -> bool:
    """One that is built on functions. A subclass with a `_run` of its own is not."""
    if _is_a(tool, "langchain_core.tools.base", "BaseTool"):
        return bool(getattr(tool, "func", None) or getattr(tool, "coroutine", None))
    return _is_a(tool, "pydantic_ai.tools", "Tool")


def with_gates(tool: Any, gate: Callable[[Callable[..., object]], object]) -> object:
    """A copy of the tool whose functions have been through `gate`."""
    twin = copy.copy(tool)
    for name in ("func", "coroutine", "function"):
        if function := getattr(tool, name, None):
            setattr(twin, name, gate(function))
    if hasattr(tool, "function_schema"):
        twin.function_schema = copy.copy(tool.function_schema)
        twin.function_schema.function = twin.function
    return twin


def context_parameters(function: Callable[..., object]) -> list[str]:
    """The parameters that a framework fills in. They differ on every run, and can hold the app's secrets."""
    if "pydantic_ai" not in sys.modules and "langchain_core" not in sys.modules:
        return []
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except Exception:  # Evaluating an annotation can raise anything, and then no framework can read it either.
        return []
    return [name for name, hint in hints.items() if _CONTEXT_TYPE.search(repr(hint))]

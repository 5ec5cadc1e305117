"""LangChain and LangGraph. The gates are around `_run`, so that its own handling of results and errors applies."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

from ..._engine.session import Session
from ..owners import Patch
from ..tool_objects import context_parameters, functions_of
from ..tools import Namer
from .seam import Passing, around, gated, requires


def targets() -> Iterator[Patch]:
    from langchain_core.tools.base import BaseTool

    requires(BaseTool, "_run", "_arun", "_filter_injected_args")
    yield BaseTool, "run", around(partial(_run, "_run"))
    yield BaseTool, "arun", around(partial(_run, "_arun"))


def model_targets() -> Iterator[Patch]:
    from langchain_core.language_models.chat_models import BaseChatModel

    for name in ("generate", "agenerate", "stream", "astream"):
        yield BaseChatModel, name, around(_ask)


def _run(
    method: str, session: Session, original: Callable[..., object], tool: Any, /, *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    functions = functions_of(tool)
    hidden = ["run_manager", *context_parameters(tool._run), *context_parameters(tool._arun)]
    name_arguments = Namer(functions[0] if functions else tool._run, hidden)

    def describe(*given: object, **named: object) -> Passing:
        arguments = tool._filter_injected_args(name_arguments(given, named))
        parts = (tool, tool._run, tool._arun, *functions)
        return Passing(__name__, tool.name, arguments, kwargs.get("tool_call_id"), parts)

    session.see_tool(tool.name)  # Also if its arguments are then refused.
    # The body stays bound to the tool itself, whose state it may change.
    twin, body = copy.copy(tool), getattr(tool, method)
    vars(twin)[method] = gated(session, body if method == "_run" else _as_async(body), describe)
    return original(twin, *args, **kwargs)


def _as_async(function: Any) -> Any:
    """A decorator may have hidden that `_arun` is a coroutine function."""
    if inspect.iscoroutinefunction(function):
        return function

    async def awaited(*args: object, **kwargs: object) -> object:
        return await function(*args, **kwargs)

    return wraps(function)(awaited)


def _ask(session: Session, original: Callable[..., object], /, *args: object, **kwargs: Any) -> object:
    """A model is only given schemas, which the agent may as well answer with plain functions."""
    __tracebackhide__ = True
    for tool in kwargs.get("tools") or ():
        if isinstance(tool, dict) and isinstance(name := tool.get("function", tool).get("name"), str):
            session.see_tool(name, presumed=True)
    return original(*args, **kwargs)

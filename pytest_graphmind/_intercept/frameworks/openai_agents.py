"""openai-agents. The gates are inside its handling of failures, so that an error is still an error to them."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from types import CellType, FunctionType
from typing import Any
from urllib.parse import urlsplit

from ..._engine.session import Session
from ..network import is_closed_to
from ..owners import Patch
from ..tools import Namer
from .seam import Passing, around, gated, requires, through_async

_INVOKE = "_invoke_function_tool_with_metadata"
# Where `function_tool` keeps the user's function.
_FUNCTION = "the_func"


def targets() -> Iterator[Patch]:
    from agents import AgentBase, tool
    from agents.run_internal import tool_execution
    from agents.tracing.processors import BatchTraceProcessor

    requires(tool, "_FailureHandlingFunctionToolInvoker")
    yield tool, _INVOKE, around(_invoke)
    yield tool_execution, _INVOKE, around(_invoke)
    yield AgentBase, "get_all_tools", around(_list)
    for name in ("on_trace_start", "on_span_end"):
        yield BatchTraceProcessor, name, around(_upload)


def _upload(
    session: Session, original: Callable[..., None], processor: Any, /, *args: object, **kwargs: object
) -> None:
    """It uploads traces by default, some seconds later or at exit, when no test is left that could be refused."""
    endpoint = getattr(getattr(processor, "_exporter", None), "endpoint", "")
    if not is_closed_to(session, urlsplit(str(endpoint)).hostname or ""):
        original(processor, *args, **kwargs)


async def _list(session: Session, original: Callable[..., Awaitable[Any]], agent: Any, /, *args: Any, **kw: Any) -> Any:
    __tracebackhide__ = True
    from agents import FunctionTool, Handoff

    tools = await original(agent, *args, **kw)
    for tool in tools:
        if isinstance(tool, FunctionTool):
            session.see_tool(tool.name)
    for target in getattr(agent, "handoffs", ()):
        name = target.tool_name if isinstance(target, Handoff) else Handoff.default_tool_name(target)
        session.journal.tools.steering.add(name)
    return tools


def _invoke(session: Session, original: Callable[..., object], /, *, function_tool: Any, **options: Any) -> object:
    __tracebackhide__ = True
    twin, invoker = copy.copy(function_tool), function_tool.on_invoke_tool
    passing = Passing(__name__, twin.name, {}, options["context"].tool_call_id)
    if hasattr(invoker, "_invoke_tool_impl"):
        twin.on_invoke_tool = copy.copy(invoker)
        twin.on_invoke_tool._invoke_tool_impl = _with_gates(session, passing, invoker._invoke_tool_impl)
    else:
        twin.on_invoke_tool = _with_gates(session, passing, invoker)
    return original(function_tool=twin, **options)


def _with_gates(session: Session, passing: Passing, invoke: Callable[[object, str], Awaitable[object]]) -> object:
    """Around the user's function if there is one, so that arguments are checked before a result is served for them."""
    if isinstance(invoke, FunctionType) and _FUNCTION in invoke.__code__.co_freevars:
        cells = dict(zip(invoke.__code__.co_freevars, invoke.__closure__ or (), strict=True))
        cells[_FUNCTION] = CellType(_gated_function(session, passing, cells[_FUNCTION].cell_contents))
        twin = FunctionType(invoke.__code__, invoke.__globals__, None, invoke.__defaults__, (*cells.values(),))
        return functools.wraps(invoke)(twin)

    @functools.wraps(invoke)
    async def gate(context: object, text: str) -> object:
        __tracebackhide__ = True
        call = passing._replace(arguments=_arguments(text), parts=(invoke,))
        return await through_async(session, call, functools.partial(invoke, context, text))

    return gate


def _gated_function(session: Session, passing: Passing, function: Callable[..., object]) -> object:
    from agents import RunContextWrapper

    name_arguments = Namer(function, [])

    def describe(*args: object, **kwargs: object) -> Passing:
        named = name_arguments(args, kwargs).items()
        arguments = {name: value for name, value in named if not isinstance(value, RunContextWrapper)}
        return passing._replace(arguments=arguments, parts=(function,))

    return gated(session, function, describe)


def _arguments(text: str) -> dict[str, object]:
    try:
        given = json.loads(text or "{}")
    except ValueError:
        given = text
    return given if isinstance(given, dict) else {"input": given}

"""openai-agents. The gates are inside its handling of failures, so that an error is still an error to them."""

from __future__ import annotations

import copy
import json
from collections.abc import Awaitable, Callable, Iterator
from functools import partial, wraps
from typing import Any

from ..._engine.session import Session
from ..owners import Patch
from .seam import Passing, around, requires, through_async

_INVOKE = "_invoke_function_tool_with_metadata"


def targets() -> Iterator[Patch]:
    from agents import AgentBase, tool
    from agents.run_internal import tool_execution

    requires(tool, "_FailureHandlingFunctionToolInvoker")
    yield tool, _INVOKE, around(_invoke)
    yield tool_execution, _INVOKE, around(_invoke)
    yield AgentBase, "get_all_tools", around(_list)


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
    function = invoker._get_wrapped_callable() if hasattr(invoker, "_get_wrapped_callable") else invoker
    invoke = getattr(invoker, "_invoke_tool_impl", invoker)

    @wraps(invoke)
    async def gate(context: object, text: str) -> object:
        __tracebackhide__ = True
        body = partial(invoke, context, text)
        if _is_refused(invoker, text, twin.name):
            return await body()
        passing = Passing(__name__, twin.name, _arguments(text), options["context"].tool_call_id, (function,))
        return await through_async(session, passing, body)

    if invoke is invoker:
        twin.on_invoke_tool = gate
    else:
        twin.on_invoke_tool = copy.copy(invoker)
        twin.on_invoke_tool._invoke_tool_impl = gate
    return original(function_tool=twin, **options)


def _is_refused(invoker: Any, text: str, name: str) -> bool:
    """Arguments that do not fit the schema never reach a body, so no result may be served or injected for them."""
    from agents import ModelBehaviorError

    try:
        if hasattr(invoker, "prepare_arguments"):
            invoker.prepare_arguments(text, name)
    except ModelBehaviorError:
        return True
    return False


def _arguments(text: str) -> dict[str, object]:
    try:
        given = json.loads(text or "{}")
    except ValueError:
        given = text
    return given if isinstance(given, dict) else {"input": given}

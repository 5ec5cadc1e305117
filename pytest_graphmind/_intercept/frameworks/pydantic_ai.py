"""pydantic-ai. The gates are at the innermost toolset, beneath approvals, hooks and the counting of retries."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from ..._engine.session import Session
from ..owners import Patch
from .seam import SEAMS, Passing, around, requires, through_async


def targets() -> Iterator[Patch]:
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

    requires(AbstractToolset, "apply")
    yield FunctionToolset, "call_tool", around(_call)
    yield ToolManager, "for_run_step", around(_prepare)


async def _prepare(
    session: Session, original: Callable[..., Awaitable[Any]], /, *args: object, **kwargs: object
) -> Any:
    __tracebackhide__ = True
    manager = await original(*args, **kwargs)
    manager.toolset.apply(_adopt)
    for name, tool in manager.tools.items():
        if tool.tool_def.kind == "output":
            session.journal.tools.steering.add(name)
        elif tool.tool_def.kind != "external":
            # A toolset that wraps others may add tools of its own, and answer them itself.
            session.see_tool(name, presumed=not hasattr(_source(tool), "call_func"))
    return manager


def _adopt(toolset: object) -> None:
    if not hasattr(toolset, "wrapped"):
        SEAMS.add([(type(toolset), "call_tool", around(_call))])


def _source(tool: Any) -> object:
    return _source(tool.source_tool) if hasattr(tool, "source_tool") else tool


async def _call(
    session: Session,
    original: Callable[..., Awaitable[object]],
    /,
    toolset: object,
    name: str,
    tool_args: dict[str, object],
    ctx: Any,
    tool: Any,
) -> object:
    __tracebackhide__ = True
    body = partial(original, toolset, name, tool_args, ctx, tool)
    if tool.tool_def.kind == "output":
        return await body()
    declared = getattr(toolset, "tools", None)
    own = declared.get(name) if isinstance(declared, dict) else None
    function = getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)
    return await through_async(session, Passing(__name__, name, tool_args, ctx.tool_call_id, (own, function)), body)

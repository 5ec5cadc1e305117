"""The tools of the Anthropic SDK's runners. The gates are around `call`, which every version has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..._engine.session import Session
from ..owners import Patch
from ..sdk.toolsets import is_sdk_tool, is_toolset
from ..tools import note_members, sdk_tool_arguments
from .seam import SEAMS, Passing, around, through


def targets() -> Iterator[Patch]:
    from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool, _beta_runner

    yield BetaFunctionTool, "call", around(_call)
    yield BetaAsyncFunctionTool, "call", around(_call)
    yield _beta_runner.BaseToolRunner, "__init__", around(_adopt)
    if hasattr(_beta_runner.BaseToolRunner, "add_tools"):
        yield _beta_runner.BaseToolRunner, "add_tools", around(_adopt)


def session_targets() -> Iterator[Patch]:
    from anthropic.lib.tools._beta_session_runner import SessionToolRunner

    yield SessionToolRunner, "__init__", around(_adopt)


def _adopt(session: Session, original: Callable[..., None], runner: Any, /, *args: object, **kwargs: object) -> None:
    """Built-in tools and toolsets are classes of the user's own, each with its own `call`."""
    __tracebackhide__ = True
    original(runner, *args, **kwargs)
    for tool in filter(is_sdk_tool, _tools_of(runner)):
        if inspect.isfunction(type(tool).call):
            SEAMS.add([(type(tool), "call", around(_call_member if is_toolset(tool) else _call))])
        for name in note_members(session, tool) if is_toolset(tool) else [tool.name]:
            session.see_tool(name)


def _tools_of(runner: Any) -> Iterable[Any]:
    # An older SDK's runner has `_tools_by_name`, and that of a session `tools`.
    named = runner._runnable_tools() if hasattr(runner, "_runnable_tools") else getattr(runner, "_tools_by_name", {})
    return [*named.values(), *getattr(runner, "_toolsets_by_family", {}).values(), *getattr(runner, "tools", ())]


def _call(session: Session, original: Callable[..., object], tool: Any, /, input: object) -> object:
    __tracebackhide__ = True
    parts = (tool, getattr(tool, "func", None))
    passing = Passing(__name__, tool.name, sdk_tool_arguments((input,), {}), parts=parts)
    return through(session, passing, partial(original, tool, input), inspect.iscoroutinefunction(original))


def _call_member(
    session: Session, original: Callable[..., object], toolset: object, /, context: Any, name: str, input: object
) -> object:
    __tracebackhide__ = True
    passing = Passing(__name__, name, sdk_tool_arguments((input,), {}), parts=(toolset,))
    body = partial(original, toolset, context, name, input)
    return through(session, passing, body, inspect.iscoroutinefunction(original))

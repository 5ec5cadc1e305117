"""Puts gates around a tool, and keeps its kind and signature."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from .._base.io import ASYNC, IO, SYNC, run_sync
from .._engine.calls.tool import ToolCall, ToolWork
from .._engine.session import Session
from ..errors import UsageError
from .frameworks import context_parameters, is_framework_tool, with_gates

_Namer = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]
_WRAPPING = "_graphmind_wrapping"


def is_sdk_tool(tool: object) -> bool:
    """`@beta_tool` objects and the SDK's built-in tools. Old SDK versions have no class to test for."""
    return not inspect.isroutine(tool) and all(hasattr(type(tool), name) for name in ("call", "to_dict"))


def name_of(tool: Any) -> str:
    name = tool.name if is_sdk_tool(tool) or is_framework_tool(tool) else getattr(tool, "__name__", None)
    if not isinstance(name, str) or name == "<lambda>":
        raise UsageError(f"{tool!r} has no name; pass it in a mapping, or use gm.tool(name, fn)")
    return name


def wrap_tool(session: Session, name: str, tool: Any, replay: bool | None) -> Any:
    # A decorator around a wrapped tool copies its attributes, so the mark names what it is on.
    marked, original, earlier_replay = getattr(tool, "__dict__", {}).get(_WRAPPING, (None, None, None))
    if marked is tool:
        tool, replay = original, earlier_replay if replay is None else replay
    if not callable(tool) and not is_sdk_tool(tool) and not is_framework_tool(tool):
        raise UsageError(f"the tool {name!r} must be a function or a @beta_tool object, not {tool!r}")
    with session.lock:
        session.tool_names.add(name)
        if replay:
            session.deck.served_tools.add(name)
        elif replay is False:
            session.deck.served_tools.discard(name)
    if is_sdk_tool(tool):
        wrapped = copy.copy(tool)
        wrapped.call = _gate(session, name, tool.call, replay, _sdk_tool_arguments, getattr(tool, "func", None))
        if hasattr(tool, "func"):
            wrapped.func = _gate(session, name, tool.func, replay, _namer(tool.func))
    elif is_framework_tool(tool):
        wrapped = with_gates(tool, lambda function: _gate(session, name, function, replay, _namer(function)))
    else:
        wrapped = _gate(session, name, tool, replay, _namer(tool))
    setattr(wrapped, _WRAPPING, (wrapped, tool, replay))
    return wrapped


def _gate(
    session: Session, name: str, function: Callable[..., Any], replay: bool | None, namer: _Namer, inner: Any = None
) -> Any:
    """`inner` is the function whose parameters `namer` names, if that is not `function` itself."""
    declared = inner or function

    def gated(io: IO, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        __tracebackhide__ = True
        if session.closed:
            if session.passes_through:
                return io.call(function, *args, **kwargs)
            session.check_open()
        try:
            call = ToolCall.begin(session, name, namer(args, kwargs), replay, declared)
        except Exception as fault:
            if not session.forgives(fault):
                raise
            return io.call(function, *args, **kwargs)
        return ToolWork(call, io, functools.partial(function, *args, **kwargs)).run()

    @functools.wraps(function)
    def sync_tool(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return run_sync(gated(SYNC, args, kwargs))

    @functools.wraps(function)
    async def async_tool(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return await gated(ASYNC, args, kwargs)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return async_tool if is_async else sync_tool


def _sdk_tool_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    given = args[0] if args else kwargs.get("input")
    return dict(given) if isinstance(given, dict) else {"input": given}


def _namer(function: Callable[..., Any]) -> _Namer:
    """Names a call's arguments. Unlike `Signature.bind` it never raises: a bad call is the body's to refuse."""
    context = context_parameters(function)
    names: list[tuple[list[str], str]] = []  # Reading a signature is slow, and most tools are called by keyword.

    def name_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = {}
        if args:
            if not names:
                names.append(_positional_names(function))
            positional, rest = names[0]
            named = dict(zip(positional, args))  # noqa: B905 (the keyword doubles its cost)
            if len(args) > len(positional):
                named[rest] = args[len(positional) :]
        named |= kwargs
        for name in context:
            named.pop(name, None)
        return named

    return name_arguments


def _positional_names(function: Callable[..., Any]) -> tuple[list[str], str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
    return positional, next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), "args")

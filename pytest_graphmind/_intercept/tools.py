"""Puts gates around a tool, and keeps its kind and signature."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any

from .._base.io import ASYNC, IO, SYNC, run_sync
from .._base.objects import drawn
from .._engine.calls.tool import ToolWork
from .._engine.session import Session
from ..errors import UsageError
from .frameworks import context_parameters, is_framework_tool, with_gates

_Namer = Callable[[tuple[object, ...], dict[str, object]], dict[str, object]]
_WRAPPING = "_graphmind_wrapping"


def is_sdk_tool(tool: object) -> bool:
    """`@beta_tool` objects and the SDK's built-in tools. Old SDK versions have no class to test for."""
    return not inspect.isroutine(tool) and all(hasattr(type(tool), name) for name in ("call", "to_dict"))


def name_of(tool: Any) -> str:
    name = tool.name if is_sdk_tool(tool) or is_framework_tool(tool) else getattr(tool, "__name__", None)
    if not isinstance(name, str) or name == "<lambda>":
        raise UsageError(f"{tool!r} has no name; pass it in a mapping, or use gm.tool(name, fn)")
    return name


def wrap_tools(session: Session, tools: object, replay: bool | Collection[str] | None) -> object:
    __tracebackhide__ = True
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise UsageError(f"wrap_tools() takes a mapping or a list of tools, not {tools!r}")
    if isinstance(tools, Mapping):
        named = list(tools.items())
    else:
        # A tool runner's list may hold plain definitions too, such as that of web search.
        named = [(None if isinstance(tool, Mapping) else name_of(tool), tool) for tool in tools]
    if replay is None or isinstance(replay, bool):
        served = dict.fromkeys((name for name, _ in named), replay)
    else:
        served = dict.fromkeys([replay] if isinstance(replay, str) else replay, True)
    if unknown := sorted(served.keys() - {name for name, _ in named}):
        known = ", ".join(str(name) for name, _ in named if name)
        raise UsageError(f"replay= names {unknown[0]!r}, which is not among these tools: {known}")
    wrapped = [tool if name is None else wrap_tool(session, name, tool, served.get(name)) for name, tool in named]
    return dict(zip(tools, wrapped, strict=True)) if isinstance(tools, Mapping) else wrapped


def wrap_tool(session: Session, name: str, tool: Any, replay: bool | None) -> object:
    # A decorator around a wrapped tool copies its attributes, so the mark names what it is on.
    marked, original, earlier_replay = getattr(tool, "__dict__", {}).get(_WRAPPING, (None, None, None))
    if marked is tool:
        tool, replay = original, earlier_replay if replay is None else replay
    if not callable(tool) and not is_sdk_tool(tool) and not is_framework_tool(tool):
        raise UsageError(f"the tool {name!r} must be a function or a @beta_tool object, not {tool!r}")
    session.journal.tool_names.add(name)
    if replay:
        session.playback.state.served_tools.add(name)
    elif replay is False:
        session.playback.state.served_tools.discard(name)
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
    session: Session,
    name: str,
    function: Callable[..., object],
    replay: bool | None,
    namer: _Namer,
    inner: Callable[..., object] | None = None,
) -> object:
    """`inner` is the function whose parameters `namer` names, if that is not `function` itself."""
    declared, served_tools = inner or function, session.playback.state.served_tools

    def gated(io: IO, args: tuple[object, ...], kwargs: dict[str, object]) -> Awaitable[object]:
        __tracebackhide__ = True
        if session.failures.closed or session.failures.forks.in_child:
            if session.failures.passes_through or session.is_in_a_served_tools_child:
                return io.call(function, *args, **kwargs)
            session.failures.check_open()
        try:
            served = name in served_tools if replay is None else replay
            # A served result is filed under the arguments, so they must be seen whole.
            if served and not session.failures.fails_open:
                args, kwargs = tuple(map(drawn, args)), {key: drawn(value) for key, value in kwargs.items()}
            call = session.runs.start_tool(name, namer(args, kwargs), declared, served)
        except Exception as fault:
            if not session.failures.forgives(fault):
                raise
            return io.call(function, *args, **kwargs)
        return ToolWork(session, call, io, functools.partial(function, *args, **kwargs)).run()

    @functools.wraps(function)
    def sync_tool(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return run_sync(gated(SYNC, args, kwargs))

    @functools.wraps(function)
    async def async_tool(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return await gated(ASYNC, args, kwargs)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return async_tool if is_async else sync_tool


def _sdk_tool_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
    given = args[0] if args else kwargs.get("input")
    return dict(given) if isinstance(given, dict) else {"input": given}


def _namer(function: Callable[..., object]) -> _Namer:
    """Names a call's arguments. Unlike `Signature.bind` it never raises: a bad call is the body's to refuse."""
    context = context_parameters(function)
    names: list[tuple[list[str], str]] = []  # Reading a signature is slow, and most tools are called by keyword.

    def name_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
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


def _positional_names(function: Callable[..., object]) -> tuple[list[str], str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
    return positional, next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), "args")

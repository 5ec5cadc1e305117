"""Puts gates around a tool, and keeps its kind and signature."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

from msgspec import Struct

from .._base.diff import clip, printable
from .._base.io import ASYNC, IO, SYNC, run_sync
from .._base.objects import drawn
from .._engine.calls.tool import Invocation, call_tool
from .._engine.session import Session
from ..errors import UsageError
from .sdk.toolsets import is_sdk_tool, is_toolset, members, view_of
from .tool_objects import context_parameters, framework_name, is_framework_tool, obstacle, with_gates

_NameArguments = Callable[[tuple[object, ...], dict[str, object]], dict[str, object]]
_WRAPPING = "_graphmind_wrapping"
_GATED_BY = "_graphmind_gated_by"
_ORIGINALS = 8
_RUN_METHODS = ("invoke", "ainvoke", "run", "call", "acall", "stream", "forward", "execute")


def name_of(tool: Any) -> str:
    if is_toolset(tool):
        raise UsageError(f"the {tool.toolset_name} toolset is many tools, not one; only wrap_tools() takes it")
    if is_sdk_tool(tool):
        return str(tool.name)
    # In a mapping, it is the user who calls the object. In a list, it is a framework, which needs its methods.
    method = next((name for name in _RUN_METHODS if callable(getattr(type(tool), name, None))), None)
    _check(tool, f"a function cannot stand in for its {method}()" if method else None)
    name = framework_name(tool) if is_framework_tool(tool) else getattr(tool, "__name__", None)
    if not isinstance(name, str) or name == "<lambda>":
        raise UsageError(f"{tool!r} has no name; pass it in a mapping, or use gm.tool(name, fn)")
    return name


def _check(tool: object, problem: str | None = None) -> None:
    if is_sdk_tool(tool):
        return
    if is_framework_tool(tool):
        problem = obstacle(tool)
    elif not callable(tool):
        problem = "it is not a function, a tool or toolset of the SDK, or a tool of LangChain, pydantic-ai or Strands"
    if problem:
        raise UsageError(
            f"cannot gate {clip(printable(repr(tool)), 100)}: {problem}.\n"
            "Wrap the function that does its work with gm.tool(name, fn), and keep this object out of wrap_tools()."
        )


def _is_definition(tool: object) -> bool:
    """A tool runner's list may hold these too, such as that of web search. They have no code to gate."""
    return isinstance(tool, Mapping) and "path" not in tool and not any(map(callable, tool.values()))


def wrap_tools(session: Session, tools: object, replay: bool | Collection[str] | None) -> object:
    __tracebackhide__ = True
    if not isinstance(tools, Iterable) or isinstance(tools, str) or is_framework_tool(tools):
        raise UsageError(f"wrap_tools() takes a mapping or a list of tools, not {tools!r}")
    if isinstance(tools, Mapping):
        named = list(tools.items())
    else:
        named = [
            (None if _is_definition(tool) else tool.toolset_name if is_toolset(tool) else name_of(tool), tool)
            for tool in tools
        ]
    known = [each for name, tool in named if name for each in (name, *members(tool))]
    if replay is None or isinstance(replay, bool):
        served = dict.fromkeys(known, replay)
    else:
        served = dict.fromkeys([replay] if isinstance(replay, str) else replay, True)
    if unknown := sorted(served.keys() - set(known)):
        raise UsageError(f"replay= names {unknown[0]!r}, which is not among these tools: {', '.join(map(str, known))}")
    wrapped = [
        tool if name is None else wrap_tool(session, name, tool, served.get(name), served) for name, tool in named
    ]
    return dict(zip(tools, wrapped, strict=True)) if isinstance(tools, Mapping) else wrapped


def wrap_tool(
    session: Session, name: str, tool: Any, replay: bool | None, by_member: Mapping[str, bool | None] | None = None
) -> object:
    if is_toolset(tool):
        choices = {each: (by_member or {}).get(each, replay) for each in note_members(session, tool)}
        return _wrap_toolset(session, tool, choices)
    # A decorator around a wrapped tool copies its attributes, so the mark names what it is on.
    look_up = getattr if inspect.isfunction(tool) else inspect.getattr_static
    marked, original, earlier_replay = look_up(tool, _WRAPPING, (None, None, None))
    if marked is tool:
        tool, replay = original, earlier_replay if replay is None else replay
    _check(tool)
    _register(session, name, tool, replay)
    if is_sdk_tool(tool):
        gates = {"call": _gate(session, name, tool.call, replay, sdk_tool_arguments, getattr(tool, "func", None))}
        if hasattr(tool, "func"):
            gates["func"] = _gate(session, name, tool.func, replay, Namer(tool.func))
        wrapped = view_of(tool, gates)
    elif is_framework_tool(tool):
        wrapped = with_gates(tool, lambda body, context: _gate(session, name, body, replay, Namer(body, context)))
    else:
        wrapped = _gate(session, name, tool, replay, Namer(tool))
    # A view shares its attributes with the original, but has a class of its own.
    setattr(type(wrapped) if is_sdk_tool(tool) else wrapped, _WRAPPING, (wrapped, tool, replay))
    return wrapped


def wrapped_as(function: object, session: Session) -> str | None:
    """The name under which the harness has wrapped this function, or the one that it decorates."""
    gate = getattr(function, "__dict__", {}).get(_GATED_BY)
    return gate.name if gate and gate.session is session else None


def _register(session: Session, name: str, tool: object, replay: bool | None) -> None:
    session.see_tool(name, replay)
    originals = session.journal.tools.wrapped.setdefault(name, [])
    # A live app may wrap anew for each request.
    originals[:] = [*originals[-_ORIGINALS:], tool]


def note_members(session: Session, toolset: Any) -> list[str]:
    """A request names only the toolset's type."""
    names = session.journal.tools.members[toolset.to_dict()["type"]] = members(toolset)
    return names


def _wrap_toolset(session: Session, toolset: Any, replay: dict[str, bool | None]) -> object:
    """Each member is a tool under its own name, which is the one that the model calls."""
    toolset, earlier = getattr(toolset, _WRAPPING, (toolset, replay))
    replay = {name: earlier.get(name) if choice is None else choice for name, choice in replay.items()}
    for name, choice in replay.items():
        _register(session, name, toolset, choice)

    def call(context: object, name: str, input: object) -> object:
        __tracebackhide__ = True
        member = functools.partial(toolset.call, context, name)
        return _gate(session, name, member, replay.get(name), sdk_tool_arguments)(input)

    async def call_async(context: object, name: str, input: object) -> object:
        __tracebackhide__ = True
        return await cast(Awaitable[object], call(context, name, input))

    gated = call_async if inspect.iscoroutinefunction(toolset.call) else call
    return view_of(toolset, {"call": gated, _WRAPPING: (toolset, replay)})


def _gate(
    session: Session,
    name: str,
    function: Callable[..., object],
    replay: bool | None,
    name_arguments: _NameArguments,
    inner: Callable[..., object] | None = None,
) -> Callable[..., object]:
    """`inner` is the function whose parameters are named, if that is not `function` itself."""
    gate = _Gate(session, name, function, replay, name_arguments, inner or function)

    def sync_tool(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return run_sync(gate.call(SYNC, args, kwargs))

    async def async_tool(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return await gate.call(ASYNC, args, kwargs)

    is_async = inspect.iscoroutinefunction(function) or (
        not inspect.isfunction(function) and inspect.iscoroutinefunction(type(function).__call__)
    )
    tool = functools.update_wrapper(async_tool if is_async else sync_tool, function)
    setattr(tool, _GATED_BY, gate)
    return tool


class _Gate(Struct):
    session: Session
    name: str
    function: Callable[..., object]
    replay: bool | None
    name_arguments: _NameArguments
    declared: Callable[..., object]

    def call(self, io: IO, args: tuple[object, ...], kwargs: dict[str, object]) -> Awaitable[object]:
        __tracebackhide__ = True
        session = self.session
        try:
            served = self.name in session.playback.state.served_tools if self.replay is None else self.replay
            # A served result is filed under the arguments, so they must be seen whole.
            if served and not session.failures.fails_open:
                args, kwargs = tuple(map(drawn, args)), {key: drawn(value) for key, value in kwargs.items()}
            arguments = self.name_arguments(args, kwargs)
        except Exception as fault:
            if not session.failures.forgives(fault):
                raise
            return io.call(self.function, *args, **kwargs)
        body = functools.partial(self.function, *args, **kwargs)
        return call_tool(session, Invocation(self.name, arguments, body, self.declared, served), io)


def sdk_tool_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
    given = args[0] if args else kwargs.get("input")
    return dict(given) if isinstance(given, dict) else {"input": given}


class Namer:
    """Names a call's arguments. Unlike `Signature.bind` it never raises: a bad call is the body's to refuse."""

    # Reading a signature is slow, and most tools are called by keyword.
    _names: tuple[list[str], str] | None = None

    def __init__(self, function: Callable[..., object], context: Sequence[str] | None = None) -> None:
        self._function, self._hidden = function, context_parameters(function) if context is None else context

    def __call__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        named = {}
        if args:
            positional, rest = self._names = self._names or _positional_names(self._function)
            named = dict(zip(positional, args))  # noqa: B905 (the keyword doubles its cost)
            if len(args) > len(positional):
                named[rest] = args[len(positional) :]
        named |= kwargs
        for name in self._hidden:
            named.pop(name, None)
        return named


def _positional_names(function: Callable[..., object]) -> tuple[list[str], str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
    return positional, next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), "args")

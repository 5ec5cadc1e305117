"""Strands. A `@tool` function is gated as a function. Any other tool is a stream of events that ends in its result."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from ..._base.jsonable import jsonable
from ..._engine.session import Session
from ...errors import ErrorResult
from ..owners import Patch
from ..tool_objects import functions_of, obstacle, with_gates
from ..tools import Namer
from .seam import Passing, around, gated, requires, through_async


def targets() -> Iterator[Patch]:
    from strands.tools.executors import _executor
    from strands.tools.registry import ToolRegistry
    from strands.types import _events

    requires(_events, "ToolResultEvent", "ToolInterruptEvent")
    yield _executor, "_run_tool", around(_run)
    yield ToolRegistry, "get_all_tool_specs", around(_list)


def _list(session: Session, original: Callable[..., Any], registry: Any, /, *args: object, **kwargs: object) -> object:
    specs = original(registry, *args, **kwargs)
    for name, tool in (registry.registry | registry.dynamic_tools).items():
        session.journal.tools.steering.add(name) if _is_the_answer(tool) else session.see_tool(name)
    return specs


def _is_the_answer(tool: Any) -> bool:
    return bool(tool.tool_type == "structured_output")


def _run(session: Session, original: Callable[..., object], context: Any, /, *args: object, **kwargs: object) -> object:
    __tracebackhide__ = True
    tool, use = context.tool, context.tool_use
    if tool is None or _is_the_answer(tool):
        return original(context, *args, **kwargs)
    given = use["input"] if isinstance(use.get("input"), dict) else {"input": use.get("input")}
    passing = Passing(__name__, tool.tool_name, given, use.get("toolUseId"), (tool, *functions_of(tool)))

    def gate(function: Callable[..., object], hidden: list[str]) -> object:
        name_arguments = Namer(function, hidden)
        return gated(session, function, lambda *each, **named: passing._replace(arguments=name_arguments(each, named)))

    if obstacle(tool):
        twin = copy.copy(tool)
        twin.stream = _gated_stream(session, passing, tool.stream)
    else:
        twin = with_gates(tool, gate)
    return original(dataclasses.replace(context, tool=twin), *args, **kwargs)


def _gated_stream(session: Session, passing: Passing, stream: Callable[..., AsyncIterator[object]]) -> object:
    from strands.types._events import ToolResultEvent

    async def events(*args: object, **kwargs: object) -> AsyncIterator[object]:
        # The gates wait for the result in a task of their own, so that progress is still told as it is made.
        progress: asyncio.Queue[object] = asyncio.Queue()
        body = partial(_result, partial(stream, *args, **kwargs), progress.put_nowait)
        task = asyncio.ensure_future(through_async(session, passing, body))
        task.add_done_callback(progress.put_nowait)
        try:
            while (event := await progress.get()) is not task:
                yield event
            result, cause = _shaped(task.result()), None
        except ErrorResult as failure:
            result, cause = failure.result, failure.__cause__
        finally:
            task.cancel()
        yield ToolResultEvent({**result, "toolUseId": passing.use_id}, exception=cause)  # type: ignore[arg-type, typeddict-item]

    events.__signature__ = inspect.signature(stream)  # type: ignore[attr-defined]
    return events


async def _result(stream: Callable[[], AsyncIterator[Any]], tell: Callable[[object], object]) -> object:
    from strands.interrupt import InterruptException
    from strands.types._events import ToolInterruptEvent, ToolResultEvent

    last: Any = {"status": "error", "content": [{"text": "The tool did not return a result"}]}
    cause = None
    async for event in stream():
        if isinstance(event, ToolInterruptEvent):
            tell(event)
            raise InterruptException(event.interrupts[0])
        if isinstance(event, ToolResultEvent):
            last, cause = event.tool_result, event.exception
            break
        tell(last := event)
    result = {name: value for name, value in last.items() if name != "toolUseId"}
    if result.get("status") == "error":
        raise ErrorResult(" ".join(block.get("text", "") for block in result["content"]), result) from cause
    return result


def _shaped(value: object) -> dict[str, object]:
    """An injected value becomes a result as that of a `@tool` function does."""
    if isinstance(value, dict) and {"status", "content"} <= value.keys():
        return value
    text = value if isinstance(value, str) else json.dumps(jsonable(value), ensure_ascii=False)
    return {"status": "success", "content": [{"text": text}]}

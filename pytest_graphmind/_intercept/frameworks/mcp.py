"""MCP's client sessions. To the gates and the cassette, a result is the JSON that the server sent."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from ..._base.jsonable import error_text, jsonable
from ..._engine.calls.tool import MCP
from ..._engine.session import Session
from ...errors import ErrorResult
from ..owners import Patch
from .seam import Passing, around, requires, through_async


def targets() -> Iterator[Patch]:
    import mcp
    import mcp.types

    requires(mcp.types, "CallToolResult")
    yield mcp.ClientSession, "call_tool", around(_call)
    yield mcp.ClientSession, "list_tools", around(_list)


async def _list(
    session: Session, original: Callable[..., Awaitable[Any]], /, *args: object, **kwargs: object
) -> object:
    __tracebackhide__ = True
    listing = await original(*args, **kwargs)
    for tool in listing.tools:
        session.see_tool(tool.name)
    return listing


async def _call(
    session: Session,
    original: Callable[..., Awaitable[object]],
    client: object,
    /,
    name: str,
    arguments: dict[str, object] | None = None,
    *args: object,
    **kwargs: object,
) -> object:
    __tracebackhide__ = True
    from mcp.types import CallToolResult

    # The latest real result, with its JSON.
    real: list[tuple[object, object]] = []

    async def body() -> object:
        __tracebackhide__ = True
        result = await original(client, name, arguments, *args, **kwargs)
        if not isinstance(result, CallToolResult):
            return result  # The server asks for more input.
        sent = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
        real[:] = [(sent, result)]
        if sent.get("isError"):
            raise ErrorResult(" ".join(block.get("text", "") for block in sent["content"]), sent)
        return sent

    try:
        value = await through_async(session, Passing(MCP, name, arguments or {}), body)
    except ErrorResult as failure:
        value = failure.result
    except Exception as error:
        if not _fails_on_the_server(session, error):
            raise
        value = {"content": [{"type": "text", "text": error_text(error)}], "isError": True}
    if real and value is real[0][0]:
        return real[0][1]
    is_a_result = type(value).__module__.startswith("mcp") and type(value).__name__.endswith("Result")
    return value if is_a_result else CallToolResult.model_validate(_shaped(client, name, value))


def _fails_on_the_server(session: Session, error: Exception) -> bool:
    """A tool that raises reaches its client as a result. Only trouble with the connection or the protocol is raised."""
    is_planted = any(error is fault.raised for fault in session.gates.faults)
    return is_planted and not isinstance(error, OSError) and not type(error).__module__.startswith("mcp")


def _shaped(client: object, name: str, value: object) -> object:
    """An injected value becomes a result as a server would make one of it."""
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        return value
    plain = jsonable(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    schema = getattr(client, "_tool_output_schemas", {}).get(name) or {}
    structured = {"result": plain} if [*schema.get("properties", ())] == ["result"] else plain
    extra = {"structuredContent": structured} if isinstance(structured, dict) else {}
    return {"content": [{"type": "text", "text": text}], **extra}

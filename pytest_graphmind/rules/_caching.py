"""Rules about `cache_control` marks."""

from __future__ import annotations

from collections.abc import Iterator

from ._catalog import Violation, violation
from ._request import THINKING, Block, Data, Request, as_object, blocks_of, shown

_MAX_MARKS = 4


def _ttl(holder: Data) -> object:
    """The mark's lifetime, or None if there is no mark."""
    mark = as_object(holder.get("cache_control"))
    return (mark.get("ttl") or "5m") if mark else None


def _path(block: Block) -> str:
    return f"{block.path}.cache_control"


def marks(request: Request) -> Iterator[Violation]:
    blocks = [*request.tools, *request.system, *request.blocks]
    marked = [block for block in blocks if _ttl(block.data)]
    automatic = _ttl(request.body)
    on_last = _ttl(blocks[-1].data) if blocks else None

    if len(marked) > _MAX_MARKS:
        message = f"at most {_MAX_MARKS} blocks may have a cache mark, and {len(marked)} do"
        yield violation("cache-too-many", _path(marked[_MAX_MARKS]), message)
    elif len(marked) == _MAX_MARKS and automatic:
        message = f"the top-level mark needs one of the {_MAX_MARKS} places, and blocks have taken all"
        yield violation("cache-too-many", "cache_control", message, sure=not on_last)
    if automatic and on_last and automatic != on_last:
        message = f"its TTL is {shown(automatic)}, but that of {blocks[-1].path} is {shown(on_last)}"
        yield violation("cache-ttl-conflict", "cache_control", message)

    lifetimes = [(_path(block), _ttl(block.data)) for block in marked]
    if not on_last:
        lifetimes.append(("cache_control", automatic))
    short = None
    for path, ttl in lifetimes:
        if ttl == "1h" and short:
            yield violation("cache-ttl-order", path, f"a '1h' mark must not come after the '5m' one at {short}")
        elif ttl == "5m":
            short = short or path

    for block in marked:
        if block.data.get("defer_loading"):
            yield violation("cache-deferred-tool", _path(block), "a tool with `defer_loading` cannot be cached")
        elif block.type == "text" and block.data.get("text") == "":
            yield violation("cache-empty-text", _path(block), "empty text cannot be cached")
        elif block.type in THINKING:
            yield violation("cache-misplaced", _path(block), "thinking cannot carry a cache mark")


def nested_marks(request: Request) -> Iterator[Violation]:
    for result in request.blocks:
        if result.type == "tool_result" and isinstance(result.data.get("content"), list):
            for block in blocks_of(result.data["content"], f"{result.path}.content"):
                if _ttl(block.data):
                    yield violation("cache-misplaced", _path(block), "put the mark on the tool_result itself")


CHECKS = (marks, nested_marks)

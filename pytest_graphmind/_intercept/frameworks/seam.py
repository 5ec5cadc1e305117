"""What the adapters share: whether a call that passes one of them is a node, and whose."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar, cast

from ..._base.io import ASYNC, SYNC, run_sync
from ..._engine.calls.tool import MCP, Invocation, call_tool
from ..._engine.session import Session
from ..owners import Patch
from ..patches import Patches
from ..tools import wrapped_as

F = TypeVar("F", bound=Callable[..., object])
SEAMS: Patches[None] = Patches("capture")


class Passing(NamedTuple):
    """A tool call, as an adapter sees it."""

    seam: str
    name: str
    arguments: Mapping[str, object]
    # That of the model's call, where the library tells.
    use_id: str | None = None
    # The library's object and the functions behind it, any of which the test may have wrapped.
    parts: tuple[object, ...] = ()


def checked(targets: Iterable[Patch]) -> list[Patch]:
    """Raises AttributeError before any is applied, so that an adapter is in place whole or not at all."""
    return [(holder, name, replace) for holder, name, replace in targets if getattr(holder, name)]


def requires(holder: object, *names: str) -> None:
    """For what an adapter only uses during a call, when it would be too late to say that it is missing."""
    for name in names:
        getattr(holder, name)


@functools.lru_cache(64)
def around(wrapper: Callable[..., object]) -> Callable[[F], F]:
    """A patch that calls `wrapper(session, original, *args, **kwargs)` wherever a harness answers for the call."""

    def replace(original: F) -> F:
        def call(*args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            session = SEAMS.owner()
            return wrapper(session, original, *args, **kwargs) if session else original(*args, **kwargs)

        return like(original, call)

    return replace


def like(original: F, function: Callable[..., object]) -> F:
    """`function` with the signature and the kind of `original`, which libraries look at."""

    async def awaited(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return await cast(Awaitable[object], function(*args, **kwargs))

    return cast(F, functools.wraps(original)(awaited if inspect.iscoroutinefunction(original) else function))


def through(session: Session, passing: Passing, body: Callable[[], object], is_async: bool) -> object:
    """Runs the body behind its gates. If it is async, the result is to be awaited."""
    __tracebackhide__ = True
    name = session.runs.name_asked_for(passing.use_id) or passing.name
    session.see_tool(name)
    if _is_left_to_a_wrapper(session, passing, name):
        return body()
    invocation = Invocation(name, dict(passing.arguments), body, seam=passing.seam, use_id=passing.use_id)
    work = call_tool(session, invocation, ASYNC if is_async else SYNC)
    return work if is_async else run_sync(work)


async def through_async(session: Session, passing: Passing, body: Callable[[], Awaitable[object]]) -> object:
    __tracebackhide__ = True
    return await cast(Awaitable[object], through(session, passing, body, True))


def gated(session: Session, function: F, describe: Callable[..., Passing]) -> F:
    """`describe` takes the same arguments as the function."""

    def call(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        body = functools.partial(function, *args, **kwargs)
        return through(session, describe(*args, **kwargs), body, inspect.iscoroutinefunction(function))

    return like(function, call)


def _is_left_to_a_wrapper(session: Session, passing: Passing, name: str) -> bool:
    """A wrapper is nearer to the body, and its recordings hold what the body itself took and returned."""
    tools, served = session.journal.tools, session.playback.state.served_tools
    if wrapper := next(filter(None, (wrapped_as(part, session) for part in passing.parts)), None):
        if wrapper != name and name in served and wrapper not in served:
            return False
        tools.renamed |= {name: wrapper} if wrapper != name else {}
        return True
    # Under a wrapped name, the framework has either the very tool that was wrapped, or one that calls the wrapper.
    originals = None if passing.seam == MCP else tools.wrapped.get(name)
    if originals is None or any(part is original for part in passing.parts for original in originals):
        return False
    tools.left_to_wrappers.add(name)
    return True

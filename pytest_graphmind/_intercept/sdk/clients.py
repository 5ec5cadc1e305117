"""`wrap_client`: a twin of the user's client whose every request comes to us."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anthropic._base_client import AsyncAPIClient, SyncAPIClient
from anthropic._resource import AsyncAPIResource, SyncAPIResource

from ..._base.io import ASYNC, IO, SYNC, run_sync
from ..._engine.playback.playback import Player
from ..._engine.session import Session
from ...errors import UnsupportedClientError
from ..patches import Patches
from .call import Transaction
from .proxy import VIEW_MARK, http_library

_OVERRIDES = ("request", "copy", "with_options", "close", "is_closed")
CAPTURE: Patches[Player] = Patches("capture")


def intercept(
    session: Session, player: Player, client: Any, request: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Stands in for `client.request(*args, **kwargs)`. For an async client it returns a coroutine."""
    __tracebackhide__ = True
    io = ASYNC if isinstance(client, AsyncAPIClient) else SYNC
    call = _intercept(session, player, client, io, request, *args, **kwargs)
    return call if io.is_async else run_sync(call)


async def _intercept(
    session: Session,
    player: Player,
    client: Any,
    io: IO,
    request: Callable[..., Any],
    /,
    cast_to: Any,
    options: Any,
    **keywords: Any,
) -> Any:
    __tracebackhide__ = True
    if session.passes_through:
        return await io.call(request, client, cast_to, options, **keywords)
    session.check_open()
    if http_library(client._client) is None:
        raise session.latch(_refusal(client, "its HTTP client is not from httpx or httpx2"))
    return await Transaction(session, player, client, io).run(request, cast_to, options, keywords)


def _refusal(client: object, cause: str) -> UnsupportedClientError:
    return UnsupportedClientError(
        f"cannot intercept {type(client).__module__}.{type(client).__qualname__}: {cause}, "
        "so its requests could reach the network unseen.\n"
        "Wrap the anthropic client itself (Anthropic, AsyncAnthropic, AnthropicBedrock, ...), "
        "and hand the result to whatever is built on it."
    )


def check_client(client: Any) -> None:
    __tracebackhide__ = True
    if not issubclass(type(client), SyncAPIClient | AsyncAPIClient):
        raise _refusal(client, "it is not a client of the anthropic SDK")
    if http_library(getattr(client, "_client", None)) is None:
        raise _refusal(client, "its HTTP client is not from httpx or httpx2")
    for base in type(client).__mro__:
        code = getattr(vars(base).get("request"), "__code__", None)
        if code and not base.__module__.startswith("anthropic.") and "super" not in code.co_names:
            raise _refusal(client, "it overrides request() without calling super()")


def wrap_client(session: Session, player: Player, client: Any) -> Any:
    """`client.copy()` would rerun the constructor, which can look for credentials or fail in a subclass."""
    twin = object.__new__(type(client))
    for name, value in vars(client).items():
        # Resources are bound to their client. Most are made on first use, and the twin will make its own.
        # Vertex keeps its region and project in such properties too, and those cannot be made again.
        is_cached = isinstance(getattr(type(client), name, None), functools.cached_property)
        if name in _OVERRIDES or name == VIEW_MARK or (is_cached and not isinstance(value, str | None)):
            continue
        vars(twin)[name] = type(value)(twin) if isinstance(value, SyncAPIResource | AsyncAPIResource) else value
    return _adopt(session, player, twin, [False])


def _adopt(session: Session, player: Player, client: Any, closed: list[bool]) -> Any:
    cls = type(client)

    def request(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        # An app may wrap its own client for the debugger. Under a test that replays, it must not go live.
        if session.fails_open and (test := CAPTURE.claim()) and not test[0].fails_open:
            return intercept(*test, client, cls.request, args, kwargs)
        return intercept(session, player, client, cls.request, args, kwargs)

    def copy(**options: Any) -> Any:
        return _adopt(session, player, cls.copy(client, **options), closed)

    # The connection pool is the user's, so closing the twin closes only the twin.
    def close() -> None:
        closed[0] = True

    async def close_async() -> None:
        close()

    vars(client).update(
        request=request,
        copy=copy,
        with_options=copy,
        close=close_async if isinstance(client, AsyncAPIClient) else close,
        is_closed=lambda: closed[0] or cls.is_closed(client),
    )
    return client

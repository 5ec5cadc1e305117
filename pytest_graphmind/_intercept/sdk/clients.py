"""`wrap_client`: a twin of the user's client whose every request comes to us."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from ..._base.io import ASYNC, SYNC, run_sync
from ..._engine.session import Session
from ...errors import GraphMindWarning, UnsupportedClientError
from ..direct import SERVERS, goes_to_our_server
from ..httpx_objects import library_of
from ..patches import Patches
from . import keys
from .call import SdkCall
from .proxy import CREDENTIALS, PROXY_MARK, as_is
from .vendors import BASES, PACKAGES, SdkClient, imported, sdk_of, sdk_of_client

_NOT_COPIED = {"request", "copy", "with_options", "close", "is_closed", "__reduce_ex__", PROXY_MARK}
CAPTURE: Patches[None] = Patches("capture", (*BASES, *keys.MODULES))
T = TypeVar("T")


def intercept(
    session: Session, client: SdkClient, request: Callable[..., object], *args: object, **kwargs: object
) -> object:
    """Stands in for `client.request(*args, **kwargs)`. For an async client it returns a coroutine."""
    __tracebackhide__ = True
    io = ASYNC if sdk_of_client(client).is_async else SYNC

    async def call() -> object:
        __tracebackhide__ = True
        failures = session.failures
        if failures.closed or failures.forks.in_child or SERVERS:
            if failures.passes_through or session.is_in_a_served_tools_child or goes_to_our_server(client.base_url):
                return await io.call(request, as_is(client), *args, **kwargs)
            failures.check_open()
        if not library_of(type(client._client)):
            raise failures.latch(_refusal(client, "its HTTP client is not from httpx or httpx2"))
        return await SdkCall(session, client, io).run(request, *args, **kwargs)

    return call() if io.is_async else run_sync(call())


def _refusal(client: object, cause: str) -> UnsupportedClientError:
    return UnsupportedClientError(
        f"cannot intercept {type(client).__module__}.{type(client).__qualname__}: {cause}, "
        "so its requests could reach the network unseen.\n"
        "Wrap the SDK's client itself (Anthropic, AsyncAnthropic, AnthropicBedrock, OpenAI, AzureOpenAI, ...), "
        "and hand the result to whatever is built on it."
    )


def _check_client(client: object) -> None:
    __tracebackhide__ = True
    if not sdk_of(client):
        raise _refusal(client, "it is not a client of the anthropic SDK or the openai SDK")
    if not library_of(type(getattr(client, "_client", None))):
        raise _refusal(client, "its HTTP client is not from httpx or httpx2")
    for base in type(client).__mro__:
        code = getattr(vars(base).get("request"), "__code__", None)
        if code and base.__module__.partition(".")[0] not in PACKAGES and "super" not in code.co_names:
            raise _refusal(client, "it overrides request() without calling super()")


def wrap_client(session: Session, client: T) -> T:
    __tracebackhide__ = True
    try:
        _check_client(client)
    except UnsupportedClientError as error:
        if not session.policy.only_watches:
            raise
        warnings.warn(str(error), GraphMindWarning, stacklevel=3)
        return client
    # A tool's event may hold the key, and reach the debugger, before any request has shown it to us.
    session.keep_secret(*[getattr(client, name, None) for name in CREDENTIALS])
    return cast(T, _twin(session, client, [False]))


def _twin(session: Session, client: Any, closed: list[bool]) -> object:
    """`client.copy()` would rerun the constructor, which can look for credentials or fail in a subclass."""
    cls: type = type(client)
    twin: Any = object.__new__(cls)
    package, settings, cached = sdk_of_client(client).package, vars(twin), _cached_properties(cls)
    resources = tuple(imported(f"{package}._resource", "SyncAPIResource", "AsyncAPIResource"))
    for name, value in vars(client).items():
        # Resources are bound to their client. Most are made on first use, and the twin will make its own.
        # Vertex keeps its region and project in such properties too, and those cannot be made again.
        if name not in _NOT_COPIED and (name not in cached or isinstance(value, str | None)):
            kind: type = type(value)
            settings[name] = kind(twin) if isinstance(value, resources) else value
    return _adopt(session, twin, closed)


@functools.lru_cache(64)
def _cached_properties(kind: type) -> set[str]:
    return {name for name in dir(kind) if isinstance(getattr(kind, name, None), functools.cached_property)}


def _adopt(session: Session, client: Any, closed: list[bool]) -> object:
    cls = type(client)

    def request(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        # An app may wrap its own client for the debugger. Under a test that replays, it must not go live.
        test = CAPTURE.owner() if session.failures.fails_open else None
        return intercept(
            test if test and not test.failures.fails_open else session, client, cls.request, *args, **kwargs
        )

    def copy(**options: object) -> object:
        return _adopt(session, cls.copy(client, **options), closed)

    # The connection pool is the user's, so closing the twin closes only the twin.
    def close() -> None:
        closed[0] = True

    async def close_async() -> None:
        close()

    vars(client).update(
        request=request,
        copy=copy,
        # For `copy.copy`, whose result would otherwise send with this client's settings.
        __reduce_ex__=lambda protocol: (partial(_twin, session, client, closed), ()),
        with_options=copy,
        close=close_async if sdk_of_client(client).is_async else close,
        is_closed=lambda: closed[0] or cls.is_closed(client),
    )
    return client

"""A copy of an SDK client that lasts for one logical call.

It shares everything with the client except the HTTP client, whose `send` comes to us, the sleep between retries,
and the steps that need credentials, which wait until a request really goes out.
"""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..._base.io import IO, run_sync
from ..._engine.state.policy import Policy
from ..direct import call_directly
from .keys import NO_KEY
from .vendors import SdkClient, sdk_of_client

if TYPE_CHECKING:
    import httpx2 as httpx

T = TypeVar("T")
PROXY_MARK = "_graphmind_proxy"
CREDENTIALS = (
    *("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token"),
    *("admin_api_key", "_azure_ad_token"),
)
_PRIVATE = (*CREDENTIALS, "project_id", "workspace_id", "_project", "organization")
# What fetches a token while the SDK builds a request.
_TOKEN_SOURCES = ("_azure_ad_token_provider", "_api_key_provider", "_workload_identity_auth")


def as_is(client: SdkClient) -> Any:
    """A copy of the client whose calls `capture` leaves alone."""
    kind: type = type(client)
    kind, shared = _with_own_settings(kind)
    sdk: object = object.__new__(kind)
    sdk.__dict__ = settings = vars(client).copy()
    settings[PROXY_MARK] = True
    for name in shared:
        settings[name] = getattr(client, name)
    return sdk


@lru_cache(64)
def _with_own_settings(kind: type) -> tuple[type, list[str]]:
    """The client behind `openai.chat` keeps these in variables of the module, which a copy must not change."""
    if not isinstance(getattr(kind, "_client", None), property):
        return kind, []
    shared = ["_client", "api_key"]
    return type(kind.__name__, (kind,), dict.fromkeys(shared)), shared


def private_values(client: object) -> Iterator[str | None]:
    """Its credentials and the ids of its account."""
    for name in _PRIVATE:
        yield getattr(client, name, None)


class _HttpClient:
    def __init__(self, real: httpx.Client | httpx.AsyncClient, send: Callable[..., object]) -> None:
        self._real, self.send, self.build_request = real, send, real.build_request

    def __getattr__(self, name: str) -> object:
        return getattr(self._real, name)


class Credentials:
    def __init__(self, client: SdkClient, io: IO, are_deferred: bool) -> None:
        self._client, self._io, self.are_deferred = client, io, are_deferred
        self._header_check: tuple[Any, ...] = ()

    def postpone_check(self, *arguments: object) -> None:
        self._header_check = arguments

    async def add_to(self, request: httpx.Request) -> None:
        __tracebackhide__ = True
        if getattr(self._client, "api_key", None) == NO_KEY:
            error = sdk_of_client(self._client).module("_exceptions").OpenAIError
            raise error("Missing credentials: this call needs the API. Set OPENAI_API_KEY, or Azure's own variable.")
        if self.are_deferred:
            if self._header_check:
                self._client._validate_headers(*self._header_check)
            await call_directly(self._io, self._client._prepare_request, request)
            if clean := getattr(self._client, "_clean_credential_headers", None):
                clean(request)


class ClientProxy:
    # Whether the latest attempt went to the network. If not, there is nothing to wait for before the next.
    was_live = False

    def __init__(self, client: SdkClient, io: IO, send: Callable[..., Awaitable[object]], policy: Policy) -> None:
        self._client, self._io = client, io
        self.credentials = Credentials(client, io, are_deferred=not policy.only_watches)
        self.has_middleware = bool(getattr(client, "_middleware", None))
        getattr(client, "_tracer", None)  # It is made on first use, which would otherwise be on every copy anew.
        if io.is_async and getattr(client, "_platform", "") is None:
            # The SDK would work this out in a thread, on every copy anew.
            client._platform = sdk_of_client(client).module("_base_client").get_platform()
        self.sdk = sdk = as_is(client)
        sdk.request = client.request
        sdk._client = _HttpClient(client._client, self._method(send))
        sdk._sleep_for_retry = self._method(self._sleep_for_retry)
        sdk._copy_and_prepare = unchanged = _unchanged_async if io.is_async else _unchanged
        if self.credentials.are_deferred:
            sdk._validate_headers, sdk._prepare_request = self.credentials.postpone_check, unchanged
        else:
            sdk._prepare_request = self._method(partial(call_directly, io, client._prepare_request))
        if not policy.may_go_live:
            self._do_without_accounts()
        elif self.fetches_tokens:
            sdk._prepare_options = self._method(partial(self._fetch_tokens, sdk._prepare_options))
        if self.has_middleware:
            sdk._middleware_chain = sdk._build_middleware_chain()

    @property
    def fetches_tokens(self) -> bool:
        client = self._client
        may_fetch = hasattr(client, "_creds_state") or hasattr(client, _TOKEN_SOURCES[0])
        return may_fetch or any(getattr(client, name, None) for name in _TOKEN_SOURCES)

    def _method(self, function: Callable[..., Awaitable[object]]) -> Callable[..., object]:
        return function if self._io.is_async else partial(_blocking, function)

    async def _fetch_tokens(self, prepare_options: Callable[..., object], options: object) -> object:
        __tracebackhide__ = True
        # An identity keeps its token, and would otherwise fetch it as if a tool did.
        name = "get_token_async" if self._io.is_async else "get_token"
        if fetch := getattr(getattr(self._client, "_workload_identity_auth", None), name, None):
            await call_directly(self._io, fetch)
        return await call_directly(self._io, prepare_options, options)

    def _do_without_accounts(self) -> None:
        sdk = self.sdk
        settings = vars(sdk)
        for name in _TOKEN_SOURCES:
            if name in settings:
                settings[name] = None
                # Azure's client has a key that stands for none.
                if not sdk.api_key or sdk.api_key.startswith("<missing"):
                    settings["api_key"] = "offline"
        if getattr(sdk, "project_id", "") is None:
            sdk.project_id = "offline"
        if hasattr(sdk, "_skip_auth"):
            sdk._skip_auth = True

    async def _sleep_for_retry(self, **details: object) -> None:
        sdk = as_is(self._client)
        if not self.was_live:
            if getattr(sdk, "_on_retry", None):  # The SDK calls this as it starts to wait.
                sdk._retry_plan = lambda **given: (0, _without_a_draw(type(sdk)._retry_plan, as_is(sdk), **given)[1])
                await self._io.call(sdk._sleep_for_retry, **details)
            return await self._io.let_others_run()
        if self.credentials.are_deferred:
            sdk._calculate_retry_timeout = partial(_without_a_draw, self._client._calculate_retry_timeout)
        await self._io.call(sdk._sleep_for_retry, **details)


def _without_a_draw(backoff: Callable[..., T], *args: object, **kwargs: object) -> T:
    """The SDK takes its jitter from `random`. A replay does not, so a seeded agent would go on differently."""
    state = random.getstate()
    try:
        return backoff(*args, **kwargs)
    finally:
        random.setstate(state)


def _blocking(function: Callable[..., Awaitable[T]], /, *args: object, **kwargs: object) -> T:
    __tracebackhide__ = True
    return run_sync(function(*args, **kwargs))


def _unchanged(value: object) -> object:
    return value


async def _unchanged_async(value: object) -> object:
    return value

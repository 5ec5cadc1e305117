"""A copy of an SDK client that lasts for one logical call.

It shares everything with the client except the HTTP client, whose `send` comes to us, the sleep between retries,
and the steps that need credentials, which wait until a request really goes out.
"""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from anthropic._base_client import AsyncAPIClient, SyncAPIClient, get_platform

from ..._base.io import IO, run_sync
from ..._engine.state.policy import Policy
from ..direct import call_directly

if TYPE_CHECKING:
    import httpx2 as httpx

SdkClient = SyncAPIClient | AsyncAPIClient
PROXY_MARK = "_graphmind_proxy"
_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token")
_ACCOUNTS = ("project_id", "workspace_id", "_project")


def as_is(client: SdkClient) -> Any:
    """A copy of the client whose calls `capture` leaves alone."""
    sdk = object.__new__(type(client))
    vars(sdk).update(vars(client), **{PROXY_MARK: True})
    return sdk


class _HttpClient:
    def __init__(self, real: object, send: Callable[..., object]) -> None:
        self._real = real
        self.send = send

    def __getattr__(self, name: str) -> object:
        return getattr(self._real, name)


class Credentials:
    def __init__(self, client: SdkClient, io: IO, are_deferred: bool) -> None:
        self._client, self._io, self.are_deferred = client, io, are_deferred
        self._header_check: tuple[Any, ...] = ()

    def known(self) -> list[str | None]:
        return [getattr(self._client, name, None) for name in (*_CREDENTIALS, *_ACCOUNTS)]

    def postpone_check(self, *arguments: object) -> None:
        self._header_check = arguments

    async def add_to(self, request: httpx.Request) -> None:
        __tracebackhide__ = True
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
        self.sdk = sdk = as_is(client)
        sdk.request = client.request
        sdk._client = _HttpClient(client._client, self._method(send))
        sdk._sleep_for_retry = self._method(self._sleep_for_retry)
        sdk._copy_and_prepare = unchanged = self._method(_unchanged)
        if self.credentials.are_deferred:
            sdk._validate_headers, sdk._prepare_request = self.credentials.postpone_check, unchanged
        else:
            sdk._prepare_request = self._method(partial(call_directly, io, client._prepare_request))
        self.fetches_tokens = hasattr(sdk, "_azure_ad_token_provider") or hasattr(sdk, "_creds_state")
        if not policy.may_go_live:
            self._do_without_accounts()
        elif self.fetches_tokens:
            # These two fetch a token while they build the request.
            sdk._prepare_options = self._method(partial(call_directly, io, sdk._prepare_options))
        if self.has_middleware:
            sdk._middleware_chain = sdk._build_middleware_chain()

    def _method(self, function: Callable[..., Awaitable[object]]) -> Callable[..., object]:
        return function if self._io.is_async else lambda *args, **kwargs: run_sync(function(*args, **kwargs))

    def _do_without_accounts(self) -> None:
        sdk = self.sdk
        if hasattr(sdk, "_azure_ad_token_provider"):
            sdk._azure_ad_token_provider, sdk.api_key = None, sdk.api_key or "offline"
        if getattr(sdk, "project_id", "") is None:
            sdk.project_id = "offline"
        if hasattr(sdk, "_skip_auth"):
            sdk._skip_auth = True

    async def _sleep_for_retry(self, **details: object) -> None:
        if not self.was_live:
            return await self._io.let_others_run()
        sdk = as_is(self._client)
        if self.credentials.are_deferred:
            sdk._calculate_retry_timeout = partial(_without_a_draw, self._client._calculate_retry_timeout)
        await self._io.call(sdk._sleep_for_retry, **details)

    async def prepare(self, options: object) -> object:
        """Lets the SDK read the arguments once. A generator among them could not be read again for a retry."""
        if self._io.is_async and getattr(self._client, "_platform", "") is None:
            # The SDK would work this out in a thread, on every copy anew.
            self._client._platform = self.sdk._platform = get_platform()
        prepare = getattr(self._client, "_copy_and_prepare", None)
        return await self._io.call(prepare, options) if prepare else options


def _without_a_draw(backoff: Callable[..., float], *args: object, **kwargs: object) -> float:
    """The SDK takes its jitter from `random`. A replay does not, so a seeded agent would go on differently."""
    state = random.getstate()
    try:
        return backoff(*args, **kwargs)
    finally:
        random.setstate(state)


async def _unchanged(value: object) -> object:
    return value

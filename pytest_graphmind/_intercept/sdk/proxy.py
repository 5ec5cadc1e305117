"""A stand-in for an SDK client that lasts for one logical call. This file holds all that we assume about its insides.

The view shares everything with the client except the HTTP client, whose `send` comes to us, the sleep
between retries, and the steps that need credentials, which wait until a request really goes out.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Coroutine
from types import ModuleType
from typing import Any

from ..._base.io import IO, run_sync
from ..direct import direct, step_around_vcrpy

VIEW_MARK = "_graphmind_view"
_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token")
_ACCOUNTS = ("project_id", "workspace_id", "_project")


def http_library(http_client: object) -> ModuleType | None:
    """httpx or httpx2. Both may be installed, so only the client in hand can say."""
    return _library_of(type(http_client))  # type: ignore[arg-type]


@functools.lru_cache(16)
def _library_of(client_type: type) -> ModuleType | None:
    for base in client_type.__mro__:
        if (package := base.__module__.partition(".")[0]) in ("httpx", "httpx2"):
            return sys.modules[package]
    return None


class _HttpClient:
    def __init__(self, real: Any, send: Callable[..., Any]) -> None:
        self._real = real
        self.send = send

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class ClientProxy:
    def __init__(
        self,
        client: Any,
        io: IO,
        send: Callable[[Any, dict[str, Any]], Coroutine[Any, Any, Any]],
        was_live: Callable[[], bool],
        mode: str,
    ) -> None:
        self._client, self._io, self._was_live = client, io, was_live
        self._defers_credentials = mode != "live"
        self._header_check: tuple[Any, ...] | None = None
        self.httpx: Any = http_library(client._client)
        getattr(client, "_tracer", None)  # It is made on first use, which would otherwise be on every view anew.
        self.sdk = sdk = object.__new__(type(client))
        vars(sdk).update(vars(client))
        setattr(sdk, VIEW_MARK, True)
        sdk.request = client.request
        sdk._client = _HttpClient(client._client, self._method(lambda request, **options: send(request, options)))
        sdk._sleep_for_retry = self._method(self._sleep_for_retry)
        sdk._copy_and_prepare = self._method(_unchanged)
        if self._defers_credentials:
            sdk._validate_headers = self._postpone_header_check
            sdk._prepare_request = self._method(_unchanged)
        if mode == "replay":
            self._do_without_accounts()
        elif mode == "live":
            sdk._prepare_request = self._method(functools.partial(self._call_directly, client._prepare_request))
        if mode != "replay" and (hasattr(sdk, "_azure_ad_token_provider") or hasattr(sdk, "_creds_state")):
            # These two fetch a token while they build the request.
            sdk._prepare_options = self._method(functools.partial(self._call_directly, sdk._prepare_options))
        if getattr(client, "_middleware", None):
            sdk._middleware_chain = sdk._build_middleware_chain()

    def _method(self, function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        return function if self._io.is_async else lambda *args, **kwargs: run_sync(function(*args, **kwargs))

    def _do_without_accounts(self) -> None:
        sdk = self.sdk
        if hasattr(sdk, "_azure_ad_token_provider"):
            sdk._azure_ad_token_provider, sdk.api_key = None, sdk.api_key or "offline"
        if getattr(sdk, "project_id", "") is None:
            sdk.project_id = "offline"
        if hasattr(sdk, "_skip_auth"):
            sdk._skip_auth = True

    def _postpone_header_check(self, *arguments: Any) -> None:
        self._header_check = arguments

    async def _sleep_for_retry(self, **details: Any) -> None:
        if self._was_live():
            await self._io.call(self._client._sleep_for_retry, **details)

    async def prepare(self, options: Any) -> Any:
        """Lets the SDK read the arguments once. A generator among them could not be read again for a retry."""
        if self._io.is_async and getattr(self._client, "_platform", "") is None:
            # The SDK would work this out in a thread, on every view anew.
            self._client._platform = self.sdk._platform = sys.modules["anthropic._base_client"].get_platform()
        prepare = getattr(self._client, "_copy_and_prepare", None)
        return await self._io.call(prepare, options) if prepare else options

    def credentials(self) -> list[Any]:
        return [getattr(self._client, name, None) for name in (*_CREDENTIALS, *_ACCOUNTS)]

    @property
    def is_closed(self) -> bool:
        return bool(self._client.is_closed())

    @property
    def has_middleware(self) -> bool:
        return bool(getattr(self._client, "_middleware", None))

    @property
    def is_bedrock(self) -> bool:
        return any(base.__name__ == "BaseBedrockClient" for base in type(self._client).__mro__)

    async def authenticate(self, request: Any) -> None:
        __tracebackhide__ = True
        if self._defers_credentials:
            if self._header_check:
                self._client._validate_headers(*self._header_check)
            await self._call_directly(self._client._prepare_request, request)
            if clean := getattr(self._client, "_clean_credential_headers", None):
                clean(request)

    async def send_live(self, request: Any, options: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._defers_credentials:
            step_around_vcrpy()
        return await self._call_directly(self._client._client.send, request, **{**options, "stream": True})

    async def _call_directly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """What the SDK sends, a request for a token included, is not the tools' traffic."""
        __tracebackhide__ = True
        with direct():
            return await self._io.call(function, *args, **kwargs)

    def status_error(self, body: Any, response: Any) -> Exception:
        return self._client._make_status_error(str(body), body=body, response=response)  # type: ignore[no-any-return]


async def _unchanged(value: Any) -> Any:
    return value

"""One call of an SDK client. The SDK builds the request, retries and parses as usual, and each `send` is ours."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ..._base.io import IO
from ..._engine.calls.model import ModelCall
from ..._engine.calls.upstream import NetworkError, Outgoing
from ..._engine.session import Session
from ...errors import CassetteError, UnsupportedClientError
from ..httpx_objects import as_response, headers_of
from .proxy import ClientProxy
from .upstream import SdkUpstream
from .vendors import SdkClient

if TYPE_CHECKING:
    import httpx2 as httpx

T = TypeVar("T")


class _Escape(BaseException):
    """Carries an error past the SDK, which would retry an Exception and call it a connection error."""


class SdkCall:
    def __init__(self, session: Session, client: SdkClient, io: IO) -> None:
        self._session, self._client, self._io = session, client, io
        self._model: ModelCall[object] = ModelCall(session, io)
        self._proxy = ClientProxy(client, io, self._send, session.policy)
        self._in_sdk = self._sent_anything = False

    async def run(self, request: Callable[..., object], cast_to: object, options: object, **keywords: object) -> object:
        __tracebackhide__ = True
        proxy = self._proxy
        # The SDK reads the arguments once. A generator among them could not be read again for a retry.
        if prepare := getattr(self._client, "_copy_and_prepare", None):
            options = await self._io.call(prepare, options)
        # The SDK changes these as it goes, and a retry or an inject needs them as they were.
        given, unused = vars(options).copy(), [options]

        async def through_sdk() -> object:
            __tracebackhide__ = True
            self._in_sdk = True
            vars(fresh := unused.pop() if unused else copy.copy(options)).update(given)
            try:
                return await self._io.call(request, proxy.sdk, cast_to, fresh, **keywords)
            except _Escape as escape:
                error: BaseException = escape.args[0]
            finally:
                self._in_sdk = False
            raise error

        try:
            result = await self._model.run(through_sdk)
        except Exception as error:
            # Some clients fetch a token while they build the request.
            if self._session.policy.saves and not self._sent_anything and proxy.fetches_tokens:
                cause = self._session.failures.one_line(error)
                self._session.failures.latch(
                    CassetteError(f"nothing was saved, because a request could not be sent ({cause})")
                )
            raise
        if not proxy.has_middleware:
            if not self._sent_anything and not self._session.policy.only_watches:
                message = f"{type(self._client).__name__} answered a call without its HTTP client, out of our sight"
                raise self._session.failures.latch(UnsupportedClientError(message))
            if not (self._model.step and self._model.step.streaming):
                # Nothing more can be sent. As a cycle, it would keep the history until the collector came.
                del proxy.sdk
        return result

    async def _send(self, request: httpx.Request, **options: object) -> httpx.Response:
        """The HTTP client's `send`, as the SDK sees it."""
        __tracebackhide__ = True
        self._sent_anything, step = True, self._model.step
        try:
            if step and (step.status or not self._in_sdk):
                return await self._follow_up(request, options)
            return await self._attempt(self._model, request, options)
        except NetworkError as network:
            error: BaseException = network.error
        except Exception as ours:
            error = _Escape(ours) if self._in_sdk else ours
        raise error

    async def _follow_up(self, request: httpx.Request, options: dict[str, object]) -> httpx.Response:
        """Middleware that resumes or falls back sends again after the first stream. That is a step of its own."""
        __tracebackhide__ = True
        other: ModelCall[httpx.Response] = ModelCall(self._session, self._io)
        lost: list[NetworkError] = []

        async def send() -> httpx.Response:
            __tracebackhide__ = True
            try:
                return await self._attempt(other, request, options)
            except NetworkError as network:
                lost.append(network)
                raise network.error from None

        try:
            return await other.run(send)
        except Exception as error:
            raise lost[-1] if lost and lost[-1].error is error else error from error.__cause__

    async def _fire_hooks(self, event: str, subject: httpx.Request | httpx.Response) -> None:
        """What httpx does around a live request."""
        __tracebackhide__ = True
        try:
            for hook in self._client._client.event_hooks[event]:
                await self._io.call(hook, subject)
        except Exception as error:
            if event == "response":
                await self._io.call(getattr(subject, "aclose" if self._io.is_async else "close"))
            raise NetworkError(error) from None

    async def _attempt(self, call: ModelCall[T], request: httpx.Request, options: dict[str, object]) -> httpx.Response:
        __tracebackhide__ = True
        proxy, io = self._proxy, self._io
        proxy.was_live = False
        if self._client.is_closed():
            raise NetworkError(RuntimeError("Cannot send a request, as the client has been closed."))
        content = await request.aread() if io.is_async else request.read()
        upstream = SdkUpstream(self._client, proxy.credentials, io, request, options)
        try:
            delivery = await call.attempt(
                Outgoing(request.method, str(request.url), headers_of(request), content), upstream
            )
        finally:
            proxy.was_live = call.source == "live"
            hooks = self._client._client.event_hooks
            if has_hooks := bool(call.source and not upstream.was_sent and not proxy.was_live and any(hooks.values())):
                await self._fire_hooks("request", request)
        if delivery:
            response = as_response(delivery, upstream.library, io, request, upstream.live)
            if has_hooks:
                await self._fire_hooks("response", response)
            return response
        try:
            return await upstream.send_untouched()
        except Exception as error:
            raise NetworkError(error) from None

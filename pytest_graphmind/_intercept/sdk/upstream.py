"""The way to the network for one request of an SDK client."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from ..._base.io import IO
from ..._base.json_values import JsonObject, as_object
from ..._cassettes import secrets
from ..._engine.calls.model import Delivery
from ..._engine.calls.upstream import Failure, LiveResponse, Upstream
from ..._wire.frames import Frame
from ..._wire.openai.streams import event_of
from ...errors import ReplayError
from ..direct import call_directly, step_around_vcrpy
from ..httpx_objects import HttpxLive, as_response, http_library
from ..network import NETWORK
from .proxy import Credentials
from .vendors import PACKAGES, Sdk, SdkClient, imported, sdk_of_client

if TYPE_CHECKING:
    import httpx2 as httpx

_CUT = "peer closed connection without sending complete message body (incomplete chunked read)"


class SdkUpstream(Upstream):
    live: httpx.Response | None = None
    was_sent = False

    def __init__(
        self, client: SdkClient, credentials: Credentials, io: IO, request: httpx.Request, options: dict[str, object]
    ) -> None:
        self._client, self._credentials, self._io, self._request, self._options = (
            client,
            credentials,
            io,
            request,
            options,
        )
        self.library = http_library(client._client)

    async def authenticate(self) -> None:
        __tracebackhide__ = True
        # A live harness that has scripts of its own keeps its calls, but a replay around it keeps the network closed.
        if not self._credentials.are_deferred and (test := NETWORK.owner()) and not test.policy.may_go_live:
            message = "a live harness inside a replay tried to call the API. Script all of its replies, or none."
            raise test.failures.latch(ReplayError(message, reason="connection"))
        await self._credentials.add_to(self._request)

    async def send(self) -> LiveResponse:
        __tracebackhide__ = True
        if self._credentials.are_deferred:
            step_around_vcrpy()
        self.was_sent = True
        self.live = await self.send_untouched(stream=True)
        return HttpxLive(self.live, self._io)

    async def send_untouched(self, **options: object) -> httpx.Response:
        __tracebackhide__ = True
        sent = await call_directly(self._io, self._client._client.send, self._request, **self._options | options)
        return cast("httpx.Response", sent)

    def secrets(self) -> Iterable[str | None]:
        sent = self.live and self.live.request
        return [*self._credentials.known(), *(secrets.in_request(str(sent.url), sent.headers.items()) if sent else ())]

    def failure(self, kind: Failure) -> Exception:
        name, message = {
            "timeout": ("ReadTimeout", "The read operation timed out"),
            "connection_error": ("ConnectError", "[Errno 111] Connection refused"),
            "cut": ("RemoteProtocolError", _CUT),
        }[kind]
        error: Exception = getattr(self.library, name)(message, request=self._request)
        return error

    def is_timeout(self, error: Exception) -> bool:
        return isinstance(error, self.library.TimeoutException)

    def stream_error(self, event: Frame) -> Exception:
        if (sdk := sdk_of_client(self._client)).package == "openai":
            return self._openai_error(sdk, event_of(event))
        response = as_response(Delivery(200, []), self.library, self._io, self._request, None)
        error: Exception = self._client._make_status_error(str(event), body=event, response=response)
        return error

    def _openai_error(self, sdk: Sdk, event: JsonObject) -> Exception:
        body = as_object(event.get("error") or as_object(event.get("response")).get("error")) or event
        error: Exception = sdk.module("_exceptions").APIError(str(body.get("message")), self._request, body=body)
        return error


def is_sdk_error(error: BaseException) -> bool:
    """In a stream, older SDKs let through the error of their HTTP library, or of Bedrock's decoder."""
    api_errors = tuple(kind for package in PACKAGES for kind in imported(package, "APIError"))
    if isinstance(error, api_errors) or type(error).__module__.startswith("httpx"):
        return True
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return modules[-1:] == ["anthropic.lib.bedrock._stream_decoder"]

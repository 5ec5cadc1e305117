"""The way to the network for one request of an SDK client."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from ..._base.io import IO
from ..._base.json_values import JsonObject, as_object
from ..._engine.calls.model import Delivery
from ..._wire.frames import Frame, event_of
from ..httpx_objects import as_response
from ..httpx_upstream import HttpxUpstream
from ..network import check_not_in_a_replay
from .proxy import Credentials, private_values
from .vendors import Sdk, SdkClient, sdk_of_client

if TYPE_CHECKING:
    import httpx2 as httpx


class SdkUpstream(HttpxUpstream):
    def __init__(
        self, client: SdkClient, credentials: Credentials, io: IO, request: httpx.Request, options: dict[str, object]
    ) -> None:
        send: Callable[..., object] = client._client.send
        super().__init__(client._client, partial(send, **options), io, request)
        self._client, self._credentials = client, credentials
        self.steps_around_vcrpy = credentials.are_deferred

    async def authenticate(self) -> None:
        __tracebackhide__ = True
        if not self._credentials.are_deferred:
            check_not_in_a_replay()
        await self._credentials.add_to(self.request)

    def secrets(self) -> Iterable[str | None]:
        own = private_values(self._client)
        return [*own, *super().secrets()] if self.live else own

    def stream_error(self, event: Frame) -> Exception:
        if (sdk := sdk_of_client(self._client)).package == "openai":
            return self._openai_error(sdk, event_of(event))
        response = as_response(Delivery(200, []), self.library, self._io, self.request, None)
        error: Exception = self._client._make_status_error(str(event), body=event, response=response)
        return error

    def _openai_error(self, sdk: Sdk, event: JsonObject) -> Exception:
        body = as_object(event.get("error") or as_object(event.get("response")).get("error")) or event
        error: Exception = sdk.module("_exceptions").APIError(str(body.get("message")), self.request, body=body)
        return error

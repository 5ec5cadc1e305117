"""SDK clients for servers that are not Anthropic's.

The SDK takes keys, tokens and extra headers from the environment, and which ones depends on its version. So each
request is built afresh just before it leaves, and holds only the headers that are named for it.
"""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._base.json_values import JsonObject
from .._wire.frames import Frame, Framing

if TYPE_CHECKING:
    import httpx2 as httpx
    from anthropic import Anthropic, AsyncAnthropic

API_VERSION = {"anthropic-version": "2023-06-01"}

Route = Callable[[JsonObject], tuple[str, JsonObject, dict[str, str]]]
"""From a Messages body to the URL, body and headers that are sent."""


def foreign_client(
    is_async: bool, route: Route, base_url: str, max_retries: int = 2, timeout: float | None = None
) -> Anthropic | AsyncAnthropic:
    """The route applies below the harness, so a recording holds a plain Messages call and replay needs no key."""
    import anthropic

    def rebuilt(request: httpx.Request) -> httpx.Request:
        url, body, headers = route(json.loads(request.content))
        return type(request)("POST", url, json=body, headers=headers, extensions=request.extensions)

    class Sync(anthropic.DefaultHttpxClient):
        def send(self, request: httpx.Request, **how: Any) -> httpx.Response:
            response = super().send(rebuilt(request), **how)
            return _with_event_names(response) if how.get("stream") else response

    class Async(anthropic.DefaultAsyncHttpxClient):
        async def send(self, request: httpx.Request, **how: Any) -> httpx.Response:
            response = await super().send(rebuilt(request), **how)
            return _with_event_names(response) if how.get("stream") else response

    return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
        api_key="graphmind-unsent-key",
        default_headers=API_VERSION,
        # A redirect would carry a key's header to another host.
        http_client=(Async if is_async else Sync)(follow_redirects=False),  # type: ignore[arg-type]
        base_url=base_url,
        max_retries=max_retries,
        timeout=timeout or anthropic.NOT_GIVEN,
    )


def _with_event_names(response: httpx.Response) -> httpx.Response:
    """Some servers send `data:` lines alone, and the SDK skips an event that has no name."""
    framing, read, aread = Framing(), response.iter_bytes, response.aiter_bytes

    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        for chunk in read(chunk_size):
            yield _named(framing.feed(chunk))
        yield _named(framing.finish())

    async def aiter_bytes(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        async for chunk in aread(chunk_size):
            yield _named(framing.feed(chunk))
        yield _named(framing.finish())

    response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes  # type: ignore[method-assign]
    return response


def _named(frames: list[tuple[Frame, bytes]]) -> bytes:
    def named(data: bytes) -> bytes:
        try:
            return Framing.encode({**json.loads(data.removeprefix(b"data:"))})
        except (ValueError, TypeError):
            return data

    return b"".join(named(data) if data.startswith(b"data:") else data for _, data in frames)

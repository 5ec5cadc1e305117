"""SDK clients for servers that are not Anthropic's.

The SDK takes keys, tokens and extra headers from the environment, and which ones depends on its version. So each
request is built afresh just before it leaves, and holds only the headers that are named for it.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from .._wire.frames import Frame, Framing
from ._types import Json

API_VERSION = {"anthropic-version": "2023-06-01"}

Route = Callable[[Json], tuple[str, Json, dict[str, str]]]
"""From a Messages body to the URL, body and headers that are sent."""


def foreign_client(is_async: bool, route: Route, **options: Any) -> Any:
    """The route applies below the harness, so a recording holds a plain Messages call and replay needs no key."""
    import anthropic

    def rebuilt(request: Any) -> Any:
        url, body, headers = route(json.loads(request.content))
        return type(request)("POST", url, json=body, headers=headers, extensions=request.extensions)

    class Sync(anthropic.DefaultHttpxClient):
        def send(self, request: Any, **how: Any) -> Any:
            response = super().send(rebuilt(request), **how)
            return _with_event_names(response) if how.get("stream") else response

    class Async(anthropic.DefaultAsyncHttpxClient):
        async def send(self, request: Any, **how: Any) -> Any:
            response = await super().send(rebuilt(request), **how)
            return _with_event_names(response) if how.get("stream") else response

    return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
        api_key="graphmind-unsent-key",
        default_headers=API_VERSION,
        # A redirect would carry a key's header to another host.
        http_client=(Async if is_async else Sync)(follow_redirects=False),  # type: ignore[arg-type]
        **options,
    )


def _with_event_names(response: Any) -> Any:
    """Some servers send `data:` lines alone, and the SDK skips an event that has no name."""
    framing, read, aread = Framing(), response.iter_bytes, response.aiter_bytes

    def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        for chunk in read(*args, **kwargs):
            yield _named(framing.feed(chunk))
        yield _named(framing.finish())

    async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async for chunk in aread(*args, **kwargs):
            yield _named(framing.feed(chunk))
        yield _named(framing.finish())

    response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
    return response


def _named(frames: list[tuple[Frame, bytes]]) -> bytes:
    def named(data: bytes) -> bytes:
        try:
            return Framing.encode({**json.loads(data.removeprefix(b"data:"))})
        except (ValueError, TypeError):
            return data

    return b"".join(named(data) if data.startswith(b"data:") else data for _, data in frames)

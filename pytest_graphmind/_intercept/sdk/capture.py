"""Catches the clients that nobody wrapped. This is the only patch of the SDK, and it is undone on exit."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from anthropic import _base_client

from ..._engine.playback.playback import Player
from ..._engine.session import Session
from ..patches import Target
from .clients import CAPTURE, intercept
from .proxy import VIEW_MARK

_lock = threading.RLock()


def start(session: Session, player: Player) -> None:
    CAPTURE.start(session, player, _targets)


def stop(session: Session) -> None:
    CAPTURE.stop(session)


def _targets() -> Iterator[Target]:
    for client_type in (_base_client.SyncAPIClient, _base_client.AsyncAPIClient):
        yield client_type, "request", _captured
    for name in ("HTTPTransport", "AsyncHTTPTransport"):
        if hasattr(_base_client, name):
            yield _base_client, name, _lazy_transport


def _captured(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def request(client: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        claimed = None if VIEW_MARK in vars(client) else CAPTURE.claim()
        if claimed is None:
            return original(client, *args, **kwargs)
        return intercept(*claimed, client, original, args, kwargs)

    return request


@functools.cache
def _lazy_transport(transport: Any) -> Any:
    """Loading the certificates is most of what a new client costs, and a replay never needs them."""

    class LazyTransport(transport):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._build = functools.partial(transport.__init__, self, *args, **kwargs)

        def __getattr__(self, name: str) -> Any:
            with _lock:
                if build := self.__dict__.pop("_build", None):
                    build()
            return object.__getattribute__(self, name)

        def close(self) -> None:
            if "_build" not in vars(self):
                super().close()

        async def aclose(self) -> None:
            if "_build" not in vars(self):
                await super().aclose()

    return LazyTransport

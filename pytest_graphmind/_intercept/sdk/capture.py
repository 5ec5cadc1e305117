"""Catches the clients that nobody wrapped. These are the only patches of the SDKs, and they are undone on exit."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from ..._engine.session import Session
from ..owners import RUNNERS, Patch
from . import keys
from .clients import CAPTURE, intercept
from .proxy import PROXY_MARK
from .vendors import BASES, SdkClient, imported

_lock = threading.RLock()


def start(session: Session) -> None:
    CAPTURE.start(session, None, _targets)


def _targets() -> Iterator[Patch]:
    for base in BASES:
        for client_type in imported(base, "SyncAPIClient", "AsyncAPIClient"):
            yield client_type, "request", _captured
        for name in ("HTTPTransport", "AsyncHTTPTransport"):
            if hasattr(sys.modules.get(base), name):
                yield sys.modules[base], name, _lazy_transport
    yield from keys.targets(_may_need_no_key)


def _may_need_no_key() -> bool:
    session = CAPTURE.owner()
    return not session.failures.fails_open if session else bool(RUNNERS) and RUNNERS[-1].prepares_for_a_harness


def pinned() -> AbstractContextManager[None]:
    return CAPTURE.pinned(_targets)


def _captured(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def request(client: SdkClient, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        if PROXY_MARK not in vars(client):
            if session := CAPTURE.owner():
                return intercept(session, client, original, *args, **kwargs)
            if RUNNERS:
                RUNNERS[-1].note_unowned_call()
        return original(client, *args, **kwargs)

    return request


@functools.cache
def _lazy_transport(transport: Any) -> type:
    """Loading the certificates is most of what a new client costs, and a replay never needs them."""

    class LazyTransport(transport):  # type: ignore[misc]
        def __init__(self, *args: object, **kwargs: object) -> None:
            self._build = functools.partial(transport.__init__, self, *args, **kwargs)

        def __getattr__(self, name: str) -> object:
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

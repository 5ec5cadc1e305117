"""Catches the clients that nobody wrapped. This is the only patch of the SDK, and it is undone on exit."""

from __future__ import annotations

import functools
import sys
import sysconfig
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from anthropic import _base_client

from .._context import SCOPE
from .._io import stack
from .._player import Player
from .._session import Session
from .clients import intercept
from .view import VIEW_MARK

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

_lock = threading.RLock()
_capturing: dict[Session, tuple[Player, set[threading.Thread]]] = {}
# Threads that a finished test left at work, with the frames that show that it is still the same work.
_stragglers: dict[threading.Thread, tuple[Session, list[FrameType]]] = {}
_patches: list[tuple[Any, str, Any, Any]] = []


def start(session: Session, player: Player) -> None:
    with _lock:
        _capturing[session] = player, set(threading.enumerate())
        if not _patches:
            for client_type in (_base_client.SyncAPIClient, _base_client.AsyncAPIClient):
                _patch(client_type, "request", _captured(client_type.request))
            for name in ("HTTPTransport", "AsyncHTTPTransport"):
                if hasattr(_base_client, name):
                    _patch(_base_client, name, _lazy_transport(getattr(_base_client, name)))


def stop(session: Session) -> None:
    with _lock:
        if session not in _capturing:
            return
        _, older = _capturing.pop(session)
        started = set(threading.enumerate()) - older - {threading.current_thread()}
        stacks = sys._current_frames() if started and session.options.mode != "live" else {}
        for thread in started:
            frames = stack(stacks.get(thread.ident or 0))
            if work := [frame for frame in frames if not frame.f_code.co_filename.startswith(_LIBRARIES)]:
                _stragglers.setdefault(thread, (session, work))
        _unpatch_if_idle()


def _patch(owner: Any, name: str, replacement: Any) -> None:
    _patches.append((owner, name, getattr(owner, name), replacement))
    setattr(owner, name, replacement)


def _unpatch_if_idle() -> None:
    """The patch outlives a test only while a straggler could otherwise go live."""
    stacks = sys._current_frames() if _stragglers else {}
    for thread, (_, work) in list(_stragglers.items()):
        if work[-1] not in stack(stacks.get(thread.ident or 0)):
            del _stragglers[thread]
    while _patches and not _capturing and not _stragglers:
        owner, name, original, replacement = _patches.pop()
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)


def _owner() -> tuple[Session, Player | None] | None:
    """The harness that a call from here belongs to. One that has closed has no player."""
    scope = SCOPE.get()
    with _lock:
        while scope:
            if scope.session.options.capture:
                return scope.session, _capturing.get(scope.session, (None,))[0]
            scope = scope.outer
        straggler = _stragglers.get(threading.current_thread())
        if straggler and straggler[1][-1] in stack(sys._getframe()):
            return straggler[0], None
        _unpatch_if_idle()
        return next(((session, player) for session, (player, _) in reversed(_capturing.items())), None)


def _captured(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def request(client: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        owner = None if VIEW_MARK in vars(client) else _owner()
        if owner is None or owner[0].passes_through:
            return original(client, *args, **kwargs)
        session, player = owner
        session.check_open()
        assert player
        return intercept(session, player, client, original, args, kwargs)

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

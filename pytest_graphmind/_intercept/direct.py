"""Requests that a harness has already accounted for. They go straight to the network, past any recorder."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

DIRECT: ContextVar[bool] = ContextVar("graphmind_direct", default=False)

_VCR_PATCHES = (
    ("httpx", "HTTPTransport", "handle_request"),
    ("httpx", "AsyncHTTPTransport", "handle_async_request"),
    ("httpx2", "HTTPTransport", "handle_request"),
    ("httpx2", "AsyncHTTPTransport", "handle_async_request"),
    ("aiohttp", "ClientSession", "_request"),
)


@contextlib.contextmanager
def direct() -> Iterator[None]:
    token = DIRECT.set(True)
    try:
        yield
    finally:
        DIRECT.reset(token)


def step_around_vcrpy() -> None:
    """A vcrpy cassette around a recording would store the key, and could answer with another prompt's reply.

    This needs no undoing: vcrpy puts the originals back when its cassette closes.
    """
    for module, class_name, name in _VCR_PATCHES if "vcr" in sys.modules else ():
        owner: Any = getattr(sys.modules.get(module), class_name, None)
        method: Any = getattr(owner, name, None)
        if getattr(method, "__globals__", {}).get("__name__", "").startswith("vcr.stubs"):
            setattr(owner, name, _unless_direct(method))


def _unless_direct(stub: Any) -> Callable[..., Any]:
    @functools.wraps(stub)
    def method(*args: Any, **kwargs: Any) -> Any:
        return (stub.__wrapped__ if DIRECT.get() else stub)(*args, **kwargs)

    return method

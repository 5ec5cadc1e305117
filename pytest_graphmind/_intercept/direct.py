"""Requests that a harness has already accounted for. They go straight to the network, past any recorder."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._base.io import IO

DIRECT: ContextVar[bool] = ContextVar("graphmind_direct", default=False)
# The ports of `gm.serve()`. What this process sends there becomes a step when it arrives.
SERVERS: set[int] = set()

_VCR_PATCHES = (
    ("httpx", "HTTPTransport", "handle_request"),
    ("httpx", "AsyncHTTPTransport", "handle_async_request"),
    ("httpx2", "HTTPTransport", "handle_request"),
    ("httpx2", "AsyncHTTPTransport", "handle_async_request"),
    ("aiohttp", "ClientSession", "_request"),
)


def goes_to_our_server(url: object) -> bool:
    return bool(SERVERS) and any(f"{url}/".startswith(f"http://127.0.0.1:{port}/") for port in SERVERS.copy())


@contextlib.contextmanager
def direct() -> Iterator[None]:
    token = DIRECT.set(True)
    try:
        yield
    finally:
        DIRECT.reset(token)


async def call_directly(io: IO, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """What an SDK sends, a request for a token included, is not the tools' traffic."""
    __tracebackhide__ = True
    with direct():
        return await io.call(function, *args, **kwargs)


def step_around_vcrpy() -> None:
    """A vcrpy cassette around a recording would store the key, and could answer with another prompt's reply.

    This needs no undoing: vcrpy puts the originals back when its cassette closes.
    """
    for module, class_name, name in _VCR_PATCHES if "vcr" in sys.modules else ():
        owner = getattr(sys.modules.get(module), class_name, None)
        method = getattr(owner, name, None)
        if getattr(method, "__globals__", {}).get("__name__", "").startswith("vcr.stubs"):
            setattr(owner, name, _unless_direct(method))


def _unless_direct(stub: Any) -> Callable[..., object]:
    @functools.wraps(stub)
    def method(*args: object, **kwargs: object) -> object:
        return (stub.__wrapped__ if DIRECT.get() else stub)(*args, **kwargs)

    return method

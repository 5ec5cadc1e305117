"""The way to the network for one request of a child."""

from __future__ import annotations

import importlib
import select
import socket
import threading
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from ..._base.io import IO, SYNC, Signal
from ..._engine.calls.upstream import LiveResponse, Outgoing, Upstream
from ..direct import direct, step_around_vcrpy
from ..httpx_objects import HttpxLive
from ..network import check_not_in_a_replay
from .accounts import Account

if TYPE_CHECKING:
    import httpx2 as httpx

# These are about one connection, or about how a body travels on it.
HOP_HEADERS = frozenset({"connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding"})
_NOT_FORWARDED = HOP_HEADERS | {"host", "accept-encoding", "expect", "upgrade", "te", "proxy-authorization"}
# As long as the SDKs wait.
_TIMEOUT_SECONDS = 600


class Pool:
    """The connections to the vendors. A replay never loads an HTTP library or its certificates."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None

    def send(self, method: str, url: str, headers: dict[str, str], content: bytes) -> httpx.Response:
        with self._lock:
            if self._client is None:
                library = importlib.import_module("httpx2" if find_spec("httpx2") else "httpx")
                self._client = library.Client(timeout=_TIMEOUT_SECONDS)
        raw = {name: value.encode("latin-1") for name, value in headers.items()}
        request = self._client.build_request(method, url, headers=list(raw.items()), content=content)  # type: ignore[arg-type]
        step_around_vcrpy()
        with direct():
            return self._client.send(request, stream=True)

    def close(self) -> None:
        if self._client:
            self._client.close()


class ChildUpstream(Upstream):
    live: LiveResponse | None = None

    def __init__(self, outgoing: Outgoing, account: Account, pool: Pool, child: socket.socket) -> None:
        self._outgoing, self._account, self._pool, self._child = outgoing, account, pool, child

    async def authenticate(self) -> None:
        check_not_in_a_replay()
        self._key_header = self._account.key_header()

    async def send(self) -> LiveResponse:
        method, url, headers, content = astuple(self._outgoing)
        kept = {name: value for name, value in headers.items() if name not in _NOT_FORWARDED}
        self.live = HttpxLive(self._pool.send(method, url, kept | self._key_header, content), SYNC)
        return self.live

    def secrets(self) -> Iterable[str]:
        return [*self._account.keys, self._account.dummy]

    def is_timeout(self, error: Exception) -> bool:
        return "Timeout" in type(error).__name__

    async def wait_for_the_reader_to_leave(self, io: IO, left: Signal, seconds: float) -> bool:
        return bool(select.select([self._child], [], [], seconds)[0])

"""Listens on loopback, and says how a child finds it."""

from __future__ import annotations

import contextlib
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping

from ..._base.clock import monotonic
from ..._engine.calls.upstream import Outgoing
from ..._engine.session import Session
from ..._wire.dialect import Dialect
from ..._wire.dialects import ACCESSES
from ..._wire.meaning import Access
from ...errors import UsageError
from ..child_connection import HOST, Connection, past_proxies
from ..direct import SERVERS
from .accounts import Account
from .guest import Guest
from .upstream import Pool

# How long closing waits for calls that are under way.
_CLOSING_SECONDS = 5.0


class Server:
    """What `gm.serve()` gives. Other processes send their model calls to `url`."""

    def __init__(self, url: str) -> None:
        self.url = url
        # The environment is read now, because a test may go on to put `env` into it.
        self._usual = {api: Account(access, os.environ) for api, access in ACCESSES.items()}
        self._accounts = list(self._usual.values())

    @property
    def pointers(self) -> dict[str, str]:
        """Each vendor's base URL and dummy key."""
        return {name: value for account in self._usual.values() for name, value in account.variables(self.url).items()}

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a child's SDKs here. Laid over `os.environ`, they also cover its real keys."""
        covers: dict[str, str] = {}
        for account in self._usual.values():
            covers |= account.covers({**os.environ, **covers}, self.url)
        return covers | self.pointers | past_proxies(os.environ)

    def open_account(self, access: Access, environment: Mapping[str, str]) -> Account:
        """For a caller that has an address and a key of its own."""
        self._accounts.append(account := Account(access, environment))
        return account

    def carried_by(self, request: Outgoing) -> list[Account]:
        values = " ".join(request.headers.values())
        return [account for account in self._accounts if account.dummy in values]

    def usual(self, dialect: Dialect) -> Account:
        return self._usual[dialect.VOCABULARY.access.url]


class _Listener(socketserver.TCPServer):
    allow_reuse_address = os.name == "posix"  # On Windows it would let another program share the port.
    request_queue_size = 128

    def __init__(self, session: Session, port: int, tell: Callable[[str], None]) -> None:
        super().__init__((HOST, port), socketserver.BaseRequestHandler)
        self.front = Server(f"http://{HOST}:{self.server_address[1]}")
        self._session, self._tell, self._pool = session, tell, Pool()
        self._guests: dict[Guest, threading.Thread] = {}

    def process_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        guest = Guest(self._session, Connection(request), self.front, self._pool, self._tell)

        def attend() -> None:
            try:
                guest.attend()
            finally:
                self.shutdown_request(request)
                del self._guests[guest]

        self._guests[guest] = thread = threading.Thread(target=attend, name="graphmind-serve", daemon=True)
        thread.start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        guests, deadline = self._guests.copy(), monotonic() + _CLOSING_SECONDS
        for guest in guests:
            guest.dismiss()
        for thread in guests.values():
            thread.join(max(0, deadline - monotonic()))
        self._pool.close()


@contextlib.contextmanager
def serving(session: Session, port: int = 0, tell: Callable[[str], None] = lambda message: None) -> Iterator[Server]:
    """`tell` hears why a request was refused. A server that is left open closes with its harness."""
    __tracebackhide__ = True
    if not session.failures.passes_through:
        session.failures.check_open("serve()")
    try:
        listener = _Listener(session, port, tell)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {HOST}:{port}: {getattr(error, 'strerror', None) or error}") from None
    threading.Thread(target=listener.serve_forever, args=(0.02,), name="graphmind-serve", daemon=True).start()
    with contextlib.ExitStack() as stack:
        session.undo.callback(stack.close)
        stack.callback(listener.stop)
        SERVERS.add(port := listener.server_address[1])
        stack.callback(SERVERS.discard, port)
        yield listener.front

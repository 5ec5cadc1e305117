"""One connection of a child. Each of its requests is a call of the harness."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Protocol

from ..._base.diff import printable
from ..._base.io import SYNC, run_sync
from ..._base.json_values import dump_json
from ..._cassettes.files import Unreadable
from ..._engine.calls.model import answer
from ..._engine.calls.stream import Relay
from ..._engine.calls.upstream import Headers, Outgoing
from ..._engine.session import Session
from ..._engine.state.failures import Runaway
from ..._wire.dialect import Dialect
from ..._wire.dialects import DEFAULT, DIALECTS, route_of
from ..._wire.frames import Framing, framing_for
from ..._wire.reader import split_url
from ...errors import GraphMindError, ReplayError
from ..child_connection import Connection
from .accounts import Account
from .upstream import HOP_HEADERS, ChildUpstream, Pool

_STRANGER = "a request without the server's dummy key was not forwarded. Let the program take its key from the server"


class Accounts(Protocol):
    def carried_by(self, request: Outgoing) -> list[Account]:
        """Those whose dummy key is in its headers."""

    def usual(self, dialect: Dialect) -> Account: ...


class Guest:
    def __init__(
        self, session: Session, connection: Connection, accounts: Accounts, pool: Pool, tell: Callable[[str], None]
    ) -> None:
        self._session, self._connection, self._accounts, self._pool = session, connection, accounts, pool
        self._tell = tell
        self._dialect, self._framing = DEFAULT, Framing
        self._stream: Relay | None = None

    def attend(self) -> None:
        with contextlib.suppress(OSError):  # A child may leave at any point.
            while self._take_a_request() and self._connection.end():
                pass

    def dismiss(self) -> None:
        """Any thread may call this."""
        self._connection.hang_up()
        if stream := self._stream:
            stream.source.interrupt()

    def _take_a_request(self) -> bool:
        """False hangs up, which is how the child learns that the network failed, really or by a planted fault."""
        failures = self._session.failures
        try:
            try:
                if (request := self._connection.receive()) is None:
                    return False
                self._answer(request)
            except (Unreadable, RecursionError) as error:
                unreadable = ReplayError(printable(f"cannot read a request: {error}"), reason="changed")
                raise failures.latch(unreadable) from None
            except Exception as error:
                if isinstance(error, GraphMindError) or failures.is_latched(error):
                    raise
                if isinstance(error, OSError) or type(error).__module__.startswith("httpx"):
                    return False
                raise failures.latch(error) from error.__cause__  # Nothing else would see it on this thread.
        except (Exception, Runaway) as error:
            message = failures.scrubber.text(str(error))
            self._tell(message)
            self._refuse(400, message)
        return True

    def _answer(self, request: Outgoing) -> None:
        route = route_of(request.method, split_url(f"//localhost{request.url}")[1])
        self._dialect, carried = DIALECTS[route.dialect], self._accounts.carried_by(request)
        if not carried and self._session.policy.may_go_live:
            self._session.failures.warn("stranger", _STRANGER)
            return self._refuse(401, _STRANGER)
        # Both vendors have /v1/models and /v1/files, so there only the key tells which one is meant.
        account = self._accounts.usual(self._dialect)
        account = next((known for known in carried if known.access is account.access or not route.is_step), account)
        headers = {name: value for name, value in request.headers.items() if not any(a.dummy in value for a in carried)}
        outgoing = Outgoing(request.method, account.url_of(request.url), headers, request.content)
        # Each request is a flow of its own, so that a graph does not depend on which of them shared a connection.
        try:
            account.context.copy().run(self._call, outgoing, account)
        except GraphMindError as refusal:
            account.refusal = refusal
            raise

    def _call(self, outgoing: Outgoing, account: Account) -> None:
        session, upstream = self._session, ChildUpstream(outgoing, account, self._pool, self._connection.socket)
        delivery = None if session.failures.passes_through else run_sync(answer(session, outgoing, upstream, SYNC))
        if delivery is None:
            run_sync(upstream.authenticate())
            live = run_sync(upstream.send())
            try:
                return self._respond(live.status, live.headers, iter(lambda: run_sync(live.read()), None), account)
            finally:
                run_sync(live.close())
        status, headers, self._stream = delivery.status, delivery.headers, delivery.stream
        if status >= 400 and not upstream.live:
            # The SDKs obey this header ahead of all others, so they do not sleep before they try again.
            headers = list((dict(headers) | {"retry-after-ms": "1"}).items())
        if (stream := self._stream) is None:
            return self._respond(status, headers, delivery.content, account)
        try:
            self._respond(status, headers, chain.from_iterable(iter(lambda: run_sync(stream.pull()), None)), account)
        finally:
            self._stream = None
            run_sync(stream.close())

    def _respond(self, status: int, headers: Headers, body: bytes | Iterator[bytes], account: Account) -> None:
        def hidden(data: bytes) -> bytes:
            """An API may quote the key that it was sent."""
            return account.hide(data.decode("latin-1")).encode("latin-1")

        shown = [(name.lower(), account.hide(value)) for name, value in headers if name.lower() not in HOP_HEADERS]
        self._framing = framing_for(dict(shown).get("content-type", "")) or Framing
        if isinstance(body, bytes):
            return self._connection.send_whole(status, shown, hidden(body))
        self._connection.begin(status, shown)
        self._connection.write(map(hidden, body))

    def _refuse(self, status: int, cause: str) -> None:
        connection, message = self._connection, f"pytest-graphmind: {cause}"
        if connection.has_begun:
            return connection.write([self._framing.encode(self._dialect.error_event(status, message, self._framing))])
        # Neither status is retried, and the header says so to whatever would anyway.
        headers = [("content-type", "application/json"), ("x-should-retry", "false"), ("connection", "close")]
        connection.send_whole(status, headers, dump_json(self._dialect.error_body(status, message)))

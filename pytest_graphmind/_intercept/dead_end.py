"""Where a replay points the SDKs of a child that would call a vendor. A request that arrives here fails the test."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from .._base.diff import printable
from .._cassettes.files import Unreadable
from .._engine.session import Session
from .._engine.state.failures import Runaway
from .._wire.dialects import ACCESSES
from ..errors import ReplayError
from .child_connection import HOST, Connection, past_proxies

_lock = threading.Lock()
_open: dict[Session, _DeadEnd] = {}


def diverted(
    session: Session, environment: Mapping[str, str], is_closed: Callable[[str], bool], line: str | None
) -> dict[str, str]:
    """The variables to lay over a child's environment. `line` is the user's that starts it."""
    variables: dict[str, str] = {}
    for access in ACCESSES.values():
        url = next(filter(None, map(environment.get, access.url_variables)), access.url)
        with contextlib.suppress(ValueError):  # No SDK can use such an address.
            if (host := urlsplit(url.strip()).hostname) and is_closed(host):
                names = [access.url_variables[0], *filter(environment.get, access.url_variables)]
                variables |= dict.fromkeys(names, _dead_end_of(session).url_for(host, line))
    return variables and variables | past_proxies(environment)


def _dead_end_of(session: Session) -> _DeadEnd:
    with _lock:
        if session not in _open:
            _open[session] = listener = _DeadEnd(session)
            threading.Thread(target=listener.serve_forever, args=(0.02,), name="graphmind-serve", daemon=True).start()
            session.undo.callback(listener.stop)
        return _open[session]


class _DeadEnd(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, session: Session) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self._session, self._pid = session, os.getpid()
        # By the first part of the path, which tells the children apart.
        self._refusals: dict[str, ReplayError] = {}

    def url_for(self, host: str, line: str | None) -> str:
        host = printable(self._session.scrubber.text(host))
        refusal = ReplayError(
            f"a child process's request to {host} was refused: a replay does not leave this machine\n"
            + (f"  started at {line}\n" if line else "")
            + "Either start it inside `with graphmind.serve() as server:`, with env=os.environ | server.env,\n"
            "or serve the tool that starts it, with replay_tools=[name] or wrap_tools(tools, replay=[name]),\n"
            f"or leave this host alone, with allow_hosts=[{host!r}].",
            reason="connection",
        )
        with _lock:
            self._refusals[number := str(len(self._refusals))] = refusal
        return f"http://{HOST}:{self.server_address[1]}/{number}"

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with contextlib.suppress(OSError, Unreadable, Runaway):
            connection = Connection(request)
            if (sent := connection.receive()) and (refusal := self._refusals.get(sent.url.split("/")[1])):
                self._session.failures.latch(refusal)
                body = {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}}
                headers = [("content-type", "application/json"), ("connection", "close")]
                connection.send_whole(400, headers, json.dumps(body).encode())

    def stop(self) -> None:
        del _open[self._session]
        if os.getpid() == self._pid:  # A fork has no thread that could answer.
            self.shutdown()
        self.server_close()

"""HTTP/1.1 with one child, through h11."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterable, Mapping
from http.client import responses

import h11

from .._cassettes.compression import unpack
from .._cassettes.files import MAX_BYTES, Unreadable
from .._engine.calls.upstream import Headers, Outgoing

HOST = "127.0.0.1"
_READ_BYTES = 65536
_TOO_LARGE = "its body is larger than 256 MB, which is the limit"


def past_proxies(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables with which a child comes straight to `HOST`."""
    unproxied = ",".join(filter(None, [HOST, environment.get("no_proxy") or environment.get("NO_PROXY")]))
    unproxied = "*" if unproxied.endswith(",*") else unproxied  # That counts only if it stands alone.
    return {"NO_PROXY": unproxied, "no_proxy": unproxied}


class Connection:
    def __init__(self, child: socket.socket) -> None:
        self.socket = child
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_READ_BYTES)
        self._is_head = False
        child.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def receive(self) -> Outgoing | None:
        """The next request, with its target for a URL, or None if the child has left. It may raise Unreadable."""
        try:
            if not isinstance(head := self._next_event(), h11.Request):
                return None
            self._is_head = head.method == b"HEAD"
            headers: dict[str, str] = {}
            for raw_name, raw_value in head.headers:
                name, value = raw_name.decode(), raw_value.decode("latin-1")
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
            content = unpack(self._body(headers), headers.get("content-encoding"), MAX_BYTES)
        except h11.RemoteProtocolError as error:
            # h11 quotes a bad header, which may be the one with a key.
            raise Unreadable(str(error).partition(": ")[0]) from None
        if not head.target.startswith(b"/"):
            raise Unreadable("its target is no path. This server is a base URL, not a proxy")
        return Outgoing(head.method.decode(), head.target.decode(), headers, content)

    def _body(self, headers: dict[str, str]) -> bytes:
        if int(headers.get("content-length", 0)) > MAX_BYTES:
            raise Unreadable(_TOO_LARGE)
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
            if len(body) > MAX_BYTES:
                raise Unreadable(_TOO_LARGE)
        return bytes(body)

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            try:
                self._http.receive_data(self.socket.recv(_READ_BYTES))
            except ConnectionError:
                self._http.receive_data(b"")
        return event

    @property
    def has_begun(self) -> bool:
        """Whether the head of the response is out."""
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    def send_whole(self, status: int, headers: Headers, content: bytes) -> None:
        self.begin(status, [*headers, ("content-length", str(len(content)))])
        self.write([content])

    def begin(self, status: int, headers: Headers) -> None:
        encoded = [(name.encode(), value.strip().encode()) for name, value in headers]
        self._send(h11.Response(status_code=status, reason=responses.get(status, ""), headers=encoded))

    def write(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            if piece and not self._is_head:
                self._send(h11.Data(data=piece))

    def end(self) -> bool:
        """Returns whether another request may follow."""
        self._send(h11.EndOfMessage())
        if goes_on := self._http.our_state is self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        return goes_on

    def _send(self, event: h11.Event) -> None:
        self.socket.sendall(self._http.send(event) or b"")

    def hang_up(self) -> None:
        """Any thread may call this."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

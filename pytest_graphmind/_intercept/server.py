"""The adapter for other processes: a loopback server in front of the engine."""

from __future__ import annotations

import contextlib
import select
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler

from .._base.diff import printable
from .._base.io import IO, SYNC, Signal, run_sync
from .._base.json_values import dump_json
from .._cassettes.files import MAX_BYTES
from .._engine.calls.model import Delivery, answer
from .._engine.calls.stream import Relay
from .._engine.calls.upstream import Outgoing, Upstream
from .._engine.session import Session
from .._engine.state.failures import Runaway
from .._wire.dialects import DEFAULT
from .._wire.frames import Framing, framing_for
from ..errors import GraphMindError, ReplayError

HOST = "127.0.0.1"


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, session: Session, on_miss: Callable[[str], None]) -> None:
        super().__init__((HOST, port), _Handler)
        self.session, self.on_miss = session, on_miss
        self.url = f"http://{HOST}:{self.server_address[1]}"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self:
            threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield
            finally:
                self.shutdown()


class _Client(Upstream):
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    async def wait_for_the_reader_to_leave(self, io: IO, left: Signal, seconds: float) -> bool:
        return bool(select.select([self._connection], [], [], seconds)[0])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # A client may leave a stream at any point.
            super().handle()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            outgoing = Outgoing(self.command, self.server.url + self.path, headers, self._body(headers))
            delivery = run_sync(answer(self.server.session, outgoing, _Client(self.connection), SYNC))
            assert delivery
        except (GraphMindError, Runaway) as error:
            delivery = self._refusal(str(error))
        except (ValueError, RecursionError) as error:
            delivery = self._refusal(printable(f"cannot read a request: {error}"))
        self.send_response_only(delivery.status)
        # The SDKs obey this header ahead of all others, so their retries do not sleep.
        hurry = {"retry-after-ms": "1"} if delivery.status >= 400 else {}
        chunked = {"transfer-encoding": "chunked"} if delivery.stream else {}
        for name, value in (dict(delivery.headers) | hurry | chunked).items():
            self.send_header(name, value)
        self.end_headers()
        if delivery.stream:
            self._send_stream(delivery.stream, framing_for(dict(delivery.headers).get("content-type", "")) or Framing)
        else:
            self.wfile.write(delivery.content)

    do_GET = do_DELETE = do_PUT = do_PATCH = do_POST

    def _body(self, headers: dict[str, str]) -> bytes:
        if "chunked" not in headers.get("transfer-encoding", "").lower():
            return self._read(int(headers.get("content-length", 0)), MAX_BYTES)
        body = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            body += self._read(size, MAX_BYTES - len(body))
            self.rfile.readline(2)
        while self.rfile.readline(1024).strip():
            pass
        return bytes(body)

    def _read(self, size: int, room: int) -> bytes:
        if not 0 <= size <= room:
            raise ValueError("its body is larger than 256 MB, which is the limit")
        return self.rfile.read(size)

    def _refusal(self, message: str) -> Delivery:
        self.server.on_miss(message)
        self.close_connection = True
        content = dump_json(DEFAULT.error_body(400, f"pytest-graphmind: {message}"))
        # A 400 is never retried, and the header says so to whatever would anyway.
        headers = {"content-type": "application/json", "x-should-retry": "false", "connection": "close"}
        return Delivery(400, [*headers.items(), ("content-length", str(len(content)))], content)

    def _send_stream(self, stream: Relay, framing: type[Framing]) -> None:
        """A connection that broke while recording raises ConnectionError here, and so breaks again."""
        try:
            while (events := run_sync(stream.pull())) is not None:
                for data in events:
                    self._send_chunk(data)
        except ReplayError as past_the_end:
            self.close_connection = True
            self.server.on_miss(str(past_the_end))
            self._send_chunk(framing.encode(DEFAULT.error_event(400, f"pytest-graphmind: {past_the_end}", framing)))
        finally:
            run_sync(stream.close())
        self.wfile.write(b"0\r\n\r\n")

    def _send_chunk(self, data: bytes) -> None:
        if data:  # An empty chunk would end the body.
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

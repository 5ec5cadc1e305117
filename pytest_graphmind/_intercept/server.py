"""The HTTP side of `serve`: bodies in, recorded replies and streams out."""

from __future__ import annotations

import contextlib
import select
import socketserver
import threading
from collections.abc import Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol

from .._base.diff import printable
from .._cassettes.files import MAX_BYTES
from .._wire.response import Response

HOST = "127.0.0.1"
# How long a client has to leave a stream at the point where it left while recording.
_LEAVING_SECONDS = 5.0


class Refused(Exception):
    """The cassette has no answer to a request."""


class Answerer(Protocol):
    def answer(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> tuple[int, Response]: ...

    def past_the_end(self, call: int) -> Exception: ...

    def note_miss(self, message: str) -> None: ...


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, answerer: Answerer) -> None:
        super().__init__((HOST, port), _Handler)
        self.answerer = answerer
        self.url = f"http://{HOST}:{self.server_address[1]}"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self:
            threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield
            finally:
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # A client may leave a stream at any point.
            super().handle()

    def do_POST(self) -> None:
        answerer = self.server.answerer
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            call, response = answerer.answer(self.command, self.server.url + self.path, headers, self._body(headers))
        except (Refused, ValueError, RecursionError) as error:
            message = str(error) if isinstance(error, Refused) else printable(f"cannot read a request: {error}")
            answerer.note_miss(message)
            self.close_connection = True
            # A 400 is never retried, and the header says so to whatever would anyway.
            headers = {"content-type": "application/json", "x-should-retry": "false", "connection": "close"}
            call, response = 0, Response(400, headers, _error(message))
        if response.frames is None:
            self._send_whole(response)
        else:
            self._send_stream(response, call)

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

    def _begin(self, response: Response, length: dict[str, str]) -> None:
        self.send_response_only(response.status)
        # The SDKs obey this header ahead of all others, so their retries do not sleep.
        hurry = {"retry-after-ms": "1"} if response.status >= 400 else {}
        for name, value in (response.headers | hurry | length).items():
            self.send_header(name, value)
        self.end_headers()

    def _send_whole(self, response: Response) -> None:
        content = response.content
        self._begin(response, {"content-length": str(len(content))})
        self.wfile.write(content)

    def _send_stream(self, response: Response, call: int) -> None:
        self._begin(response, {"transfer-encoding": "chunked"})
        for frame in response.frames or ():
            self._send_chunk(response.framing.encode(frame))
        self.close_connection |= response.ended is not None
        if response.ended == "cut":
            return
        if response.ended == "abandoned":
            if select.select([self.connection], [], [], _LEAVING_SECONDS)[0]:
                return
            message = str(self.server.answerer.past_the_end(call))
            self.server.answerer.note_miss(message)
            self._send_chunk(response.framing.encode(_error(message)))
        self.wfile.write(b"0\r\n\r\n")

    def _send_chunk(self, data: bytes) -> None:
        if data:  # An empty chunk would end the body.
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def _error(message: str) -> dict[str, Any]:
    return {"type": "error", "error": {"type": "invalid_request_error", "message": f"pytest-graphmind: {message}"}}

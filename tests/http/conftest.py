import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_graphmind import GraphMind

from .libraries import LIBRARIES


class Service:
    """A loopback API for tools to call. Unless `routes` says otherwise, it numbers and echoes each request.

    A route is `(status, headers, body)`, or a function of the handler that answers by itself.
    """

    def __init__(self):
        self.routes = {}
        self.requests = []
        self.numbers = itertools.count(1)
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.socket.listen(128)
        self.http.service = self
        self.http.handle_error = lambda *_: None  # Clients hang up on purpose.
        self.url = f"http://127.0.0.1:{self.http.server_port}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        sizes = iter(lambda: int(self.rfile.readline(), 16), None)
        body = b""
        for size in sizes:
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                return body

    def do_GET(self):
        service, body = self.server.service, self._body()
        service.requests.append((self.command, self.path, self.headers, body))
        echo = {"number": next(service.numbers), "path": self.path.partition("?")[0], "size": len(body)}
        route = service.routes.get(echo["path"], (200, {"Content-Type": "application/json"}, echo))
        if callable(route):
            return route(self)
        status, headers, content = route
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_POST = do_PUT = do_HEAD = do_GET


@pytest.fixture
def service():
    running = Service()
    thread = threading.Thread(target=running.http.serve_forever, args=(0.005,), daemon=True)
    thread.start()
    yield running
    running.http.shutdown()
    running.http.server_close()
    thread.join()


@pytest.fixture(params=LIBRARIES)
def fetch(request):
    """`fetch(method, url, body=, headers=)` returns status, headers and body, through each library in turn."""
    pytest.importorskip(request.param.removesuffix("-async"))
    return LIBRARIES[request.param]


@pytest.fixture
def harness(cassette):
    return lambda mode="replay", **options: GraphMind(**{"cassette": cassette, "mode": mode, "http": True, **options})


@pytest.fixture
def tape(cassette):
    """Where version 1 kept the tools' requests."""
    return cassette.with_name("tape.http.yaml")

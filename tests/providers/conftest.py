import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from anthropic import Anthropic, AsyncAnthropic

from pytest_graphmind._wire.anthropic import events_of, render
from pytest_graphmind._wire.anthropic.replies import as_reply
from pytest_graphmind.providers import anthropic
from pytest_graphmind.rules import check_request


class Api(ThreadingHTTPServer):
    """Serves synthetic replies on any path, and keeps what it was sent.

    An answer is a reply, a status, a status with headers, or a list of stream events.
    """

    names_events = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.bodies, self.paths, self.headers = [], [], [], []
        self.extra_fields = {}

    def client(self, kind=Anthropic):
        return kind(api_key="dummy", base_url=self.url)

    def provider(self, *args, **options):
        return anthropic(self.client(), *args, **options)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api.bodies.append(body)
        api.paths.append(self.path)
        api.headers.append({name.lower(): value for name, value in self.headers.items()})
        answer = api.answers.pop(0) if api.answers else "ok"
        status, headers = 200, {"content-type": "application/json"}
        if isinstance(answer, int | tuple):
            status, more = answer if isinstance(answer, tuple) else (answer, {})
            headers, content = headers | more, '{"type": "error", "error": {"type": "api_error", "message": "no"}}'
        elif body.get("stream") or self.path.endswith("stream"):
            events = answer if isinstance(answer, list) else events_of(self._message(answer, body))
            headers = {"content-type": "text/event-stream"}
            name = "event: {type}\n" if api.names_events else ""
            content = "".join(f"{name.format_map(event)}data: {json.dumps(event)}\n\n" for event in events)
        else:
            content = json.dumps(self._message(answer, body))
        self.send_response(status)
        for header in {**headers, "content-length": len(content)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content.encode())

    def _message(self, answer, body):
        return render(as_reply(answer), body.get("model"), len(self.server.bodies)) | self.server.extra_fields

    def log_message(self, *args):
        pass


@pytest.fixture
def api(monkeypatch, tmp_path):
    # Loading certificates is most of the cost of building a client, and loopback needs none.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    with Api() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()
    assert [found for body in server.bodies for found in check_request(body) if found.severity == "refuse"] == []


@pytest.fixture(params=["complete", "stream", "acomplete", "astream"])
def way(request):
    return request.param


@pytest.fixture
def ask(way):
    """Gets a provider's response, in each of the four ways."""

    async def streamed(provider, request):
        return [chunk async for chunk in provider.astream(request)][-1].response

    return {
        "complete": lambda provider, request: provider.complete(request),
        "stream": lambda provider, request: list(provider.stream(request))[-1].response,
        "acomplete": lambda provider, request: asyncio.run(provider.acomplete(request)),
        "astream": lambda provider, request: asyncio.run(streamed(provider, request)),
    }[way]


@pytest.fixture
def client(api, way):
    return api.client(AsyncAnthropic if way.startswith("a") else Anthropic)

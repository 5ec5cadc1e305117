import contextlib
import http.client
import json

import pytest

from ..conftest import KEY, OPENAI_KEY, ask


@pytest.fixture
def upstream(server, monkeypatch):
    """The test's own environment names `server`, and has the real keys."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    return server


@contextlib.contextmanager
def sending(served, body=None, path="/v1/messages", method="POST", **headers):
    """A request as it goes over the wire, with the dummy key unless `headers` has another."""
    content = json.dumps(body or ask()) if body is None or isinstance(body, dict) else body
    usual = {"x-api-key": served.env["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection(served.url.removeprefix("http://"), timeout=20)) as connection:
        connection.request(method, path, content, {name: value for name, value in (usual | headers).items() if value})
        yield connection.getresponse()


def send(served, *args, **options):
    with sending(served, *args, **options) as response:
        return response.status, response.read().decode()

import ssl
from pathlib import Path

import anthropic
import pytest

from .model_server import ModelServer

KEY = "sk-ant-dummy-0123456789"
OPENAI_KEY = "sk-proj-dummy-0123456789"
MODEL = "claude-synthetic"
SHARED = Path(__file__).parents[2] / "shared"
SDK_VERSION = tuple(int(number) for number in anthropic.__version__.split(".")[:2])
# Loading certificates would be most of what a client costs, and loopback needs none.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="third-party data lives in ../shared, which is absent")
needs_runner = pytest.mark.skipif(not hasattr(anthropic, "beta_tool"), reason="this SDK has no tool runner or parse()")
needs_threads = pytest.mark.skipif(SDK_VERSION < (2, 25), reason="this SDK has no server-held threads")


def connect(server, is_async=False, cls=None, **options):
    """A real SDK client for a loopback server."""
    http = (anthropic.DefaultAsyncHttpxClient if is_async else anthropic.DefaultHttpxClient)(verify=_NO_CERTIFICATES)
    if cls is None:
        cls, options = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic, {"api_key": KEY, **options}
    return cls(**{"base_url": server.url, "http_client": http, **options})


def connect_openai(server, is_async=False, **options):
    """A real OpenAI client for a loopback server. The test is skipped without that SDK."""
    openai = pytest.importorskip("openai")
    http = (openai.DefaultAsyncHttpxClient if is_async else openai.DefaultHttpxClient)(verify=_NO_CERTIFICATES)
    cls = openai.AsyncOpenAI if is_async else openai.OpenAI
    return cls(**{"base_url": server.openai_url, "api_key": OPENAI_KEY, "http_client": http, **options})


def ask(words="Hello", **more):
    """The arguments of a small request."""
    return {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": words}], **more}


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def cassette(tmp_path):
    return tmp_path / "tape.json"


@pytest.fixture
def project(pytester, server, monkeypatch):
    """An inner pytest project, in which `Anthropic()` and `OpenAI()` talk to `server`. Returns pytester."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    monkeypatch.setenv("COLUMNS", "200")
    # With it, pytest repeats each failure in full in its summary, and the tests count lines.
    monkeypatch.delenv("CI", raising=False)
    # Otherwise syrupy takes an inner run for one of the outer run's workers.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    # An inner run forgets the modules that it imports, so load them here, once.
    import genai_prices.data  # noqa: F401

    import pytest_graphmind._harness  # noqa: F401

    pytester.makeini("[pytest]\naddopts = -p no:cacheprovider\n")
    return pytester

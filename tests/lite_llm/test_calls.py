"""Each of LiteLLM's ways to either vendor, with nothing wrapped but the tool."""

import asyncio
import contextlib
import json
import os

import pytest

from pytest_graphmind import (
    AbortError,
    GraphMind,
    GraphMindError,
    ReplayError,
    UnsupportedClientError,
    cut_stream,
    http_error,
    reply,
    timeout,
    tool_use,
)

from ..agents import sources
from ..conftest import KEY, OPENAI_KEY
from ..model_server import ModelServer
from ..server import Raw, last_text, use
from .ways import CLAUDE, GPT, WAYS, Way, each_way

# LiteLLM's own types make pydantic warn.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic")


@pytest.fixture(autouse=True)
def litellm(server, monkeypatch):
    """Whatever went live would reach `server`."""
    point_at(server, monkeypatch)
    server.respond = shop
    module = pytest.importorskip("litellm")
    monkeypatch.setattr(module, "suppress_debug_info", True)
    return module


def point_at(server, monkeypatch):
    for vendor, url, key in (("ANTHROPIC", server.url, KEY), ("OPENAI", server.openai_url, OPENAI_KEY)):
        monkeypatch.setenv(f"{vendor}_BASE_URL", url)
        monkeypatch.setenv(f"{vendor}_API_KEY", key)


def drop_the_keys(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")


def shop(body):
    return [use("look_up", order="A1")] if len(body["messages"]) == 1 else "It is 500."


@each_way
def test_it_is_recorded_replayed_missed_held_and_served(way, cassette, monkeypatch, server):
    ran = []

    def run(gm, **options):
        return way(gm.tool("look_up", lambda order: ran.append(order) or "500", replay=True), **options)

    with monkeypatch.context() as patch, ModelServer(shop) as api:
        point_at(api, patch)
        with GraphMind(cassette=cassette, mode="record") as recorded:
            assert run(recorded) == "It is 500."
    assert (sources(recorded), ran) == (["live", "live"], ["A1"])
    for sent in api.requests:
        assert sent.headers.get("x-api-key") == KEY or sent.headers["authorization"] == f"Bearer {OPENAI_KEY}"
    assert "dummy" not in cassette.read_text()

    drop_the_keys(monkeypatch)
    with GraphMind(cassette=cassette, mode="replay") as gm:
        assert run(gm) == "It is 500."
    assert (gm.graph, dict(gm.usage), ran) == (recorded.graph, dict(recorded.usage), ["A1"])

    with pytest.raises(ReplayError, match="B2"), GraphMind(cassette=cassette, mode="replay") as gm:
        run(gm, words="Price of B2?")

    with GraphMind(base=cassette, mode="replay") as gm:
        gm.answer(lambda body: "It is free." if "nothing" in json.dumps(body) else "Not injected.")
        hold, job = gm.hold("tool:look_up", timeout=30), gm.start(run, gm)
        with hold as pause:
            assert gm.stats.requests == 1
            pause.inject("nothing")
        assert job.result() == "It is free."
    assert server.connections == 0


@each_way
def test_faults_arrive_as_litellms_own_errors(way, litellm, server):
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", http_error(429), call=1, times=None)
        with pytest.raises(litellm.RateLimitError):
            way(None)
        if way.stream:
            gm.answer("Some words to cut")
        gm.fail("llm:step", cut_stream(2) if way.stream else timeout(), times=None)
        with pytest.raises(Exception, match=r"(?i)complete|connect|timed out") as raised:
            way(None)
    assert type(raised.value).__module__.startswith(("litellm", "httpx"))
    assert (set(sources(gm)), server.connections) == ({"fault"}, 0)


@each_way
def test_a_miss_fails_the_test_although_litellm_retries_and_the_agent_catches(way, server):
    with pytest.raises(ReplayError) as raised, GraphMind(mode="replay"), contextlib.suppress(Exception):
        way(None, num_retries=2)
    assert "This error was caught" in raised.value.__notes__[0]
    assert server.connections == 0


@each_way
def test_an_abort_is_not_taken_for_an_outage(way):
    with GraphMind(mode="replay") as gm, pytest.raises(AbortError), gm.run("desk"):
        gm.on("llm:step").abort()
        way(None)


@pytest.mark.parametrize("way", [way for way in WAYS if way.model == CLAUDE and not way.stream], ids=repr)
def test_a_recording_with_no_key_sends_nothing(way, cassette, server, monkeypatch):
    drop_the_keys(monkeypatch)
    with pytest.raises(GraphMindError, match="API_KEY"), GraphMind(cassette=cassette, mode="record"):
        way(None)
    assert (server.connections, cassette.exists()) == (0, False)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_routers_fallback_is_one_cassette(litellm, server, cassette, is_async):
    server.respond = last_text
    models = [{"model_name": name, "litellm_params": {"model": model}} for name, model in [("a", CLAUDE), ("b", GPT)]]
    for mode in ("record", "replay"):
        router = litellm.Router(model_list=models, fallbacks=[{"a": ["b"]}], num_retries=0)
        request = {"model": "a", "messages": [{"role": "user", "content": "Hello"}]}
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.fail("llm:step", http_error(529))
            result = asyncio.run(router.acompletion(**request)) if is_async else router.completion(**request)
        assert result.choices[0].message.content == "Hello"
    assert (sources(gm), [sent.path for sent in server.requests]) == (["fault", "recorded"], ["/v1/chat/completions"])


@pytest.mark.parametrize("way", [Way("completion", CLAUDE, False), Way("acreate", CLAUDE, False)], ids=repr)
def test_the_address_and_the_key_of_a_call_are_used(way, cassette):
    with ModelServer(lambda body: "Here") as api, GraphMind(cassette=cassette, mode="record"):
        assert way(None, api_base=f"{api.url}/gate/v1/messages", api_key="its-own-0123456789") == "Here"
    assert [(sent.path, sent.headers["x-api-key"]) for sent in api.requests] == [
        ("/gate/v1/messages", "its-own-0123456789")
    ]


def test_the_extension_does_not_go_through_a_proxy_to_reach_the_harness(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with GraphMind() as gm:
        gm.answer(reply(tool_use("look_up", {"order": "A1"})), "Done")
        assert Way("acreate", CLAUDE, False)(lambda order: "500") == "Done"
    assert (server.connections, os.environ.get("NO_PROXY")) == (0, None)


def test_another_call_of_the_extension_is_refused(server):
    way = Way("acreate", "azure_ai/claude-sonnet-4-5", False)
    with pytest.raises(UnsupportedClientError, match="Rust extension"), GraphMind(mode="replay"):
        way(None, api_base=server.url, api_key=KEY)
    assert server.connections == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_another_dialect_is_plain_http_beside_the_steps(litellm, server, cassette, is_async):
    said = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    server.say(Raw(200, {"candidates": [said], "usageMetadata": {"promptTokenCount": 1, "totalTokenCount": 2}}), "Ho")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, http=True) as gm:
            for model, words in (("gemini/gemini-2.5-flash", "Hi"), (CLAUDE, "Ho")):
                assert Way("a" * is_async + "completion", model, False)(None, api_base=server.url, api_key=KEY) == words
        assert (gm.stats.model_calls, len(server.requests)) == (1, 2)


def test_the_marker_is_enough_and_litellm_downloads_nothing_in_a_test(project, server, monkeypatch):
    """The addresses of its two tables are those of `server`, so that a download would show there."""
    for name in ("LOCAL_MODEL_COST_MAP", "LOCAL_ANTHROPIC_BETA_HEADERS", "OFFLINE_MODE"):
        monkeypatch.delenv(f"LITELLM_{name}")
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS"):
        monkeypatch.setenv(f"LITELLM_{name}_URL", f"{server.url}/table.json")
    server.respond = last_text
    project.makepyfile(f"""
        import os, pytest

        def ask():
            from litellm import completion
            said = [{{"role": "user", "content": "Hello"}}]
            beta = {{"anthropic-beta": "context-1m-2025-08-07"}}
            return completion(model="{CLAUDE}", messages=said, extra_headers=beta).choices[0].message.content

        @pytest.mark.graphmind
        def test_marked():
            assert ask() == "Hello"

        def test_unmarked():
            assert "LITELLM_LOCAL_MODEL_COST_MAP" not in os.environ
            ask()
    """)
    result = project.runpytest_subprocess("--graphmind-record", timeout=100)
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*1 recorded*", "*test_unmarked*"])
    assert [sent.path for sent in server.requests] == ["/v1/messages"] * 2

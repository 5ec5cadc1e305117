import asyncio
import json

import pytest

from pytest_graphmind import GraphMind, UnsupportedThinkingError, UsageError, http_error
from pytest_graphmind.providers import (
    Agent,
    AgentError,
    ProviderError,
    Request,
    anthropic,
    openai,
    with_fallback,
    with_retry,
)
from pytest_graphmind.rules import check_request

from ..conftest import KEY, OPENAI_KEY, SHARED, connect, connect_openai, needs_shared
from ..server import Raw, Says, error, text, use

sdk = pytest.importorskip("openai")
HI = [{"role": "user", "content": "Hi"}]
TOOL = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}}
THINKING = {"type": "thinking", "thinking": "Secret plans", "signature": "c2lnbmVk"}


def look(city: str) -> str:
    return f"sun in {city}"


@pytest.fixture(autouse=True)
def nothing_sent_would_be_refused(server):
    yield
    for sent in server.requests:
        assert check_request(sent.body, api="chat" if "chat" in sent.path else "messages") == []


@pytest.fixture
def provider(server, way):
    return openai(connect_openai(server, is_async=way.startswith("a")))


def test_a_reply_comes_in_the_usual_shape(server, provider, ask):
    usage = {"input_tokens": 7, "output_tokens": 3, "cache_read_input_tokens": 2}
    server.say(Says([text("One moment."), use("look", city="Zürich")], usage=usage))
    response = ask(provider, Request(HI, tools=[TOOL]))
    assert (response.text, response.stop_reason, response.usage) == ("One moment.", "tool_use", usage)
    assert [(call.name, call.input) for call in response.tool_calls] == [("look", {"city": "Zürich"})]


def test_a_whole_request_is_translated(server):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    calls = [{**use("look", city="Oslo"), "id": id} for id in ("toolu_1", "x" * 50)]
    results = [
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": [text("a"), picture]},
        {"type": "tool_result", "tool_use_id": "x" * 50, "content": "down", "is_error": True},
    ]
    history = [
        *HI,
        {"role": "assistant", "content": [THINKING]},
        {"role": "assistant", "content": [THINKING, *calls], "replay": {"version": 1}},
        {"role": "user", "content": [*results, {**text("And?"), "cache_control": {"type": "ephemeral"}}]},
    ]
    options = {"tools": [TOOL], "tool_choice": {"type": "any"}, "stop_sequences": ["END"], "temperature": 0}
    openai(connect_openai(server), "gpt-4.1", False).complete(Request(history, system="Be kind.", **options))

    body = server.requests[0].body
    ids = ["toolu_1", body["messages"][2]["tool_calls"][1]["id"]]
    function = {"name": "look", "arguments": '{"city": "Oslo"}'}
    assert body == {
        "model": "gpt-4.1",
        "max_completion_tokens": 4096,
        "messages": [
            {"role": "system", "content": "Be kind."},
            *HI,
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids],
            },
            {"role": "tool", "tool_call_id": ids[0], "content": "a"},
            {"role": "tool", "tool_call_id": ids[1], "content": "Error: down"},
            {
                "role": "user",
                "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, text("And?")],
            },
        ],
        "stop": ["END"],
        "tools": [
            {
                "type": "function",
                "function": {"name": "look", "description": "Looks.", "parameters": {"type": "object"}},
            }
        ],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "temperature": 0,
    }


@pytest.mark.parametrize(
    ("model", "options", "fields"),
    [
        ("gpt-5.1", {"thinking_budget": 2000}, {"reasoning_effort": "low", "max_completion_tokens": 4096}),
        ("o3", {"thinking_budget": 20000}, {"reasoning_effort": "high", "max_completion_tokens": 21024}),
        ("gpt-5.6", {"tools": [TOOL]}, {"reasoning_effort": "none"}),
        ("deepseek-chat", {}, {"max_tokens": 4096}),
        (
            "gpt-4o",
            {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "look"}},
            {"tool_choice": {"type": "function", "function": {"name": "look"}}},
        ),
    ],
)
def test_options_are_spelt_for_the_model(server, model, options, fields):
    openai(connect_openai(server), model).complete(Request(HI, **options))
    assert fields.items() <= server.requests[0].body.items()


def test_what_cannot_be_sent_is_an_error_before_anything_is(server):
    provider = openai(connect_openai(server))
    stored = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    with pytest.raises(UsageError, match=r"messages\[0\].content\[0\].*'document' block whose source is a 'file'"):
        provider.complete(Request([{"role": "user", "content": [stored]}]))
    with pytest.raises(UsageError, match="cannot offer 'web_search'"):
        provider.complete(Request(HI, tools=[{"type": "web_search_20250305", "name": "web_search"}]))
    with pytest.raises(UnsupportedThinkingError):
        Agent(provider, "gpt-4o", thinking_budget=2000)
    with pytest.raises(UsageError, match="client of the OpenAI SDK"):
        openai(connect(server))
    with pytest.raises(UsageError, match="client of the Anthropic SDK"):
        anthropic(connect_openai(server))
    assert not server.requests


@pytest.mark.parametrize("on_text", [None, print])
@pytest.mark.parametrize(
    "answer",
    [
        Says([text("19")], "max_tokens"),
        Says([text("No.")], "refusal"),
        Says([{"type": "tool_use", "name": "look", "input": '{"city": "Os'}], "max_tokens"),
        Says([{"type": "tool_use", "name": "look", "input": "[1]"}]),
    ],
)
def test_an_agent_takes_no_broken_reply(server, answer, on_text):
    server.say(answer)
    with pytest.raises(AgentError, match="cut off"):
        Agent(openai(connect_openai(server)), tools={"look": lambda city="": 1 / 0}).run("Hi", on_text=on_text)
    assert len(server.requests) == 1


def test_a_stream_that_ends_quietly_and_an_answer_that_is_none_are_failures(server):
    chunk = {"choices": [{"index": 0, "delta": {"content": "19"}}]}
    server.say(Raw(200, f"data: {json.dumps(chunk)}\n\n".encode(), {"content-type": "text/event-stream"}), Raw(200, {}))
    provider = openai(connect_openai(server))
    with pytest.raises(ProviderError, match="ended before"):
        list(provider.stream(Request(HI)))
    with pytest.raises(ProviderError, match="not a message"):
        provider.complete(Request(HI))


def test_a_retry_switches_the_sdks_own_off(server):
    server.respond = lambda body: error(500)
    with pytest.raises(sdk.InternalServerError):
        with_retry(openai(connect_openai(server)), 2, initial_delay=0).complete(Request(HI))
    assert len(server.requests) == 2


def test_another_server_gets_nothing_from_the_environment(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "from-the-environment")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: from-the-environment\nAuthorization: from-the-environment")
    with pytest.raises(UsageError, match="set OPENAI_BASE_URL"):
        openai(base_url=server.openai_url)
    openai(base_url=server.openai_url, api_key="own").complete(Request(HI))
    headers = str(server.requests[0].headers)
    assert "Bearer own" in headers
    assert "from-the-environment" not in headers


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("on_text", [None, print])
def test_a_fallback_in_the_middle_of_a_tool_loop_is_one_recording(server, cassette, monkeypatch, on_text, is_async):
    def run(mode):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.fail("llm:step", http_error(529), call=2)
            pair = with_fallback(anthropic(max_retries=0), openai())
            agent = Agent(pair, tools=gm.wrap_tools({"look": look}), thinking_budget=2000)
            ask = {"text": "Oslo and Rome?", "on_text": on_text}
            assert (asyncio.run(agent.arun(**ask)) if is_async else agent.run(**ask)) == "Sun in both."
        assert [call.input for call in gm.calls("tool:look")] == [{"city": "Oslo"}, {"city": "Rome"}]
        return [(sent.endpoint.rpartition("/")[2], sent.source) for sent in gm.requests]

    settings = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    settings |= {"OPENAI_API_KEY": OPENAI_KEY, "OPENAI_BASE_URL": server.openai_url}
    server.say([THINKING, use("look", city="Oslo")], [use("look", city="Rome")], "Sun in both.")
    with monkeypatch.context() as recording:
        for name, value in settings.items():
            recording.setenv(name, value)
        run("record")
    _, second, third = (sent.body["messages"] for sent in server.requests)
    assert [message["role"] for message in second] == ["user", "assistant", "tool"]
    assert "Secret" not in json.dumps(second)
    assert (third[1]["content"][0], third[4]["content"][0]["content"]) == (THINKING, "sun in Rome")
    assert run("replay") == [
        ("messages", "recorded"),
        ("messages", "fault"),
        ("completions", "recorded"),
        ("messages", "recorded"),
    ]


def test_a_servers_own_thinking_goes_back_to_it_and_not_to_claude(server):
    server.say([THINKING, use("look", city="Oslo")], error(500), "Sun.")
    pair = with_fallback(openai(connect_openai(server, max_retries=0), "qwen3"), anthropic(connect(server)))
    assert Agent(pair, tools={"look": look}).run("Oslo?") == "Sun."
    assert ["Secret" in json.dumps(sent.body) for sent in server.requests] == [False, True, False]


@needs_shared
@pytest.mark.parametrize("name", ["chat-tool-loop", "chat-tool-stream"])
def test_a_real_servers_tool_call_is_read(server, name):
    answer = (SHARED / f"facts/llama-server/wire/{name}.txt").read_text().partition("<<< 200")[2]
    content, streams = answer.partition("\n\n")[2].partition("=== end")[0].encode(), "stream" in name
    server.say(Raw(200, content, {"content-type": "text/event-stream" if streams else "application/json"}), "Sun.")
    cities = []
    agent = Agent(openai(connect_openai(server), "smollm2"), tools={"get_weather": lambda city: cities.append(city)})
    assert (agent.run("Weather in Paris?", on_text=print if streams else None), cities) == ("Sun.", ["Paris"])

"""The mock, the gateway, and choosing from the environment."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
from anthropic import APIStatusError

from pytest_graphmind import GraphMind, UnsupportedToolChoiceError, UsageError, reply, thinking, tool_use
from pytest_graphmind.providers import (
    Agent,
    Request,
    anthropic,
    invoke_model_gateway,
    mock,
    provider_from_env,
    with_retry,
)
from pytest_graphmind.providers._env import _ollama_url

from .samples import BOUND, BUDGET, NO_THINKING, OVERLOADED, TOOLS, events, hi, said


def test_the_mock_prefers_replies_then_reply_then_respond_then_an_echo(ask):
    options = {"replies": ["listed"], "reply": "fixed", "respond": lambda request: request.system}
    answers = []
    for used in [*options, None]:
        answers.append(ask(mock(**options), hi(system="computed")).text)
        options.pop(used, None)
    assert answers == ["listed", "fixed", "computed", "Hi"]


def test_the_mock_runs_out_and_resets():
    provider = mock(replies=[tool_use("look")])
    first = provider.complete(hi())
    assert (first.stop_reason, provider.requests) == ("tool_use", [hi()])
    with pytest.raises(UsageError, match="request 2, but has only 1"):
        provider.complete(hi())
    provider.reset()
    assert provider.complete(hi()) == first


def test_the_mock_counts_tokens_streams_words_and_checks_nothing():
    request = Request([said("123456789")], model=NO_THINKING, thinking_budget=1)
    assert mock("12345").complete(request).usage == {"input_tokens": 3, "output_tokens": 2}
    chunks = list(mock(reply(thinking("Hm"), " a  b")).stream(request))
    assert [(chunk.thinking, chunk.text) for chunk in chunks] == [
        ("Hm", ""),
        ("", " "),
        ("", "a  "),
        ("", "b"),
        ("", ""),
    ]


def gateway(api, **options):
    return invoke_model_gateway(f"{api.url}/v2/", **{"api_key": "dummy", "api_key_header": "x-gate-key", **options})


def test_the_gateway_puts_the_model_in_the_path_and_sends_only_its_own_key(api, ask, way, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "dummy-for-anthropic")
    provider = gateway(
        api, model="team/haiku:0", parallel_tool_calls=False, thinking_mode={"team/haiku:0": "budget"}.get
    )
    assert ask(provider, hi(tools=TOOLS, thinking_budget=2000)).text == "ok"
    assert api.paths == ["/v2/model/team%2Fhaiku%3A0/invoke" + ("-with-response-stream" if "stream" in way else "")]
    assert api.bodies[0] == {
        "anthropic_version": "bedrock-2023-05-31",
        "max_tokens": 4096,
        "messages": [said("Hi")],
        "tools": TOOLS,
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
    }
    assert api.headers[0]["x-gate-key"] == "dummy"
    assert not {"authorization", "x-api-key"} & set(api.headers[0])


@pytest.mark.parametrize("key", [{BUDGET: f"key-{BUDGET}"}, "key-{}".format])
def test_the_gateway_key_can_depend_on_the_model(api, key):
    gateway(api, api_key=key).complete(hi(model=BUDGET))
    assert api.headers[0]["x-gate-key"] == f"key-{BUDGET}"


@pytest.mark.parametrize("status", [500, 307])
def test_the_gateway_makes_one_attempt_and_follows_no_redirect(api, status):
    api.answers = [(status, {"location": f"{api.url}/elsewhere"})]
    with pytest.raises(APIStatusError):
        gateway(api, model=BUDGET).complete(hi())
    assert len(api.bodies) == 1


def test_the_gateway_refuses_before_sending(api):
    with pytest.raises(UnsupportedToolChoiceError) as caught:
        gateway(api, model=f"anthropic.{BOUND}").complete(hi(tools=TOOLS, tool_choice={"type": "any"}))
    assert caught.value.provider == "invoke-model-gateway"
    with pytest.raises(UsageError, match="no key for other"):
        gateway(api, api_key={BUDGET: "dummy"}).complete(hi(model="other"))
    with pytest.raises(UsageError, match="must name one"):
        Agent(gateway(api))
    assert api.bodies == []


@pytest.mark.parametrize("key", [None, " ", {}, {}.get, {}.__getitem__, "SECRET\nkey", "SECRET\u2019"])
def test_a_missing_or_broken_gateway_key_is_named_and_not_retried(api, ask, key):
    retried = []
    provider = with_retry(gateway(api, model=BUDGET, api_key=key), on_retry=lambda *heard: retried.append(heard))
    with pytest.raises(UsageError, match=f"key for {BUDGET}") as caught:
        ask(provider, hi())
    assert (api.bodies, retried) == ([], [])
    assert "SECRET" not in str(caught.value)


def test_a_gateway_key_read_from_a_file_may_end_in_a_newline(api):
    gateway(api, model=BUDGET, api_key="dummy\r\n").complete(hi())
    assert api.headers[0]["x-gate-key"] == "dummy"


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_a_gateway_stream_needs_no_event_names(api, ask, cassette):
    api.names_events, provider = False, gateway(api, model=BUDGET)
    api.answers = [reply("One\u2028two", tool_use("look", {"a": 1})), [*events("One")[:3], OVERLOADED], "Recorded"]
    response = ask(provider, hi())
    assert (response.text, response.tool_calls[0].input) == ("One\u2028two", {"a": 1})
    with pytest.raises(APIStatusError, match="Overloaded"):
        ask(provider, hi())

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, capture=True) as gm:
            assert ask(provider, hi()).text == "Recorded"
        assert "Recorded" in str(gm.calls("llm:step")[0].output)
    assert len(api.bodies) == 3


def test_the_environment_is_read_in_order(api, monkeypatch):
    for name in ("OLLAMA_MODEL", "LLM_MODEL"):
        monkeypatch.setenv(name, " ")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with pytest.raises(UsageError, match=r"set ANTHROPIC_API_KEY.*OPENAI_API_KEY is set"):
        provider_from_env()
    assert provider_from_env(fallback_to_mock=True).name == "mock"

    for name, value in {"ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": api.url, "LLM_MODEL": BOUND}.items():
        monkeypatch.setenv(name, value)
    claude = provider_from_env(fallback_to_mock=True)
    monkeypatch.setenv("OLLAMA_MODEL", "local")
    monkeypatch.setenv("OLLAMA_HOST", api.url.removeprefix("http://"))
    local = provider_from_env()
    assert (claude.name, local.name, api.bodies) == ("anthropic", "ollama", [])

    local.complete(hi())
    claude.complete(hi())
    assert ([body["model"] for body in api.bodies], api.paths) == (["local", BOUND], ["/v1/messages"] * 2)
    assert ["dummy-key" in str(headers) for headers in api.headers] == [False, True]


@pytest.mark.parametrize("recording", [False, True])
def test_nothing_that_is_set_for_anthropic_goes_to_another_vendor(api, ask, monkeypatch, cassette, recording):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "SECRET-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "SECRET-token")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-proxy-key: SECRET-header")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{api.url}/SECRET")
    monkeypatch.setenv("OLLAMA_MODEL", "local")
    monkeypatch.setenv("OLLAMA_HOST", api.url)
    with GraphMind(cassette=cassette, mode="record", capture=True) if recording else nullcontext():
        for provider in (provider_from_env(), gateway(api, model=BUDGET)):
            assert ask(provider, hi(temperature=0)).text == "ok"
    assert len(api.headers) == 2
    assert "SECRET" not in str([api.headers, api.paths, api.bodies])


@pytest.mark.parametrize("kind", ["api_key", "auth_token"])
def test_a_credential_that_is_passed_in_is_the_only_one_sent(api, monkeypatch, kind):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "SECRET-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "SECRET-token")
    anthropic(base_url=api.url, **{kind: "theirs"}).complete(hi())
    assert "theirs" in str(api.headers) and "SECRET" not in str(api.headers)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("box.test", "http://box.test:11434"),
        ("box.test:80/llm/", "http://box.test:80/llm"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box.test/", "https://box.test"),
    ],
)
def test_ollama_host_gets_ollamas_port(host, url):
    assert _ollama_url(host) == url


def test_the_sdk_is_imported_only_at_the_first_real_call():
    code = "import sys, pytest_graphmind.providers as p; p.anthropic(); p.Agent(p.mock()).run('x'); print(*sys.modules)"
    assert "anthropic" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_environments_key_does_not_follow_a_base_url(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    with pytest.raises(UsageError, match="Pass api_key="):
        anthropic(base_url=api.url)
    anthropic(base_url="https://api.anthropic.com/")

    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
    anthropic(base_url=f"{api.url}/").complete(hi())
    assert "dummy-key" in str(api.headers)


def test_the_environments_headers_do_not_follow_a_base_url(api, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-proxy-key: SECRET\nX-Team: SECRET\nAuthorization: SECRET")
    ask(anthropic(base_url=api.url, api_key="theirs", default_headers={"x-team": "ours"}), hi())
    assert "SECRET" not in str(api.headers)
    assert (api.headers[0]["x-team"], api.headers[0]["authorization"]) == ("ours", "Bearer theirs")


def test_one_stop_sequence_is_not_split_into_letters():
    with pytest.raises(UsageError, match=r"stop_sequences=\['END'\]"):
        hi(stop_sequences="END")

"""The mock, the gateway, and choosing from the environment."""

import subprocess
import sys

import pytest
from anthropic import APIStatusError

from pytest_graphmind import UnsupportedToolChoiceError, UsageError, reply, thinking, tool_use
from pytest_graphmind.providers import Agent, Request, invoke_model_gateway, mock, provider_from_env

from .samples import BOUND, BUDGET, NO_THINKING, TOOLS, hi, said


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
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "dummy-token")
    monkeypatch.setenv("OLLAMA_MODEL", "local")
    monkeypatch.setenv("OLLAMA_HOST", api.url.removeprefix("http://"))
    local = provider_from_env()
    assert api.bodies == []

    local.complete(hi())
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN")
    claude.complete(hi())
    assert [body["model"] for body in api.bodies] == ["local", BOUND]
    assert ["dummy-" in str(headers) for headers in api.headers] == [False, True]


def test_the_sdk_is_imported_only_at_the_first_real_call():
    code = "import sys, pytest_graphmind.providers as p; p.anthropic(); p.Agent(p.mock()).run('x'); print(*sys.modules)"
    assert "anthropic" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()

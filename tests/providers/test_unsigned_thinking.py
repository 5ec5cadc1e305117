"""Servers such as llama.cpp's speak the Messages API, take any model name and do not sign thinking."""

import json

import pytest

from pytest_graphmind import GraphMind, GraphMindWarning, UnsafeThinkingReplayError, reply, tool_use
from pytest_graphmind.providers import Agent, Request, anthropic

from .samples import BUDGET, events, hi, said

UNSIGNED = {"type": "thinking", "thinking": "Two cities.", "signature": ""}
CALL = reply(UNSIGNED, "Checking.", tool_use("look", id="call"))
RESULT = said([{"type": "tool_result", "tool_use_id": "call", "content": "1"}])


@pytest.fixture
def api(api):
    yield api
    api.bodies.clear()  # This server is not Anthropic's, so what Anthropic would refuse is beside the point.


@pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")
@pytest.mark.parametrize("rules", ["refuse", "off"])
@pytest.mark.parametrize("model", ["smollm2", "qwen3", BUDGET])
@pytest.mark.parametrize("on_text", [None, print], ids=["plain", "streamed"])
def test_a_tool_loop_ends_with_its_thinking_sent_back(api, cassette, rules, model, on_text):
    api.answers = [CALL, "Sunny"]
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, rules=rules) as gm:
            agent = Agent(anthropic(gm.wrap_client(api.client()), model), tools={"look": lambda: "sun"})
            assert agent.run("Go", on_text=on_text) == "Sunny"
    assert [body["messages"][1]["content"][0] for body in api.bodies[1:]] == [UNSIGNED]


def test_a_stream_may_leave_out_the_signature_and_an_empty_input(api):
    stream = [event for event in events(UNSIGNED, tool_use("look")) if "delta" not in event or "usage" in event]
    del stream[1]["content_block"]["signature"], stream[3]["content_block"]["input"]
    api.answers = [stream, "Sunny"]
    assert Agent(api.provider("smollm2"), tools={"look": lambda: "sun"}).run("Go", on_text=print) == "Sunny"
    assert api.bodies[1]["messages"][1]["content"][1]["input"] == {}


def test_it_is_sent_without_evidence_too(api):
    history = [said("Go"), {"role": "assistant", "content": list(CALL.blocks)}, RESULT]
    api.provider("smollm2").complete(Request(history))
    assert api.bodies[0]["messages"] == history
    with pytest.raises(UnsafeThinkingReplayError, match="missing-signature"):
        api.provider(BUDGET).complete(Request(history))


def test_claude_takes_over_without_it(api):
    api.answers = [CALL]
    history = [said("Go"), api.provider("smollm2").complete(hi()).message, RESULT]
    response = api.provider(BUDGET).complete(Request(history))
    assert [each.reason for each in response.replay_omissions] == ["missing-signature"]
    assert "thinking" not in json.dumps(api.bodies[1])


def test_a_temperature_reaches_a_model_that_we_have_not_heard_of(api):
    with GraphMind(mode="live", rules="refuse") as gm, pytest.warns(GraphMindWarning, match="sampling-removed"):
        client = api.client().with_options(default_headers={"anthropic-version": "2026-10-21"})
        anthropic(gm.wrap_client(client), "smollm2").complete(hi(temperature=0))
    assert api.bodies[0]["temperature"] == 0

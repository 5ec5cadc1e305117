"""Recording, replaying and matching, alike in every dialect."""

import json

import pytest

from pytest_graphmind import GraphMind, ReplayError, http_error

from ..server import use
from .apis import Chat, Messages, Responses, each, each_plain
from .conftest import ANSWER, payloads, script, weather

GRAPH = """\
# graphmind graph 1
step 1
  says: "Let me look."
  tool weather(city="Paris")
    returns: "sunny"
  tool weather(city="Rome")
    returns: "rainy"
step 2
  says: "Sunny in Paris, rainy in Rome."
"""


@each(flavors=("threads", "asyncio", "trio"))
def test_a_tool_loop_replays_as_steps_with_its_tools_and_usage(api, agent, recorded, server):
    with GraphMind(cassette=recorded) as gm:
        assert agent(gm) == ANSWER
    assert str(gm.graph).strip() == GRAPH.strip()
    assert [request.body for request in gm.requests] == [request.body for request in server.requests]
    usage = gm.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == (30, 12, 100)
    first, second = (payload for payload in payloads(gm, "node.finished") if payload["nodeId"] == "llm:step")
    assert [first["output"]["finishReason"], second["output"]["finishReason"]] == ["tool-calls", "stop"]
    assert [call.instance_id for call in gm.calls("tool:weather")] == [
        call["id"] for call in first["output"]["toolCalls"]
    ]
    deltas = [delta for payload in payloads(gm, "node.token") for delta in payload["deltas"]]
    streamed = {kind: "".join(delta["v"] for delta in deltas if delta["t"] == kind) for kind in ("text", "tool-args")}
    whole = {"text": f"Let me look.{ANSWER}", "tool-args": '{"city": "Paris"}{"city": "Rome"}'}
    assert streamed == (whole if api.streams else dict.fromkeys(whole, ""))


@each(flavors=("threads", "asyncio"))
def test_a_wrapped_client_replays_without_capture(api, recorded, server):
    with GraphMind(cassette=recorded, capture=False) as gm:
        client = gm.wrap_client(original := api.client(server))
        assert type(client) is type(original)
        assert api.loop(client.with_options(timeout=5), {"weather": weather}) == ANSWER
    assert 'asks for weather(city="Rome")' in str(gm.graph)
    assert 'reports: "rainy"' in str(gm.graph)


@each_plain
def test_a_miss_names_the_place_and_the_tool(api, agent, recorded):
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=recorded) as gm:
        agent(gm, words="Climate?")
    assert (miss.value.reason, miss.value.path) == ("changed", f"{api.history}[0].content")

    with pytest.raises(ReplayError, match="the result of the tool weather") as miss, GraphMind(cassette=recorded) as gm:
        agent(gm, lambda city: "sunny")
    assert '"rainy" -> "sunny"' in str(miss.value)

    with pytest.raises(ReplayError, match=api.limit), GraphMind(cassette=recorded) as gm:
        agent(gm, **{api.limit: 7})


@each_plain
def test_what_the_api_takes_as_one_request_matches(api, agent, recorded):
    with GraphMind(cassette=recorded) as gm:
        parts = [{"type": api.text_part, "text": "Weather?"}]
        assert agent(gm, words=parts, tool_choice=api.auto, stream=False) == ANSWER
    with pytest.raises(ReplayError, match="tool_choice"), GraphMind(cassette=recorded, rules="off") as gm:
        agent(gm, tool_choice=None)


@each(Chat, Responses, streams=[False])
def test_a_null_that_means_the_default_matches(api, agent, recorded):
    with GraphMind(cassette=recorded) as gm:
        assert agent(gm, temperature=None, metadata=None, stream=None) == ANSWER


@each()
def test_a_served_tool_does_not_run_again(api, agent, server, cassette):
    script(server)
    with GraphMind(cassette=cassette, mode="record") as gm:
        agent(gm, replay=True)
    with GraphMind(cassette=cassette) as gm:
        assert agent(gm, lambda city: pytest.fail("its body ran"), replay=True) == ANSWER
    with pytest.raises(ReplayError, match="weather"), GraphMind(cassette=cassette):
        api.loop(api.client(server), {"weather": lambda city: pytest.fail("its body ran")})


@each()
def test_a_history_is_stored_once_and_as_it_was_sent(api, recorded, server):
    first, second = json.loads(recorded.read_text())["calls"]
    repeated, added = second["request"]["messages"]
    assert repeated == {"from_call": 1, "start": 0, "stop": 1}
    assert first["request"]["messages"][0]["new"] + added["new"] == server.requests[1].body[api.history]


@each_plain
def test_conversations_with_one_system_prompt_stay_apart(api, server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        api.ask(api.client(server), "One", system="Be brief.")
        history = [{"role": role, "content": "Two"} for role in ("user", "assistant", "user")]
        api.flavor.run(lambda: api.step(api.client(server), history, system="Be brief."))
    assert len({call.instance_id.partition(":")[0] for call in gm.calls("llm:step")}) == 2


@each_plain
def test_a_run_has_a_usage_of_its_own(api, agent, recorded, server):
    with GraphMind(cassette=recorded) as gm:
        with gm.run("outer") as outer, gm.run("inner") as inner:
            agent(gm)
        with gm.run("idle") as idle:
            pass
    assert outer.usage == inner.usage == gm.usage
    assert (inner.usage.input_tokens, idle.usage.input_tokens) == (30, 0)


@pytest.mark.parametrize("second", [Chat(), Responses(streams=True)], ids=["chat", "responses"])
def test_a_fallback_to_another_vendor_has_one_cassette_and_one_graph(second, server, cassette):
    def run(gm):
        gm.fail("llm:step", http_error(529), times=1)
        tools = gm.wrap_tools({"weather": weather})
        try:
            return Messages().loop(Messages().client(server, max_retries=0), tools)
        except Messages.sdk.APIStatusError:
            said = second.loop(second.client(server), tools)
        return Messages().ask(Messages().client(server), f"Check: {said}").text

    server.say([use("weather", city="Paris")], "Sunny.", "Agreed.")
    with GraphMind(cassette=cassette, mode="record") as recording:
        assert run(recording) == "Agreed."
    with GraphMind(cassette=cassette) as gm:
        assert run(gm) == "Agreed."
    assert len(server.requests) == 3
    assert str(gm.graph) == str(recording.graph)
    assert [call.status for call in gm.calls("llm:step")] == ["error", "ok", "ok", "ok"]
    assert 'tool weather(city="Paris")' in str(gm.graph)
    assert [path.name for path in cassette.parent.glob("*.json")] == [cassette.name]
    endpoints = {call["request"]["endpoint"] for call in json.loads(cassette.read_text())["calls"]}
    assert endpoints == {"/v1/messages", server.requests[0].path}


@each_plain
def test_a_miss_over_a_null_in_the_history_says_that_it_counts(api, server, cassette):
    def ask(**more):
        history = [{"role": "user", "content": "Weather?", **more}]
        api.resource(api.client(server)).create(**api.request(history))

    server.say("Sunny.")
    with GraphMind(cassette=cassette, mode="record"):
        ask()
    with pytest.raises(ReplayError, match="A null counts"), GraphMind(cassette=cassette):
        ask(status=None)

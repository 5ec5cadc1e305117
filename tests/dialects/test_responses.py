"""What is particular to the Responses API: a text for the input, histories on the server, and hosted tools."""

import json

import pytest

from pytest_graphmind import GraphMind, ReplayError, reply, tool_use

from ..conftest import connect_openai
from ..server import text, use
from .conftest import weather


def create(server, input, **more):
    return connect_openai(server).responses.create(model="gpt-synthetic", input=input, **more)


def test_a_text_is_one_message_and_is_stored_as_a_text(server, cassette):
    with GraphMind(cassette=cassette, mode="record"):
        create(server, "Hello")
    [call] = json.loads(cassette.read_text())["calls"]
    assert (call["request"]["body"]["input"], "messages" in call["request"]) == ("Hello", False)
    spelled_out = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hello"}]}]
    for same in ("Hello", [{"role": "user", "content": "Hello"}], spelled_out):
        with GraphMind(cassette=cassette) as gm:
            assert create(server, same).output_text == "You said: Hello"
        assert gm.requests[0].body["input"] == same
    for other in ("Hullo", [{"role": "developer", "content": "Hello"}]):
        with (
            pytest.raises(ReplayError, match=r"differs from its recording at input\[0\]"),
            GraphMind(cassette=cassette),
        ):
            create(server, other)


def chained(gm, server, held):
    """`held` gives the fields that name the history, from the reply before."""
    tool = gm.tool(weather)
    response = create(server, "Weather?", **held(None))
    while calls := [item for item in response.output if item.type == "function_call"]:
        outputs = [(call.call_id, tool(**json.loads(call.arguments))) for call in calls]
        items = [{"type": "function_call_output", "call_id": id, "output": output} for id, output in outputs]
        response = create(server, items, **held(response))
    return create(server, "Thanks.", **held(response)).output_text


def by_previous_response(response):
    return {"previous_response_id": response and response.id}


def by_conversation(response):
    return {"conversation": "conv_synthetic"}


@pytest.mark.parametrize("held", [by_previous_response, by_conversation])
def test_a_history_on_the_server_is_one_conversation_and_branches_truly(held, server, cassette):
    server.say([use("weather", city="Paris")], "Sunny.", "Enjoy the sun.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        chained(gm, server, held)
    with GraphMind(cassette=cassette) as gm:
        assert chained(gm, server, held) == "Enjoy the sun."
    assert [call.instance_id for call in gm.calls("llm:step")] == ["inv_1:s0", "inv_1:s1", "inv_1:s2"]

    # The last request has none of the earlier words in it, but the recorded reply to it is about the sun.
    with pytest.raises(ReplayError, match="call 3") as miss, GraphMind(cassette=cassette) as gm:
        gm.on("tool:weather").inject("hail")
        gm.answer("Hail.")
        chained(gm, server, held)
    assert miss.value.reason == "branch-not-recorded"

    with GraphMind(cassette=cassette) as gm:
        gm.on("tool:weather").inject("hail")
        gm.answer(reply(tool_use("weather", {"city": "Rome"})), "Hail.", "Stay in.")
        assert chained(gm, server, held) == "Stay in."
    assert len(server.requests) == 3


def test_turns_of_a_held_conversation_in_another_order_are_a_miss(server, cassette):
    with GraphMind(cassette=cassette, mode="record"):
        for words in ("I am Ann.", "Who am I?"):
            create(server, words, conversation="conv_1")
    with pytest.raises(ReplayError, match="after recorded call 1 of that conversation"), GraphMind(cassette=cassette):
        create(server, "Who am I?", conversation={"id": "conv_1"})


def test_hosted_tools_are_nodes_and_need_no_answer(server, cassette):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "Paris"}}
    remote = {"type": "mcp_call", "id": "mcp_1", "name": "ask", "server_label": "wiki", "arguments": '{"q": 1}'}
    server.say([search, {**remote, "output": "42"}, {**remote, "id": "mcp_2", "error": "down"}, text("Done.")])
    with GraphMind(cassette=cassette, mode="record") as gm:
        create(server, "Look it up.", tools=[{"type": "web_search"}])
    assert str(gm.graph).splitlines()[1:] == [
        "step 1",
        '  says: "Done."',
        '  server tool web_search(query="Paris")',
        "    returns: null",
        "  server tool ask(q=1)",
        '    returns: "42"',
        "  server tool ask(q=1)",
        '    returns: {"error": "down"}',
        "    status: error",
    ]

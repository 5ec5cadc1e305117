"""Scripted replies, faults, holds and decisions arrive in the dialect of the request."""

import json
import socket
import threading

import pytest
from hypothesis import find, settings

from pytest_graphmind import (
    AbortError,
    GraphMind,
    InvariantError,
    ReplayError,
    UsageError,
    connection_error,
    cut_stream,
    http_error,
    reply,
    stream_error,
    thinking,
    timeout,
    tool_use,
)
from pytest_graphmind.strategies import replies

from ..flavors import PATIENCE
from ..server import Says, error, text
from .apis import Chat, Messages, Responses, each, each_plain, each_streamed
from .conftest import ANSWER, SKIES, script, weather

QUICK = settings(database=None, deadline=None, derandomize=True)
WORDS = "one two three four"


@each(flavors=("threads", "asyncio"))
def test_a_scripted_loop_passes_the_sdks_strict_validation(api, server):
    with GraphMind(mode="replay") as gm:
        calls = tool_use("weather", {"city": "Paris"}), tool_use("weather", {"city": "Rome"}, id="mine")
        gm.answer(reply(thinking("Two cities."), "Let me look.", *calls), ANSWER)
        client = api.client(server, _strict_response_validation=True)
        assert api.loop(client, gm.wrap_tools({"weather": weather})) == ANSWER
    paris, rome = gm.calls("tool:weather")
    assert (paris.output, rome.output, rome.instance_id) == ("sunny", "rainy", "mine")
    assert paris.instance_id in json.dumps(gm.requests[1].body)
    assert server.connections == 0


@each_plain
def test_a_stop_reason_and_a_usage_are_translated(api, server):
    usage = {"input_tokens": 3, "output_tokens": 4, "cache_read_input_tokens": 50}
    with GraphMind(mode="replay") as gm:
        gm.answer({"content": [text("Half a")], "stop_reason": "max_tokens", "usage": usage})
        assert api.ask(api.client(server)).stop == api.cut_short
    assert dict(gm.usage) == usage | {"cache_creation_input_tokens": 0}
    assert f"stops: {api.cut_short}" in str(gm.graph)


def test_a_scripted_stream_has_its_usage_only_if_asked(server):
    with GraphMind(mode="replay") as gm:
        gm.answer(WORDS)
        chunks = list(Chat().open_stream(Chat().client(server)))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == WORDS


def test_a_block_that_a_dialect_has_no_place_for_is_refused(server):
    with pytest.raises(UsageError, match="no place for a 'server_tool_use' block"), GraphMind(mode="replay") as gm:
        gm.answer(reply({"type": "server_tool_use", "id": "x", "name": "web_search", "input": {}}))
        Chat().ask(Chat().client(server))


@each()
@pytest.mark.parametrize("source", [Messages(), Chat(), Responses()], ids=lambda source: source.name)
def test_an_sdks_own_reply_can_be_the_answer_in_any_dialect(api, source, server):
    script(server)
    given = source.resource(source.client(server)).create(**source.request([{"role": "user", "content": "Hi"}]))
    with GraphMind(mode="replay") as gm:
        gm.answer(given)
        said = api.ask(api.client(server))
    assert (said.text, said.calls) == ("Let me look.", source.read(given).calls)
    assert gm.usage.output_tokens == 5


@each_plain
def test_a_reply_can_be_edited_at_its_after_gate(api, agent, recorded):
    def edit(pause):
        pause.inject(json.loads(json.dumps(pause.output).replace("rainy", "foggy")))

    with GraphMind(cassette=recorded) as gm:
        gm.on("llm:step", "after", call=2).decide(edit)
        assert agent(gm) == ANSWER.replace("rainy", "foggy")


def failure(api, client):
    """What the caller can tell: how many events arrived, and the error."""
    events = []
    with pytest.raises(Exception, match=r".") as raised:
        events.extend(api.open_stream(client)) if api.streams else api.ask(client)
    return len(events), type(raised.value), getattr(raised.value, "status_code", None)


def planted(api, server, fault):
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", fault)
        if fault.after is not None:
            gm.answer(WORDS)
        seen = failure(api, api.client(server, max_retries=0))
    assert [call.status for call in gm.calls("llm:step")] == ["error"]
    return seen


@each()
def test_a_planted_fault_looks_like_the_real_one(api, server):
    for status in (400, 401, 404, 429, 500, 529):
        server.say(error(status))
        assert planted(api, server, http_error(status)) == failure(api, api.client(server, max_retries=0))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = api.client(server, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}", max_retries=0)
        assert planted(api, server, connection_error()) == failure(api, nowhere)
    assert planted(api, server, timeout()) == (0, api.sdk.APITimeoutError, None)


@each_streamed
def test_a_planted_break_in_a_stream_looks_like_the_real_one(api, server):
    over = threading.Event()
    server.say(Says([text(WORDS)], cut_after=3), Says([text(WORDS)], at={3: lambda: over.wait(PATIENCE)}))
    assert planted(api, server, cut_stream(after=3)) == failure(api, api.client(server))
    assert planted(api, server, timeout(after=3)) == failure(api, api.client(server, timeout=0.5, max_retries=0))
    over.set()
    for after in (3, 1000):
        count, kind, _ = planted(api, server, stream_error(after=after))
        assert issubclass(kind, api.sdk.APIError)
        assert count == 3 if after == 3 else count > 3


@each(Chat, Responses, streams=[False])
def test_a_planted_error_has_the_apis_body(api, server):
    with GraphMind(mode="replay") as gm, pytest.raises(api.sdk.RateLimitError) as raised:
        gm.fail("llm:step", http_error(429, message="Slow down", retry_after=3))
        api.ask(api.client(server, max_retries=0))
    found = raised.value
    assert (found.body["message"], found.code, found.request_id) == ("Slow down", "rate_limit_exceeded", "req_fault")


@each(flavors=("threads", "asyncio"))
def test_the_sdk_retries_a_fault_without_waiting_and_gets_the_recording(api, agent, recorded):
    with GraphMind(cassette=recorded) as gm:
        gm.fail("llm:step", http_error(429, retry_after=59), call=2, times=2)
        assert agent(gm) == ANSWER
    assert [request.source for request in gm.requests] == ["recorded", "fault", "fault", "recorded"]


@each()
def test_a_hold_stops_the_agent_and_sends_nothing(api, agent, recorded):
    with GraphMind(cassette=recorded) as gm:
        holds = gm.hold("llm:step", "after", call=1), gm.hold("tool:weather", call=2), gm.hold("llm:step", call=2)
        job = gm.start(agent, gm)
        with holds[0] as pause:
            assert "Let me look." in json.dumps(pause.output)
            assert gm.usage.output_tokens == 5
        with holds[1] as pause:
            assert (pause.input, pause.requests) == ({"city": "Rome"}, [])
        with holds[2] as pause:
            assert "rainy" in json.dumps(pause.input[api.history][-1])
        assert job.result(PATIENCE) == ANSWER


@each_streamed
@pytest.mark.parametrize("decision", ["proceed", "abort"])
def test_a_stream_can_be_held_midway(api, decision, server):
    events, after = [], {"messages": 4, "chat": 3, "responses": 6}[api.name]
    with GraphMind(mode="replay") as gm:
        gm.answer(WORDS)
        hold = gm.hold("llm:step", "stream", after=after)
        job = gm.start(lambda: events.extend(api.open_stream(api.client(server))))
        with hold as pause:
            assert len(events) == after
            assert '"one two"' in json.dumps(pause.output)
            getattr(pause, decision)()
        assert isinstance(job.exception(PATIENCE), AbortError) == (decision == "abort")
    assert (len(events) > after) == (decision == "proceed")


@each_streamed
def test_a_stream_that_fails_before_its_first_event_can_be_replaced(api, server):
    with GraphMind(mode="replay") as gm:
        gm.answer("unheard")
        gm.fail("llm:step", stream_error(after=0))
        gm.on("llm:step", "error").inject(reply(WORDS))
        assert api.ask(api.client(server)).text == WORDS


@each()
@pytest.mark.parametrize("call", [1, 2])
def test_an_injected_result_is_a_branch_that_a_script_can_answer(api, agent, recorded, call):
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=recorded) as gm:
        gm.on("tool:weather", call=call).inject("foggy")
        agent(gm)
    assert miss.value.reason == "branch-not-recorded"
    with GraphMind(cassette=recorded) as gm:
        gm.on("tool:weather", call=call).inject("foggy")
        gm.answer(reply(tool_use("weather", {"city": "Rome"})), "Fog.")
        assert agent(gm) == "Fog."


@each_plain
def test_a_fault_that_was_retried_away_excuses_no_drift_beside_it(api, agent, recorded):
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=recorded) as gm:
        gm.fail("tool:weather", KeyError("once"), call=1)
        gm.on("tool:weather", "error").retry()
        gm.answer("unheard")
        agent(gm, lambda city: (SKIES | {"Rome": "drifted"})[city])
    assert miss.value.reason == "changed"


@each_plain
def test_a_result_under_another_calls_id_is_caught(api, recorded, server):
    def pairs_by_position(results, reports=api.reports):
        (failed, _), (other, result) = results
        return reports([(failed, result), (other, "")])

    agent = type(api)()
    agent.reports = pairs_by_position
    with pytest.raises(InvariantError, match="as that of tool:weather call 1"), GraphMind(cassette=recorded) as gm:
        gm.fail("tool:weather", KeyError("gone"), call=1)
        gm.answer("Rain.", stand_in=True)
        agent.loop(api.client(server), gm.wrap_tools({"weather": weather}))


@each_plain
def test_a_stand_in_repeats_the_reply_to_results_in_another_order(api, recorded, server):
    agent = type(api)()
    agent.reports = lambda results: api.reports(results[::-1])
    with GraphMind(cassette=recorded, allow_unplayed=True) as gm:
        gm.answer("unheard", stand_in=True)
        assert agent.loop(api.client(server), {"weather": weather}) == ANSWER


@each_plain
def test_replies_are_drawn_from_each_dialects_definition_of_a_tool(api):
    drawn = find(replies([api.offer("weather")]), lambda each: each.blocks[-1]["type"] == "tool_use", settings=QUICK)
    assert repr(drawn) == "reply(tool_use('weather', {'city': ''}))"

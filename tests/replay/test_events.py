"""The event stream, as GraphMind's protocol describes it."""

import json

import jsonschema
import pytest

from pytest_graphmind import AbortError, GraphMind, UsageError, http_error, reply, tool_use
from pytest_graphmind.events import Event, NodeStarted

from ..agents import TOOLS, payloads, record_shop, run_shop
from ..conftest import SHARED, ask, connect, needs_shared
from ..server import Raw, Says, sse, stream_events, text, use

THOUGHT = {"type": "thinking", "thinking": "Let me think hard.", "signature": "c2ln"}
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    text("Nothing found."),
]


@pytest.fixture
def gm(cassette):
    with GraphMind(cassette=cassette, mode="record") as harness:
        yield harness


def call(gm, server, streamed=False, **more):
    result = gm.wrap_client(connect(server)).messages.create(**ask(stream=streamed, **more))
    return list(result) if streamed else result


def test_a_run_from_start_to_finish(server, cassette):
    with (
        GraphMind(cassette=record_shop(server, cassette), app="shop", meta={"team": "a"}) as gm,
        gm.run("ticket") as run,
    ):
        run_shop(gm, server)
    nodes = [
        ("llm:step", "inv_1:s0"),
        ("tool:look_up", "toolu_synthetic_1_0"),
        ("llm:step", "inv_1:s1"),
        ("tool:pay", "toolu_synthetic_2_0"),
        ("llm:step", "inv_1:s2"),
    ]
    agent = ("agent:ticket", run.id)
    for kind, expected in (("node.started", [agent, *nodes]), ("node.finished", [*nodes, agent])):
        assert [(payload["nodeId"], payload["instanceId"]) for payload in payloads(gm, kind)] == expected
    first, *_, last = gm.events
    assert (first.type, first.payload.app, first.payload.meta["team"]) == ("run.started", "shop", "a")
    assert (last.type, last.payload.status) == ("run.finished", "ok")
    assert [event.seq for event in gm.events] == list(range(1, len(gm.events) + 1))
    assert {event.run_id for event in gm.events} == {run.id}
    assert isinstance(gm.events[1].payload, NodeStarted)
    assert [Event.from_wire(event.to_wire()) for event in gm.events] == gm.events


def test_another_opening_or_a_history_that_did_not_grow_is_a_new_invocation(gm, server):
    for words in ("a", "b", "a"):
        call(gm, server, words=words)
    assert [step.instance_id for step in gm.calls("llm:step")] == ["inv_1:s0", "inv_2:s0", "inv_3:s0"]


def test_the_hint_marks_what_cannot_be_held(gm, server):
    gm.wrap_tools(TOOLS)
    schemas = [{"name": name, "input_schema": {"type": "object"}} for name in ("pay", "unwrapped")]
    call(gm, server, tools=[*schemas, {"type": "web_search_20250305", "name": "web_search"}])
    [hint] = payloads(gm, "graph.hint")
    marks = {node["nodeId"]: node.get("ungated", False) for node in hint["nodes"]}
    assert marks == {"llm:step": False, "tool:pay": False, "tool:unwrapped": True, "tool:web_search": True}


def test_deltas_arrive_on_their_channels_in_batches(gm, server, monkeypatch):
    clock = iter(range(10**6))
    server.say(Says([THOUGHT, text("word " * 40), use("pay", cents=5)], piece=2))
    stream = gm.wrap_client(connect(server)).messages.create(**ask(stream=True))
    with monkeypatch.context() as patch:
        patch.setattr("pytest_graphmind._engine.calls.stream.monotonic", lambda: now)
        patch.setattr("pytest_graphmind._engine.calls.stream.StepRelay._flush_on_time", lambda relay: None)
        now = 0
        for _ in stream:
            now = next(clock) / 100
    batches = [payload["deltas"] for payload in payloads(gm, "node.token")]
    joined = {}
    for delta in (delta for batch in batches for delta in batch):
        joined[delta["t"]] = joined.get(delta["t"], "") + delta["v"]
    assert joined == {"reasoning": "Let me think hard.", "text": "word " * 40, "tool-args": '{"cents": 5}'}
    # With 10 ms between deltas, the fifth is the first that comes 34 ms after a batch began.
    assert {len(batch[0]["v"]) for batch in batches[3:-3]} == {10}


@pytest.mark.parametrize("streamed", [False, True])
def test_usage_with_cache_counts(streamed, gm, server):
    usage = {"input_tokens": 5, "output_tokens": 7, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    server.respond = lambda body: Says([text("Hi")], usage=usage)
    call(gm, server, streamed)
    call(gm, server, streamed)
    expected = {"inputTokens": 5, "outputTokens": 7, "cacheReadTokens": 100, "cacheCreationTokens": 20}
    assert [payload["usage"] for payload in payloads(gm, "node.finished")] == [expected] * 2
    assert gm.usage == {name: count * 2 for name, count in usage.items()}
    assert (gm.usage.input_tokens, gm.stats.model_calls) == (10, 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_server_tool_is_an_ungated_node(streamed, gm, server):
    server.say(SEARCH)
    call(gm, server, streamed)
    [_, started] = payloads(gm, "node.started")
    assert (started["nodeId"], started["instanceId"]) == ("tool:web_search", "srvtoolu_1")
    assert (started["serverExecuted"], started["ungated"], started["input"]) == (True, True, {"query": "tea"})
    assert [search.status for search in gm.calls("tool:web_search")] == ["ok"]


def test_unknown_blocks_and_events_pass_through(server, cassette):
    message = server._message(Says([{"type": "hologram", "depth": 3}]), {})
    *events, stop = stream_events(message)
    odd = [{"type": "sparkle", "n": 1}, {"type": "content_block_delta", "index": 0, "delta": {"type": "depth_delta"}}]
    body = b": a comment\n\n" + b"".join(map(sse, [*events, *odd, stop]))
    server.say(Raw(200, body, {"content-type": "text/event-stream"}))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            messages = gm.wrap_client(connect(server)).messages
            with messages.with_streaming_response.create(**ask(stream=True)) as response:
                lines = [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]
        assert lines == [*events, *odd, stop]
        assert gm.calls("llm:step")[0].output["content"] == [{"type": "hologram", "depth": 3}]


class Hostile:
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


def odd_values():
    loop, deep = {}, []
    loop["self"] = loop
    for _ in range(5000):
        deep = [deep]
    return [loop, deep, Hostile(), {Hostile(): 1}, float("nan"), 10**5000, "\ud800", b"\xff", iter("ab"), {1j}]


@pytest.mark.parametrize("index", range(len(odd_values())))
def test_no_value_breaks_the_agent(index, server, cassette):
    value = odd_values()[index]
    with GraphMind(cassette=cassette, mode="record") as gm:
        call(gm, server)
        assert gm.tool("echo", lambda value: value)(value) is value
        gm.emit("my.event", {"value": value})
    assert json.dumps([event.to_wire() for event in gm.events], allow_nan=False)
    assert cassette.exists()


def test_a_value_is_kept_as_it_was_at_the_time(gm):
    items = ["a"]
    gm.tool("grow", lambda items: items.append("b"))(items)
    assert payloads(gm, "node.started")[0]["input"] == gm.calls("tool:grow")[0].input == {"items": ["a"]}


def test_custom_events(gm):
    gm.emit("my.note", {"stage": 1})
    assert (gm.events[-1].type, gm.events[-1].payload["stage"]) == ("my.note", 1)
    with pytest.raises(UsageError, match=r"not the payload of a node\.started"):
        gm.emit("node.started", {})


@needs_shared
def test_every_kind_of_event_is_valid_as_emitted_and_as_stored(server, cassette):
    schema = json.loads((SHARED / "facts/proto-data/schema.json").read_text())
    server.say([THOUGHT, *SEARCH])
    with GraphMind(cassette=cassette, mode="record") as gm:
        call(gm, server, streamed=True)
        gm.fail("llm:step", http_error(400), call=2)
        gm.on("llm:step", "error").inject(reply(tool_use("pay", {"cents": 1})))
        gm.on("tool:pay", "after").retry().abort()
        with pytest.raises(AbortError), gm.run("outer"), gm.run("inner"):
            run_shop(gm, server)
    stored = map(json.loads, cassette.with_name("tape.events.ndjson").read_text().splitlines())
    envelopes = [*(event.to_wire() for event in gm.events), *stored]
    for envelope in envelopes:
        jsonschema.Draft202012Validator(schema).validate(envelope)
    assert len({envelope["type"] for envelope in envelopes}) == 9

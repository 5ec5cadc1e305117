"""In live mode, whatever goes wrong with the debugger or with us, the app goes on."""

import gc
import json
import sys
import threading
import warnings

import pytest

from pytest_graphmind import GraphMind, GraphMindWarning
from pytest_graphmind._debugger import protocol

from ..agents import loop, shop_model
from ..conftest import KEY, ask, connect
from ..flavors import done, on_each_flavor
from .conftest import attached, echo
from .debugger import PATIENCE

KEPT = 5000


def test_detached_only_buffers_and_replays_on_attach(absent, server):
    absent.breakpoints = [{}]
    with GraphMind(url=absent.url) as gm:
        with gm.run("ticket"):
            assert gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text == "You said: Hello"
            assert gm.tool(echo)(1) == 1
        assert (gm.attached, gm.stats.pauses) == (False, 0)
        absent.listen()
        assert gm.ready(PATIENCE)
        absent.wait_for("run.finished")
    assert absent.events == [event.to_wire() for event in gm.events]


def test_the_buffer_drops_the_oldest_and_says_so(absent):
    with GraphMind(url=absent.url) as gm:
        tool = gm.tool(echo)
        for number in range(3000):
            tool(number)
        absent.listen()
        assert gm.ready(PATIENCE)
        absent.until(lambda: len(absent.events) > KEPT)
    marker, *events = absent.events[: KEPT + 1]
    assert marker["payload"]["gap"] == {"droppedCount": 1001, "fromSeq": 1, "toSeq": 1001, "reason": "buffer-overflow"}
    assert [event["seq"] for event in events] == list(range(1002, 6002))


def test_memory_stays_bounded_over_100_000_calls(absent):
    with GraphMind(url=absent.url) as gm:
        tool = gm.tool(echo)

        def blocks_after(calls):
            for number in range(calls // 10):
                with gm.run("ticket"):
                    for _ in range(10):
                        tool(f"value {number}")
            gc.collect()
            return sys.getallocatedblocks()

        full = blocks_after(10_000)
        assert blocks_after(90_000) - full < 2000  # One object kept for each run would be 9,000.
        assert (gm.stats.tool_calls, len(gm.events)) == (100_000, KEPT)


def test_signatures_that_change_with_each_request_are_not_kept(absent, server):
    with GraphMind(url=absent.url) as gm:
        client = gm.wrap_client(connect(server))
        for number in range(80):
            client.messages.create(**ask(), extra_headers={"authorization": f"Signed {number:032}"})
        met = gm._session.scrubber._known._met
        assert (len(met), KEY in met) == (64, True)


def test_a_slow_debugger_never_blocks_the_agent(debugger):
    debugger.reading.clear()
    with attached(debugger) as gm:
        tool = gm.tool(echo)
        # Far more than sockets can hold. A send in the agent's thread would never return.
        gm.start(lambda: [tool(text) for text in ["x" * 400_000] * 50 + ["x"] * 6000]).result(PATIENCE)
        assert (gm.attached, debugger.events) == (True, [])
        debugger.reading.set()
        tool("last")
        debugger.until(lambda: debugger.events and debugger.events[-1]["payload"].get("output") == "last")
    lost = sum(payload["gap"]["droppedCount"] for payload in debugger.payloads("graph.hint"))
    assert lost > 0
    assert lost + len(debugger.events) - len(debugger.payloads("graph.hint")) == gm.stats.events


def test_a_pause_that_a_slow_debugger_never_hears_of_is_released(debugger):
    debugger.reading.clear()
    with attached(debugger, {"name": "held"}) as gm:
        tool = gm.tool(echo)
        for _ in range(50):
            tool("x" * 400_000)
        paused = threading.Event()
        gm._session.journal.log.sinks.append(lambda event: event.type == "exec.paused" and paused.set())
        for _ in range(KEPT):  # Whichever batch is stuck in the socket, the pause is not in it.
            tool(1)
        job = gm.start(gm.tool("held", echo), 1)
        assert paused.wait(PATIENCE)
        for _ in range(KEPT // 2):
            tool(1)
        debugger.reading.set()
        assert job.result(PATIENCE) == 1
    assert debugger.payloads("exec.paused") == []


def test_dispose_gives_up_on_a_debugger_that_does_not_read(debugger, monkeypatch):
    monkeypatch.setattr("pytest_graphmind._debugger.link._FLUSH_SECONDS", 0.2)
    debugger.reading.clear()
    gm = GraphMind(url=debugger.url, wait_for_attach=PATIENCE)
    for _ in range(50):
        gm.tool(echo)("x" * 400_000)
    gm.dispose()
    assert (gm.attached, debugger.events) == (False, [])


@on_each_flavor
async def test_a_lost_debugger_releases_every_hold(flavor, debugger, server):
    debugger.mode = "step"
    debugger.decide = lambda _: debugger.drop() if len(debugger.payloads("exec.paused")) == 3 else None
    with attached(debugger) as gm:
        debugger.mode = "run"
        client, tool = gm.wrap_client(flavor.client(server)), gm.tool(flavor.tool(echo))
        calls = [lambda: done(client.messages.create(**ask())), lambda: done(tool(1)), lambda: done(tool(2))]
        message, *results = await flavor.together(*calls)
        assert (message.content[0].text, results, gm.stats.held) == ("You said: Hello", [1, 2], 0)
    assert [event.payload["cause"] for event in gm.events if event.type == "exec.resumed"] == ["detached"] * 3


def test_a_frozen_debugger_counts_as_lost(debugger, monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(protocol, "HANDSHAKE_SECONDS", 0.3)
    debugger.breakpoints, debugger.decide = [{"name": "held"}], lambda _: debugger.reading.clear()
    with GraphMind(url=debugger.url, wait_for_attach=PATIENCE) as gm:
        job = gm.start(gm.tool("held", echo), 1)
        debugger.next_pause()
        for _ in range(30):  # Past this many unread frames, it answers no ping either.
            gm.tool(echo)(1)
        assert job.result(PATIENCE) == 1
        debugger.stop()
    assert [event.payload["cause"] for event in gm.events if event.type == "exec.resumed"] == ["detached"]


def frame(type, payload, **more):
    return json.dumps({"gm": 1, "seq": 0, "ts": 0, "runId": "*", "type": type, "payload": payload, **more})


MALFORMED = [
    "",
    "not JSON",
    "[]",
    "[" * 100_000,
    '{"gm": 1}',
    frame("exec.resume", {"pauseId": "pause_1", "action": "abort"}, gm=2),
    frame("exec.resume", None),
    frame("exec.resume", {"pauseId": "pause_1", "action": "explode"}),
    frame("exec.resume", {"pauseId": ["pause_1"], "action": "abort"}),
    frame("mode.set", {"mode": "fast"}),
    frame("breakpoint.set", {"matcher": {"name": {}}}),
    frame("breakpoint.clear", {}),
    frame("hello.ack", {"breakpoints": 7, "mode": "run"}),
]


@pytest.mark.parametrize("text", MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_frames_are_one_warning_and_leave_the_hold_alone(debugger, text):
    with pytest.warns(GraphMindWarning, match="malformed frame") as caught, attached(debugger, {}) as gm:
        job = gm.start(gm.tool(echo), 1)
        paused = debugger.next_pause()
        for _ in range(20):
            debugger.send_raw(text)
        debugger.resume(paused, "inject", 2)
        assert job.result(PATIENCE) == 2
    assert [warning.category for warning in caught].count(GraphMindWarning) == 1


@pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")
def test_what_the_protocol_tolerates_is_no_warning(debugger, caplog):
    with attached(debugger, {}) as gm:
        job = gm.start(gm.tool(echo), 1)
        paused = debugger.next_pause()
        debugger.send_raw(b"\x00binary")
        debugger.send("from.the.future", {})
        debugger.resume({"pauseId": "unknown"}, "abort")
        debugger.send("exec.resume", {"pauseId": paused["pauseId"], "action": "inject", "output": 2, "new": True})
        assert job.result(PATIENCE) == 2
    assert caplog.records == []


def test_a_server_that_is_no_debugger(debugger, server):
    debugger.mode = "unheard of"
    with pytest.warns(GraphMindWarning, match="does not answer as a GraphMind debugger"):
        with GraphMind(url=debugger.url) as gm:
            debugger.wait_for_hangup()
        assert not gm.attached
    with GraphMind(url=server.url.replace("http", "ws"), mode="replay") as gm:
        assert (gm.tool(echo)(1), gm.attached, server.connections > 0) == (1, False, True)


def broken(*_, **__):
    raise ZeroDivisionError(f"planted, with {KEY}")


OBSERVERS = [
    "_engine.state.runs.Runs._start",
    "_engine.state.runs.Runs._take_tool_use",
    "_engine.state.journal.Journal.describe",
    "_engine.state.calls.ToolCall.summary",
    "_wire.reader.RequestReader.read",
    "_engine.state.conversations.Conversations.chain",
    "_engine.state.conversations.Conversations.note_reply",
    "_engine.state.steps.StepCall.summary",
    "_engine.state.steps.shown_request",
    "_engine.state.steps.ToolUse",
    "_debugger.outbox.Censor.admit",
    "_debugger.outbox.Outbox.take",
    "_debugger.protocol.encode",
]


@pytest.mark.parametrize("place", OBSERVERS)
def test_an_internal_fault_is_one_warning_and_never_reaches_the_app(debugger, server, monkeypatch, place):
    server.respond, own_error = shop_model, KeyError("the app's own")

    def fails():
        raise own_error

    debugger.decide = lambda _: "continue"
    with pytest.warns(GraphMindWarning) as caught, attached(debugger, {}) as gm:
        monkeypatch.setattr(f"pytest_graphmind.{place}", broken)
        client = gm.wrap_client(connect(server))
        with gm.run("ticket"):
            assert loop(client, gm.wrap_tools({"look_up": lambda order: order, "pay": lambda cents: cents})) == "Paid."
            with client.messages.stream(**ask()) as stream:
                assert stream.get_final_message().content[0].input == {"order": "A1"}
            with pytest.raises(KeyError) as raised:
                gm.tool(fails)()
    assert raised.value is own_error and own_error.__context__ is None
    assert len(server.requests) == 4
    [message] = [str(warning.message) for warning in caught if warning.category is GraphMindWarning]
    assert "ZeroDivisionError" in message and KEY not in message


def test_a_warning_is_not_raised_even_where_warnings_are_errors(absent, monkeypatch, caplog):
    monkeypatch.setattr("pytest_graphmind._engine.state.calls.ToolCall.summary", broken)
    with warnings.catch_warnings(action="error", category=GraphMindWarning), GraphMind(url=absent.url) as gm:
        assert gm.tool(echo)(1) == 1
        assert [event.type for event in gm.events] == ["run.started", "node.started"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("mode", ["replay", "live"])
def test_a_fault_does_not_let_a_scripted_call_out(absent, server, monkeypatch, mode):
    monkeypatch.setattr("pytest_graphmind._engine.state.conversations.Conversations.chain", broken)
    with pytest.raises(ZeroDivisionError), GraphMind(mode=mode, url=absent.url) as gm:
        gm.answer("Scripted")
        gm.wrap_client(connect(server)).messages.create(**ask())
    assert server.requests == []


def test_values_that_are_not_json_pass_through_untouched(debugger):
    class Hostile:
        __repr__ = __eq__ = broken

    cycle = []
    cycle.append(cycle)
    with attached(debugger) as gm:
        for value in (Hostile(), cycle, float("nan"), "\ud800", b"\xff", 10**5000):
            assert gm.tool(echo)(value) is value
    outputs = [payload["output"] for payload in debugger.payloads("node.finished")]
    assert outputs[:-1] == ["<unreadable Hostile> <contents unseen>", ["<cycle>"], None, "\ud800", "b'\\xff'"]
    assert outputs[-1].startswith("<huge integer> <contents ")

"""Breakpoints, step mode and decisions, for what the comparison with GraphMind's own client leaves out."""

import json
import threading

import pytest

from pytest_graphmind import AbortError, GraphMind, GraphMindWarning, InvariantError, UsageError

from ..conftest import ask, connect
from ..flavors import done, on_each_flavor
from ..server import error, use
from .conftest import attached, echo
from .debugger import PATIENCE


def answering(*answers):
    left = iter(answers)
    return lambda _: next(left, "continue")


def streamed_text(client):
    with client.messages.stream(**ask()) as stream:
        return stream.get_final_text()


def test_a_held_step_sends_nothing_until_it_is_resumed(debugger, server):
    with attached(debugger, {"kind": "llm", "name": "step"}) as gm:
        job = gm.start(gm.wrap_client(connect(server)).messages.create, **ask())
        paused = debugger.next_pause()
        debugger.settle()
        assert (server.connections, gm.stats.held) == (0, 1)
        debugger.resume(paused)
        assert job.result(PATIENCE).content[0].text == "You said: Hello"
        gm.assert_no_requests_during_holds()
    assert debugger.payloads("node.finished")[0]["heldMs"] > 0


@on_each_flavor
async def test_a_held_call_leaves_its_siblings_free(flavor, debugger):
    held = threading.Event()
    debugger.decide = lambda _: held.set()
    with attached(debugger, {"name": "slow"}) as gm:
        slow, quick = (gm.tool(name, flavor.tool(echo)) for name in ("slow", "quick"))

        async def first():
            return await done(slow("own"))

        async def sibling():
            await flavor.wait(held)
            debugger.resume(debugger.next_pause(), "inject", await done(quick("from the sibling")))

        assert await flavor.together(first, sibling) == ["from the sibling", None]


def test_step_mode_holds_before_and_after_each_step_and_tool(debugger, server):
    debugger.mode, debugger.decide = "step", answering()
    with attached(debugger, {"name": "echo"}) as gm, gm.run("ticket"):
        streamed_text(gm.wrap_client(connect(server)))
        gm.tool(echo)(1)
    assert [(pause["nodeId"], pause["point"], pause["reason"]) for pause in debugger.payloads("exec.paused")] == [
        ("llm:step", "before", "step"),
        ("llm:step", "after", "step"),
        ("tool:echo", "before", "breakpoint"),
        ("tool:echo", "after", "step"),
    ]


def test_breakpoints_and_mode_change_while_attached(debugger):
    debugger.decide = answering()
    with attached(debugger) as gm:

        def pauses_after(kind, payload):
            debugger.send(kind, payload)
            debugger.settle()
            before = gm.stats.pauses
            gm.tool(echo)(1)
            return gm.stats.pauses - before

        assert pauses_after("breakpoint.set", {"matcher": {}}) == 1
        assert pauses_after("breakpoint.set", {"matcher": {}}) == 1
        assert pauses_after("breakpoint.clear", {"matcher": {"point": "before"}}) == 1  # Not the same fields.
        assert pauses_after("breakpoint.clear", {"matcher": {}}) == 0
        assert pauses_after("mode.set", {"mode": "step"}) == 2
        assert pauses_after("mode.set", {"mode": "run"}) == 0
        assert pauses_after("hello.ack", {"breakpoints": [{"point": "after"}], "mode": "run"}) == 1


@pytest.mark.parametrize(
    "value",
    [
        "Made up",
        {"type": "text", "text": "Made up"},
        {"type": "message", "content": [{"type": "text", "text": "Made up"}], "stop_reason": "end_turn"},
        {"text": "Made up", "toolCalls": [], "stopReason": "end_turn", "finishReason": "stop"},
    ],
)
def test_an_injected_reply_arrives_as_the_sdks_own_type_or_stream(debugger, server, value):
    debugger.decide = lambda _: ("inject", value)
    with attached(debugger, {"kind": "llm"}) as gm:
        client = gm.wrap_client(connect(server))
        assert client.messages.create(**ask()).content[0].text == streamed_text(client) == "Made up"
    assert server.requests == []


def test_the_output_that_the_debugger_showed_can_be_edited_and_injected(debugger, server):
    server.say([use("refund", cents=5)])
    with attached(debugger) as gm:
        client = gm.wrap_client(connect(server))
        client.messages.create(**ask())
        shown = json.loads(json.dumps(debugger.wait_for("node.finished")[0]["output"]))
        shown["toolCalls"][0]["input"]["cents"] = 500
        debugger.decide = answering(("inject", shown))
        debugger.send("breakpoint.set", {"matcher": {}})
        debugger.settle()
        message = client.messages.create(**ask())
    assert (message.stop_reason, [block.input for block in message.content]) == ("tool_use", [{"cents": 500}])


def test_a_failed_step_can_be_retried(debugger, server):
    server.say(error(400))
    debugger.decide = answering("retry")
    with attached(debugger, {"point": "error"}) as gm:
        assert gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text == "You said: Hello"
    assert "_base_client.py" in debugger.payloads("node.error")[0]["error"]["stack"]


def test_an_abort_stops_the_rest_of_the_run(debugger, server):
    debugger.decide = answering("abort")
    with attached(debugger, {"kind": "tool"}) as gm, gm.run("ticket") as run:
        with pytest.raises(AbortError):
            gm.tool(echo)(1)
        with pytest.raises(AbortError):
            gm.wrap_client(connect(server)).messages.create(**ask())
        assert run.aborted.is_set()
    assert server.requests == []
    assert debugger.payloads("run.finished")[0]["status"] == "aborted"


@pytest.mark.parametrize("value", [42, None, {"toolCalls": [7]}, {"content": [7]}, {"text": 7}])
def test_a_value_that_is_no_reply_is_a_warning(debugger, server, value):
    debugger.decide = answering(("inject", value))
    with pytest.warns(GraphMindWarning, match="cannot inject at the before gate"), attached(debugger, {}) as gm:
        assert streamed_text(gm.wrap_client(connect(server))) == "You said: Hello"
    assert debugger.payloads("exec.resumed")[0]["action"] == "continue"


@pytest.mark.parametrize("answer", ["retry", ("inject", "Made up")])
def test_changing_a_delivered_stream_is_a_warning_in_an_app_and_an_error_in_a_test(debugger, server, answer):
    debugger.decide = lambda _: answer
    with pytest.warns(GraphMindWarning, match="already been delivered"), attached(debugger, {"point": "after"}) as gm:
        assert streamed_text(gm.wrap_client(connect(server))) == "You said: Hello"
    with attached(debugger, mode="replay") as gm, gm.raises(InvariantError, match="already been delivered"):
        gm.answer("Scripted")
        streamed_text(gm.wrap_client(connect(server)))


def test_the_tests_own_holds_and_scripts_come_first(debugger):
    with attached(debugger, {}, mode="replay") as gm:
        gm.on("tool:echo", call=1).inject("scripted")
        hold = gm.hold("tool:echo", call=2, timeout=PATIENCE, dwell=0)
        assert gm.tool(echo)(1) == "scripted"
        job = gm.start(gm.tool(echo), 2)
        with hold:
            debugger.resume(debugger.wait_for("exec.paused", 2)[1], "abort")
            debugger.settle()
            assert gm.stats.held == 1
        assert job.result(PATIENCE) == 2


@on_each_flavor
async def test_a_pause_that_nobody_ends_times_out(flavor, debugger):
    with attached(debugger, {}, pause_timeout=0.01) as gm:
        assert await done(gm.tool(flavor.tool(echo))(1)) == 1
        debugger.resume(debugger.next_pause(), "abort")  # Too late.
        debugger.settle()
    assert debugger.payloads("exec.resumed") == [{"pauseId": "pause_1", "action": "continue", "cause": "timeout"}]
    assert debugger.payloads("run.finished") == [{"status": "ok"}]


def test_an_endless_timeout_is_no_timeout(debugger):
    debugger.decide = answering(("inject", 2))
    with attached(debugger, {}, pause_timeout=float("inf"), wait_for_attach=float("inf")) as gm:
        assert gm.tool(echo)(1) == 2


@pytest.mark.parametrize("name", ["pause_timeout", "wait_for_attach", "token_flush_interval"])
@pytest.mark.parametrize("value", [-1, float("nan"), "2"])
def test_a_time_that_makes_no_sense_is_refused(name, value):
    with pytest.raises(UsageError, match=f"{name}= takes"):
        GraphMind(mode="replay", **{name: value})

"""The same scenarios on our client and on GraphMind's own, which also checks the loopback debugger."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from pytest_graphmind import GraphMind, reply, thinking, tool_use

from ..conftest import SHARED, ask, connect, needs_shared
from .conftest import attached, echo
from .debugger import PATIENCE, Debugger

peer = pytest.importorskip("graphmind", reason="graphmind-ai is not installed")


def open_peer(**options):
    return peer.GraphMind(connect_timeout=PATIENCE, handshake_timeout=PATIENCE, **options)


CLIENTS = (GraphMind, open_peer)


def play(client, debugger, failures=0, is_async=False, **options):
    """Calls one tool, which fails `failures` times. Returns the outcome, the body's runs and what the debugger saw."""
    runs = []

    def refund(cents):
        runs.append(cents)
        if len(runs) <= failures:
            raise TimeoutError("payments are down")
        return {"run": len(runs)}

    async def async_refund(cents):
        return refund(cents)

    with client(url=debugger.url, app="shop", **options) as gm:
        assert gm.ready(PATIENCE)
        tool = gm.wrap_tools({"refund": async_refund if is_async else refund})["refund"]
        try:
            with gm.run("ticket"):
                outcome = asyncio.run(tool(cents=5)) if is_async else tool(cents=5)
        except Exception as error:
            outcome = "aborted" if "Abort" in type(error).__name__ else repr(error)
        debugger.wait_for("run.finished")
    return outcome, len(runs), seen(debugger)


def seen(debugger):
    names = ("nodeId", "point", "action", "status", "injected", "recoveredFromError", "redaction")
    of_tool = {"node.started": ("input",), "node.finished": ("output",)}
    return [
        (event["type"], {name: value for name in wanted if (value := event["payload"].get(name))})
        for event in debugger.events
        for wanted in [names + (of_tool.get(event["type"], ()) if "tool" in event["payload"].get("nodeId", "") else ())]
        if event["type"] not in ("graph.hint", "node.error") or event["payload"].get("nodeId") == "tool:refund"
    ]


def on_both(breakpoints=(), answers=(), mode="run", **options):
    endings = []
    for client in CLIENTS:
        left = iter(answers)
        with Debugger(breakpoints, mode, lambda _, left=left: next(left, "continue")) as debugger:
            endings.append(play(client, debugger, **options))
    return endings


INJECT = ("inject", {"made": "up"})
DOWN = "TimeoutError('payments are down')"
TABLE = [
    ("before", "continue", {"run": 1}, 1),
    ("before", INJECT, {"made": "up"}, 0),
    ("before", "retry", {"run": 1}, 1),
    ("before", "abort", "aborted", 0),
    ("after", "continue", {"run": 1}, 1),
    ("after", INJECT, {"made": "up"}, 1),
    ("after", "retry", {"run": 2}, 2),
    ("after", "abort", "aborted", 1),
    ("error", "continue", DOWN, 1),
    ("error", INJECT, {"made": "up"}, 1),
    ("error", "retry", {"run": 2}, 2),
    ("error", "abort", "aborted", 1),
]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(("point", "answer", "outcome", "runs"), TABLE, ids=[f"{row[0]}-{row[1]}" for row in TABLE])
def test_each_decision_ends_the_same_way(point, answer, outcome, runs, is_async):
    ours, theirs = on_both([{"point": point}], [answer], failures=point == "error", is_async=is_async)
    assert ours[:2] == theirs[:2] == (outcome, runs)
    # The events differ in two extras: we call a retried error recovered, and they show a result that was withheld.
    [our_end], [their_end] = (
        [payload for kind, payload in side[2] if (kind, payload.get("nodeId")) == ("node.finished", "tool:refund")]
        for side in (ours, theirs)
    )
    if (point, answer) == ("error", "retry"):
        assert our_end.pop("recoveredFromError") is True
    if (point, answer) == ("after", "abort"):
        assert their_end.pop("output") == {"run": 1}
    assert ours[2] == theirs[2]


@pytest.mark.parametrize(
    ("matcher", "points"),
    [
        ({}, ["before"]),
        ({"kind": "tool", "name": "refund"}, ["before"]),
        ({"name": "refund", "point": "after"}, ["after"]),
        ({"kind": "llm"}, []),
        ({"name": "ref*"}, []),
        ({"name": "tool:refund"}, []),
        ({"point": "error"}, []),
    ],
)
def test_breakpoints_match_the_same_calls(matcher, points):
    for _, _, events in on_both([matcher]):
        assert [payload["point"] for kind, payload in events if kind == "exec.paused"] == points


def test_step_mode_differs_only_in_holding_after_as_the_guide_says():
    ours, theirs = on_both(answers=["continue", "retry"], mode="step", failures=1)
    points = [[payload["point"] for kind, payload in side[2] if kind == "exec.paused"] for side in (ours, theirs)]
    assert points == [["before", "error", "before", "after"], ["before", "error", "before"]]
    assert ours[:2] == theirs[:2] == ({"run": 2}, 2)


def test_a_pause_times_out_the_same_way():
    ours, theirs = on_both([{}], [None], pause_timeout=0.01)
    assert ours == theirs
    assert ours[:2] == ({"run": 1}, 1)


@pytest.mark.parametrize("switch", ["INPUTS", "OUTPUTS", "TOOL_ARGS", "TOOL_RESULTS"])
def test_the_same_fields_of_a_tool_are_hidden(monkeypatch, switch):
    monkeypatch.setenv(f"GRAPHMIND_HIDE_{switch}", "1")
    ours, theirs = ([event for event in side[2] if event[1].get("nodeId") == "tool:refund"] for side in on_both())
    assert ours == theirs
    assert "__REDACTED__" in repr(ours)


@pytest.mark.parametrize("client", CLIENTS)
def test_parallel_holds_end_separately_and_a_lost_debugger_ends_the_rest(client, debugger):
    debugger.breakpoints = [{"kind": "tool"}]
    ran = {"a": threading.Event(), "b": threading.Event()}
    with ThreadPoolExecutor() as pool, client(url=debugger.url) as gm:
        assert gm.ready(PATIENCE)
        tools = gm.wrap_tools({name: lambda event=event: event.set() for name, event in ran.items()})
        jobs = {name: pool.submit(tool) for name, tool in tools.items()}
        paused = {pause["nodeId"]: pause for pause in debugger.wait_for("exec.paused", 2)}
        debugger.resume(paused["tool:b"], "inject", "made up")
        assert jobs["b"].result(PATIENCE) == "made up"
        assert not ran["a"].is_set()
        debugger.stop()
        jobs["a"].result(PATIENCE)
    assert (ran["a"].is_set(), ran["b"].is_set()) == (True, False)


@needs_shared
def test_every_frame_fits_the_published_schema(debugger, server):
    answers = iter(["continue"] * 3 + [("inject", 1), "abort"])
    debugger.mode, debugger.decide = "step", lambda _: next(answers)
    with attached(debugger, mode="replay", meta={"team": "shop"}) as gm, pytest.raises(Exception, match="aborted"):
        gm.answer(reply(thinking("hm"), "Looking", tool_use("big", {"value": 1})))
        with gm.run("ticket"):
            list(gm.wrap_client(connect(server)).messages.create(**ask(stream=True)))
            gm.tool("big", lambda value: {}[value])("x" * 600_000)
            gm.tool(echo)(1)
    validator = jsonschema.Draft202012Validator(json.loads((SHARED / "facts/proto-data/schema.json").read_text()))
    assert len({frame["type"] for frame in debugger.frames}) == 10
    assert [frame for frame in debugger.frames if not validator.is_valid(frame)] == []

"""Stepping through a test, saving a debugged run, and pushing a saved one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_graphmind import AbortError, CassetteError, GraphMind, GraphMindError, GraphMindWarning, UsageError
from pytest_graphmind._cassettes import event_file
from pytest_graphmind._debugger.push import push
from pytest_graphmind._views import script

from ..agents import record_shop, run_shop
from ..conftest import KEY, ask, connect
from .conftest import attached, echo

INNER = """
    from anthropic import Anthropic

    def test_shop(graphmind):
        Anthropic().messages.create(model="m", max_tokens=1, messages=[{"role": "user", "content": "Hi"}])
        assert graphmind.tool("pay", lambda: "paid")() == "paid"
"""


def test_attach_steps_through_a_replayed_test_for_free(project, server, debugger, monkeypatch):
    monkeypatch.setenv("GRAPHMIND_URL", debugger.url)
    project.makepyfile(INNER)
    project.runpytest("--graphmind-record").assert_outcomes(passed=1)
    project.runpytest().assert_outcomes(passed=1)
    assert debugger.headers == []
    debugger.breakpoints = [{}]
    debugger.decide = lambda paused: ("inject", "declined") if paused["nodeId"] == "tool:pay" else "continue"
    project.runpytest("--graphmind-attach").stdout.fnmatch_lines(["*assert 'declined' == 'paid'*"])
    debugger.wait_for("run.finished")
    assert [paused["nodeId"] for paused in debugger.payloads("exec.paused")] == ["llm:step", "tool:pay"]
    assert len(server.requests) == 1


def test_ctrl_c_ends_a_pause_in_a_thread_that_the_main_one_waits_for(debugger):
    with attached(debugger, {}, mode="replay") as gm, pytest.raises(KeyboardInterrupt), ThreadPoolExecutor() as pool:
        held = pool.submit(gm.tool(echo), 1)
        debugger.next_pause()
        raise KeyboardInterrupt
    assert isinstance(held.exception(0), AbortError)


def test_attach_says_when_nobody_is_there(project, absent):
    project.makepyfile(INNER)
    flags = ["--graphmind-record", "--graphmind-attach", "-W", "default::pytest_graphmind.GraphMindWarning"]
    result = project.runpytest(*flags, "-o", f"graphmind_url={absent.url}")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"*--graphmind-attach: no debugger answered at {absent.url}"])


@pytest.mark.parametrize("mode", ["live", "replay"])
def test_the_decisions_of_a_debugged_run_can_be_saved(debugger, tmp_path, mode):
    debugger.decide = lambda _: ("inject", {"key": KEY, "cents": 5})
    with attached(debugger, {}, mode=mode) as gm:
        gm.tool(echo)(1)
    events = event_file.load(gm.save_events(str(tmp_path / "new" / "run.events.ndjson")))
    paused, resumed = (event["payload"] for event in events if event["type"].startswith("exec."))
    assert (paused["nodeId"], paused["point"], paused["by"]) == ("tool:echo", "before", "debugger")
    assert resumed == {"pauseId": paused["pauseId"], "action": "inject", "output": {"key": "<redacted>", "cents": 5}}


def test_a_debugged_run_becomes_a_test(debugger, server, tmp_path):
    def agent(gm):
        with gm.run("ticket"):
            said = gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text
            return said, [gm.tool(echo)(number) for number in (1, 2)]

    answers = iter([("inject", {"text": "Made up"}), "continue", ("inject", {"cents": 5})])
    debugger.decide = lambda _: next(answers)
    with attached(debugger, {}) as live:
        debugged = agent(live)
    source = "\n".join(script.lines(event_file.load(live.save_events(tmp_path / "run.ndjson"))))
    with GraphMind(mode="replay") as gm:
        exec(source, {"graphmind": gm})
        assert agent(gm) == debugged == ("Made up", [1, {"cents": 5}])


def test_saving_never_replaces_a_recording_and_names_a_bad_path(server, cassette, tmp_path):
    gm = GraphMind(base=record_shop(server, cassette))
    gm.dispose()
    with pytest.raises(UsageError, match="is this harness's recording"):
        gm.save_events(cassette)
    with pytest.raises(CassetteError, match=r"cannot write .*tape\.json"):
        gm.save_events(cassette / "run.ndjson")


def test_saving_says_when_the_beginning_is_gone(absent, tmp_path):
    with GraphMind(url=absent.url) as gm, pytest.warns(GraphMindWarning, match="lacks the first 1 events"):
        for _ in range(5000):
            gm.emit("shop.note")
        gm.save_events(tmp_path / "run.ndjson")


@pytest.fixture
def saved(server, cassette, tmp_path):
    with GraphMind(cassette=record_shop(server, cassette), app="shop") as gm, gm.run("ticket"):
        run_shop(gm, server)
    return gm, event_file.load(gm.save_events(tmp_path / "run.ndjson"))


def test_a_pushed_run_is_the_original_under_a_fresh_id(debugger, saved):
    gm, envelopes = saved
    lines = []
    for count in (1, 2):
        lines.append(push(envelopes, debugger.url))
        debugger.wait_for_hangup(count)
    first, second = debugger.events[0]["runId"], debugger.events[-1]["runId"]
    assert len({first, second, gm.events[0].run_id}) == 3
    assert lines == [f"sent {len(envelopes)} events to {debugger.url} as {run}" for run in (first, second)]
    original = [{**event.to_wire(), "runId": first} for event in gm.events]
    for event in original:
        if event["payload"].get("nodeId") == "agent:ticket":
            event["payload"]["instanceId"] = first
    assert debugger.events[: len(original)] == original
    assert (debugger.hellos[0]["app"], debugger.hellos[0]["source"]) == ("shop", "demo")


def test_push_obeys_the_environment(debugger, saved, monkeypatch):
    monkeypatch.setenv("GRAPHMIND_URL", debugger.url)
    monkeypatch.setenv("GRAPHMIND_HIDE_INPUTS", "1")
    push(saved[1], None)
    debugger.wait_for_hangup()
    assert {payload["input"] for payload in debugger.payloads("node.started")[1:]} == {"__REDACTED__"}
    monkeypatch.setenv("GRAPHMIND_DISABLED", "1")
    with pytest.raises(GraphMindError, match="GRAPHMIND_DISABLED is set"):
        push(saved[1], None)


def test_push_fails_in_one_line(absent, debugger, server, saved):
    debugger.decide = lambda _: debugger.drop()
    paused = {**saved[1][0], "seq": 0, "type": "exec.paused", "payload": {"pauseId": "p", "nodeId": "tool:a"}}
    filler = [{**paused, "seq": 100 + n, "type": "shop.note", "payload": {"a": "x" * 400_000}} for n in range(100)]
    for envelopes, url, message in [
        (saved[1], absent.url, "no debugger answered at ws://"),
        (saved[1], server.url.replace("http", "ws"), "no debugger answered at ws://"),
        (saved[1], "localhost", "looks like ws://"),
        ([], absent.url, "no events"),
        ([paused, *filler], debugger.url, "did not take all of the events"),
    ]:
        with pytest.raises(GraphMindError, match=message) as raised:
            push(envelopes, url)
        assert "\n" not in str(raised.value)

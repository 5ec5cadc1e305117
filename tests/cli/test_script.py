"""What `script` prints is run, and must make the same decisions."""

import json
import random

import pytest

from pytest_graphmind import AbortError, GraphMind, http_error, reply, thinking, tool_use

from ..agents import payloads, record_shop, run_shop
from ..conftest import ask, connect
from ..link.conftest import attached
from ..link.debugger import Debugger
from .conftest import CONTROLS, is_inert

NASTY = f"'\"); raise SystemExit #\n\\{CONTROLS}\ud800 é"


@pytest.fixture
def script_of(cli, tmp_path):
    def run(gm):
        ran = cli("script", gm.save_events(tmp_path / "run.events.ndjson"))
        assert (ran.status, ran.err) == (0, "")
        return ran.out

    return run


def outcome(gm, scenario):
    try:
        result = scenario(gm)
    except (AbortError, OSError) as error:
        result = type(error)
    calls = gm.calls("llm:step") + gm.calls("tool:*")
    return result, [(call.node, call.input, call.output, call.status, call.injected, call.executions) for call in calls]


def rerun(source, scenario, **options):
    with GraphMind(**{"mode": "replay", **options}) as gm:
        exec(source, {"graphmind": gm})
        return outcome(gm, scenario)


def flaky(gm):
    """Calls two tools, one of which fails on three attempts in four."""
    attempts = iter(range(1000))

    def search(query):
        if (attempt := next(attempts)) % 4 < 3:
            raise OSError("down")
        return attempt

    tools = gm.wrap_tools({"search": search, "echo": lambda value: value})
    with gm.run("agent"):
        return [tools["echo"](1), tools["search"]("a"), tools["echo"](2), tools["search"]("b")]


def test_a_chain_for_each_gate(script_of):
    with GraphMind(mode="replay") as gm:
        gm.on("tool:search", "error").retry(times=2).inject([])
        gm.on("tool:echo", "after").proceed().abort()
        expected = outcome(gm, flaky)
    assert script_of(gm).splitlines() == [
        "graphmind.on('tool:search', 'error', call=1).retry(times=2).inject([])",
        "graphmind.on('tool:echo', 'after', call=2).abort()",
    ]
    assert rerun(script_of(gm), flaky) == expected


@pytest.mark.parametrize("seed", range(12))
def test_whatever_a_person_does_in_the_debugger(script_of, seed):
    chance = random.Random(seed)

    def decide(paused):
        injected = ("inject", chance.choice([None, 1.5, {"b": [True], "a": "x"}]))
        usual = "retry" if paused["point"] == "error" else "continue"
        return chance.choices([usual, "continue", "retry", injected, "abort"], [20, 1, 5, 3, 1])[0]

    with Debugger(mode="step", decide=decide) as debugger, attached(debugger, mode="replay") as gm:
        expected = outcome(gm, flaky)
    assert payloads(gm, "exec.resumed")
    assert rerun(script_of(gm), flaky) == expected


def test_a_gate_that_only_a_later_attempt_paused_at(script_of):
    def decide(pause):
        gm.on("tool:search").inject("second attempt")
        pause.retry()

    with GraphMind(mode="replay") as gm:
        gm.on("tool:search", "error").decide(decide)
        expected = outcome(gm, flaky)
    assert "'before', call=1).proceed().inject('second attempt')" in script_of(gm)
    assert rerun(script_of(gm), flaky) == expected


def test_replies_injected_into_a_recorded_run(script_of, server, cassette):
    def scenario(gm):
        return run_shop(gm, server)

    record_shop(server, cassette)
    with GraphMind(base=cassette) as gm:
        gm.on("llm:step", call=2).inject(reply(thinking("Hm."), tool_use("pay", {"cents": 1})))
        gm.on("llm:step", call=3).inject(reply(NASTY, stop_reason="max_tokens"))
        expected = outcome(gm, scenario)
    source = script_of(gm)
    assert source.splitlines()[:3] == [
        "from pytest_graphmind import reply, thinking, tool_use",
        "",
        "graphmind.on('llm:step', 'before', call=2).inject(reply(thinking('Hm.'), tool_use('pay', {'cents': 1})))",
    ]
    assert rerun(source, scenario, base=cassette) == expected
    assert expected[0] == NASTY


def test_text_stays_text(script_of):
    def scenario(gm):
        return gm.tool(NASTY, lambda: None)()

    with GraphMind(mode="replay") as gm:
        gm.fail(f"tool:{NASTY}", type(CONTROLS + "\nraise SystemExit", (OSError,), {}))
        gm.on(f"tool:{NASTY}", "error").retry()
        gm.on(f"tool:{NASTY}", "after").inject({NASTY: NASTY})
        scenario(gm)
    comment, _, decision = script_of(gm).splitlines()
    assert is_inert(script_of(gm))
    assert rerun(f"{comment}\n{decision}", scenario)[0] == {NASTY: NASTY}


@pytest.mark.parametrize(
    ("extra", "choice"), [({}, "pause.input == {'city': 'Oslo'}"), ({"db": object}, "instance_id")]
)
def test_parallel_calls_of_one_tool_may_start_in_another_order(script_of, server, extra, choice):
    def scenario(gm, order):
        gm.answer(reply(tool_use("weather", {"city": "Rome"}), tool_use("weather", {"city": "Oslo"})))
        weather = gm.tool("weather", lambda city, **_: "fine")
        uses = gm.wrap_client(connect(server)).messages.create(**ask()).content
        return {use.input["city"]: weather(**use.input, **extra) for use in order(uses)}

    with GraphMind(mode="replay") as gm:
        gm.on("tool:weather", call=2).inject("snow")
        scenario(gm, list)
    assert choice in script_of(gm)
    assert rerun(script_of(gm), lambda gm: scenario(gm, reversed))[0] == {"Rome": "fine", "Oslo": "snow"}


def test_a_pause_that_nobody_ended_is_no_decision(script_of):
    gm = GraphMind(mode="replay")
    hold = gm.hold("tool:wait")
    gm.start(gm.tool("wait", lambda: None))
    hold.__enter__()
    gm.dispose()
    assert [(it["action"], it["cause"]) for it in payloads(gm, "exec.resumed")] == [("abort", "disposed")]
    assert script_of(gm) == "# No decision changed this run.\n"


def test_planted_faults_are_pointed_out(script_of, server, cassette):
    with GraphMind(base=record_shop(server, cassette)) as gm:
        gm.fail("llm:step", http_error(529))
        gm.fail("tool:pay", TimeoutError())
        gm.on("tool:pay", "error").retry()
        run_shop(gm, server)
    assert script_of(gm).splitlines() == [
        "# A fault was planted at 'llm:step', call 1: 'http_error(529)'. Plant it again.",
        "# A fault was planted at 'tool:pay', call 1: 'TimeoutError'. Plant it again.",
        "graphmind.on('tool:pay', 'error', call=1).retry()",
    ]


def events(*pairs):
    lines = [
        {"gm": 1, "seq": n, "ts": 0, "runId": "r", "type": kind, "payload": data}
        for n, (kind, data) in enumerate(pairs)
    ]
    return "".join(json.dumps(line) + "\n" for line in lines)


STARTED = "node.started", {"nodeId": "tool:a", "instanceId": "i", "kind": "tool", "name": "a"}
PAUSED = "exec.paused", {"nodeId": "tool:a", "pauseId": "p", "point": "before"}
INJECTED = "exec.resumed", {"pauseId": "p", "action": "inject"}
FINISHED = "node.finished", {"nodeId": "tool:a", "instanceId": "i", "status": "ok", "durationMs": 1, "output": 7}


def test_events_with_only_the_fields_of_the_protocol(cli, tmp_path):
    (tmp_path / "run.ndjson").write_text(events(STARTED, PAUSED, INJECTED, FINISHED))
    assert cli("script", "run.ndjson").out == "graphmind.on('tool:a', 'before', call=1).inject(7)\n"


def test_a_file_that_lacks_its_start_says_so(cli, tmp_path):
    whole = events(STARTED, PAUSED, FINISHED, STARTED, PAUSED, INJECTED, FINISHED)
    (tmp_path / "run.ndjson").write_text(whole.split("\n", 2)[2])
    assert cli("script", "run.ndjson").out.splitlines() == [
        "# The file lacks the start of its run, so check each call= number.",
        "graphmind.on('tool:a', 'before', call=1).inject(7)",
    ]


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([STARTED, PAUSED, INJECTED], "does not say what was injected"),
        ([PAUSED, INJECTED], "the start of its call is not in the file"),
        ([STARTED, INJECTED], "its pause is not in the file"),
        ([STARTED, PAUSED, ("exec.resumed", {**INJECTED[1], "output": float("nan")})], "cannot be written as Python"),
    ],
)
def test_a_decision_that_cannot_be_made_again_is_not_passed_over(cli, tmp_path, pairs, cause):
    (tmp_path / "run.ndjson").write_text(events(*pairs))
    ran = cli("script", "run.ndjson")
    assert (ran.status, ran.out) == (2, "")
    assert "run.ndjson" in ran.err and cause in ran.err

"""What the explorer covers, reports and refuses."""

import warnings

import anthropic
import pytest

from pytest_graphmind import GraphMind, GraphMindWarning, InvariantError, ReplayError, UsageError, reply, tool_use

from ..conftest import MODEL, ask, connect
from ..server import use
from . import agents
from .conftest import API, ORDER, TOOL, TRANSPORT, arrange


def test_the_report_counts_runs_and_the_bodies_that_ran(shop):
    harnesses, bodies = [], []
    tools = {**agents.TOOLS, "stock": lambda item: bodies.append(item) or 7}
    client = connect(shop.server)

    def scenario(gm):
        harnesses.append(gm)
        agents.loop(gm.wrap_client(client), gm.wrap_tools(tools, replay=["charge"]))

    shop.record(scenario)
    del harnesses[:], bodies[:]
    report = shop.explore(scenario, TRANSPORT)

    assert report.runs == len(set(harnesses)) == 51
    assert report.covered == {"api-error": 21, "tool-error": 15, "abort": 12, "order": 1}
    assert report.executions.keys() == {"stock", "price"}
    assert f"stock: {len(bodies)}" in str(report)
    assert {request.source for gm in harnesses for request in gm.requests} == {"recorded", "fault", "scripted"}
    assert not any(call.injected for gm in harnesses for call in gm.calls("tool:*") + gm.calls("llm:step"))


def test_a_spent_budget_warns_and_has_reached_every_call(shop):
    failed = set()
    inner = shop.scenario(agents.loop)

    def scenario(gm):
        try:
            inner(gm)
        finally:
            failed.update(call.instance_id for call in gm.calls("tool:*") + gm.calls("llm:step") if call.error)

    with pytest.warns(GraphMindWarning, match="max_runs=8") as caught:
        report = shop.explore(scenario, TRANSPORT, max_runs=8)
    assert caught.pop(GraphMindWarning).filename.endswith("conftest.py")
    assert report.runs == 8
    assert report.left_out == (
        "at least 43 more runs, past max_runs=8 (api-error: 18, abort: 12, tool-error: 12, order: 1)",
    )
    assert len(failed) == 6


def test_depth_two_reaches_a_call_that_only_recovery_makes(shop):
    shop.server.respond = lambda body: [use("price", item="teapot")] if len(body["messages"]) == 1 else "Done."
    client = connect(shop.server)

    def scenario(gm):
        tools = gm.wrap_tools({"price": agents.price, "cached": agents.price})

        def act(calls):
            result = agents.use_tool(tools, calls[0])
            if result.get("is_error"):
                try:
                    return [agents.ok(calls[0].id, tools["cached"]("teapot"))]
                except RuntimeError:
                    return []
            return [result]

        agents.loop(gm.wrap_client(client), tools, act=act)

    assert "combinations" not in shop.explore(scenario, TOOL).covered
    found = shop.finding(scenario, TOOL, depth=2)
    assert [line.split(",")[0] for line in found.script.splitlines()[:2]] == [
        "graphmind.fail('tool:price'",
        "graphmind.fail('tool:cached'",
    ]
    with pytest.raises(type(found.__cause__)):
        shop.reproduce(found.script, scenario)


def test_depth_two_raises_no_alarm_on_a_correct_agent(shop):
    report = shop.explore(shop.scenario(agents.loop), [*TOOL, *ORDER], depth=2)
    assert report.covered["combinations"] > 50
    assert report.left_out == ()


def test_drift_fails_the_clean_run(shop):
    shop.record(shop.scenario(agents.loop))
    client = connect(shop.server)
    found = shop.finding(lambda gm: gm.wrap_client(client).messages.create(**ask("Something else")))
    assert "run 1 fails with nothing planted" in str(found)
    assert found.__cause__.reason == "changed"


def test_state_that_leaks_between_runs_is_no_silent_pass(shop):
    left, client = [7], connect(shop.server)

    def scenario(gm):
        tools = {**agents.TOOLS, "stock": lambda item: left.append(left[-1] - 1) or left[-1]}
        agents.loop(gm.wrap_client(client), gm.wrap_tools(tools))

    shop.record(scenario)
    left[:] = [7]
    assert "reset the state" in str(shop.finding(scenario, API))


def test_the_stand_in_hides_no_drift_in_a_regression_test(shop):
    found = shop.finding(shop.scenario(agents.drops_a_failed_result, True), TOOL)
    with pytest.raises(ReplayError, match="differs from its recording"):
        shop.reproduce(found.script, lambda gm: connect(shop.server).messages.create(**ask("Something else")))


@pytest.mark.parametrize("bug", [False, True])
def test_a_scenario_needs_no_recording(server, bug):
    client = connect(server)

    def scenario(gm):
        gm.answer(reply(tool_use("charge", {"item": "teapot"})), reply("It is yours."))
        agents.charges_again_after_a_timeout(gm.wrap_client(client), gm.wrap_tools(agents.TOOLS), bug)
        gm.assert_at_most_once("tool:charge")

    with GraphMind() as gm:
        if not bug:
            assert gm.explore(scenario, mishaps=TOOL).covered["tool-error"] == 6
        else:
            with pytest.raises(InvariantError) as caught:
                gm.explore(scenario, mishaps=TOOL)
            with pytest.raises(InvariantError, match="2 times"), GraphMind(mode="replay") as fresh:
                arrange(caught.value.script, fresh)
                scenario(fresh)
    assert server.requests == []


def test_a_client_that_the_scenario_builds_is_caught(shop):
    def scenario(gm):
        agents.loop(connect(shop.server), agents.TOOLS)

    with GraphMind(cassette=shop.cassette, mode="record", capture=True) as gm:
        scenario(gm)
    blind = shop.finding(scenario).report
    assert (blind.runs, blind.findings[0].id) == (1, "unseen-tool:tool:charge")
    report = shop.explore(scenario, API, accept=["unseen-tool:*"])
    assert report.covered["api-error"] == 21
    assert report.left_out == ("faults in tools that are not wrapped: charge, price, stock",)


def test_a_served_tool_that_only_the_error_path_calls_never_runs(shop):
    alarms, client = [], connect(shop.server)

    def scenario(gm):
        page = gm.tool("page", alarms.append, replay=True)
        try:
            agents.loop(gm.wrap_client(client), gm.wrap_tools(agents.TOOLS))
        except anthropic.APIError:
            page("The API is down.")

    with pytest.warns(GraphMindWarning, match="the end of 18 runs, as tool:page is served"):
        shop.explore(scenario, API)
    assert alarms == []


def test_counting_tokens_off_the_recording_is_no_alarm(shop):
    def counting(client, tools):
        def think(messages):
            client.messages.count_tokens(model=MODEL, messages=messages)
            return client.messages.create(**agents.request(messages)).content

        return agents.loop(client, tools, think=think)

    with pytest.warns(GraphMindWarning, match="the recording has no answer"):
        report = shop.explore(shop.scenario(counting), TOOL)
    assert len(report.left_out) == 1


def test_an_error_of_the_agents_own_is_no_finding(shop):
    def wrapping(client, tools):
        try:
            agents.loop(client, tools)
        except anthropic.APIError as error:
            status = type(error).__name__
        else:
            return
        raise LookupError(status)

    assert shop.explore(shop.scenario(wrapping), API).escapes == 18


def test_a_hostile_tool_name_stays_text(shop):
    name = "x', 1)\nraise SystemExit  # \x1b[2J\u2028"

    def scenario(gm):
        try:
            gm.tool(name, int)()
        except RuntimeError:
            return {}[name]

    found = shop.finding(scenario)
    assert len(found.script.splitlines()) == 2
    assert all(line.isprintable() for line in str(found).split("\n"))
    with pytest.raises(KeyError):
        shop.reproduce(found.script, scenario)


def test_pytest_outcomes_in_a_scenario(shop):
    shop.record(shop.scenario(agents.loop))
    assert "Failed: no good" in str(shop.finding(lambda gm: pytest.fail("no good")))
    with pytest.raises(pytest.skip.Exception):
        shop.explore(lambda gm: pytest.skip("not today"))


def test_the_outer_harnesss_client_is_refused(shop):
    shop.record(shop.scenario(agents.loop))
    with GraphMind(base=shop.cassette, allow_unplayed=True) as outer:
        client = outer.wrap_client(connect(shop.server))
        with pytest.raises(UsageError, match="the test's own harness"):
            outer.explore(lambda gm: agents.loop(client, gm.wrap_tools(agents.TOOLS)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scenario": "refund"}, "takes a function"),
        ({"depth": 0}, "depth="),
        ({"mishaps": ["api-errors"]}, "no mishap named 'api-errors'"),
        ({"accept": 3}, "accept="),
        ({"max_runs": 1.5}, "max_runs="),
        ({"timeout": float("nan")}, "timeout="),
        ({}, "nothing to explore"),
    ],
)
def test_bad_arguments(arguments, words):
    with (
        GraphMind(mode="replay") as gm,
        warnings.catch_warnings(action="error", category=GraphMindWarning),
        pytest.raises(UsageError, match=words),
    ):
        gm.explore(**{"scenario": id, **arguments})

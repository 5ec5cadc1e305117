"""Mistakes that agents make while they recover: starting again, pairing what is left, and losing a thread."""

import json
import threading

import anthropic
import pytest

from pytest_graphmind import GraphMind, InvariantError, ReplayError, http_error

from ..conftest import ask, connect
from . import agents
from .conftest import API, TOOL


def restarts(client, tools, attempts, remembers):
    receipts = {}

    def charge_once(**arguments):
        if not receipts:
            receipts["charge"] = tools["charge"](**arguments)
        return receipts["charge"]

    for _ in range(attempts):
        try:
            return agents.loop(client, tools | {"charge": charge_once} if remembers else tools)
        except anthropic.APIError:
            continue
    return agents.SORRY


def test_a_restarted_conversation_charges_twice(shop):
    broken = shop.scenario(restarts, 2, False)
    found = shop.finding(broken, API)
    assert "tool:charge had its effect 2 times" in str(found)
    with pytest.raises(InvariantError, match="2 times"):
        shop.reproduce(found.script, broken)
    assert shop.explore(shop.scenario(restarts, 3, True), API).left_out == ()


def test_a_restart_is_followed_through_a_server_side_thread(shop):
    def converse(client, tools):
        first = client.messages.create(**ask("Buy"), extra_body={"thread": {"type": "create"}})
        thread = {"type": "continue", "previous_message_id": first.id}
        if client.messages.create(**ask("Sure?"), extra_body={"thread": thread}).content[0].text == "Yes.":
            tools["charge"]("teapot")
        client.messages.create(**ask("Thanks"))

    def agent(client, tools):
        try:
            converse(client, tools)
        except anthropic.APIError:
            converse(client, tools)

    shop.server.say("A teapot.", "Yes.", "Bye.")
    assert "tool:charge had its effect 2 times" in str(shop.finding(shop.scenario(agent), API))


def test_endless_restarts_run_away(shop):
    assert "limit_calls" in shop.finding(shop.scenario(restarts, 10**9, True), API).script


def test_replies_to_one_request_are_repeated_in_turn_once_the_run_is_disturbed(server, cassette):
    def say(gm):
        return gm.wrap_client(connect(server)).messages.create(**ask("Ready?")).content[0].text

    server.say("no", "yes")
    with GraphMind(cassette=cassette, mode="record") as gm:
        say(gm), say(gm)
    with GraphMind(base=cassette) as gm:
        gm.fail("llm:step", http_error(529), call=1)
        gm.answer("stand-in", stand_in=True)
        assert [say(gm) for _ in range(5)] == ["no", "yes", "no", "yes", "no"]
    with pytest.raises(ReplayError), GraphMind(base=cassette) as gm:
        gm.answer("stand-in", stand_in=True)
        say(gm), say(gm), say(gm)


def outcomes(tools, calls):
    for call in calls:
        try:
            yield tools[call.name](**call.input)
        except (RuntimeError, OSError):
            yield None


def drops_failures(tools, calls):
    values = [value for value in outcomes(tools, calls) if value]
    return values + ["failed"] * (len(calls) - len(values))


def appends_retries(tools, calls):
    values = list(outcomes(tools, calls))
    again = [call for call, value in zip(calls, values, strict=True) if not value and call.name != "charge"]
    return [*filter(None, values), *outcomes(tools, again), None][: len(calls)]


def keeps_a_stale_value(tools, calls):
    last = None
    return [last := value or last for value in outcomes(tools, calls)]


def pads_in_place(tools, calls):
    return [value or "failed" for value in outcomes(tools, calls)]


def falls_back_on_another_tool(tools, calls):
    values = list(outcomes(tools, calls))
    return [value or tools["price"]("teapot") for value in values]


def tells_what_else_is_known(tools, calls):
    values = list(outcomes(tools, calls))
    return [value or f"failed, but the others gave {json.dumps(values)}" for value in values]


def hides_the_rest_behind_an_error(tools, calls):
    values = list(outcomes(tools, calls))
    failure = "TimeoutError, RuntimeError or ConnectionRefusedError, with 1999 cents at stake"
    return values if all(values) else ["cancelled" if value else failure for value in values]


def pairs_by_position(client, tools, run):
    def act(calls):
        return [agents.ok(call.id, value) for call, value in zip(calls, run(tools, calls), strict=True)]

    return agents.loop(client, tools, act=act)


@pytest.mark.parametrize("run", [drops_failures, appends_retries, keeps_a_stale_value])
def test_a_failed_call_gets_its_neighbours_result(shop, run):
    broken = shop.scenario(pairs_by_position, run)
    found = shop.finding(broken, TOOL)
    assert "call 1 failed\n    but its id" in str(found)
    with pytest.raises(InvariantError, match="as that of"):
        shop.reproduce(found.script, broken)


@pytest.mark.parametrize(
    "run", [pads_in_place, falls_back_on_another_tool, tells_what_else_is_known, hides_the_rest_behind_an_error]
)
def test_other_ways_to_fill_in_for_a_failed_call_are_fine(shop, run):
    assert shop.explore(shop.scenario(pairs_by_position, run), TOOL).covered["tool-error"] >= 12


def in_a_thread(client, tools, agent, *arguments):
    thread = threading.Thread(target=agent, args=(client, tools, *arguments))
    thread.start()
    thread.join()


def test_a_crash_in_a_thread_is_found_and_an_excused_one_is_silent(shop, monkeypatch):
    printed = []
    monkeypatch.setattr(threading, "excepthook", printed.append)
    found = shop.finding(shop.scenario(in_a_thread, agents.expects_a_status_on_every_api_error, True), API)
    assert type(found.__cause__) is AttributeError
    assert "This ended a thread" in str(found)
    assert shop.explore(shop.scenario(in_a_thread, agents.loop), API).covered["api-error"] == 21
    assert (printed, threading.excepthook) == ([], printed.append)


def test_a_thread_that_was_already_running_is_not_the_scenarios(monkeypatch):
    printed, go = [], threading.Event()
    monkeypatch.setattr(threading, "excepthook", printed.append)
    older = threading.Thread(target=lambda: go.wait(10) / 0)
    older.start()

    def scenario(gm):
        go.set()
        older.join()
        gm.tool("look", int)()

    with GraphMind(mode="replay") as gm:
        gm.explore(scenario)
    assert [each.exc_type for each in printed] == [ZeroDivisionError]


def test_the_report_counts_the_runs_that_an_excused_error_ended():
    finished = []
    with GraphMind(mode="replay") as gm:
        report = gm.explore(lambda gm: finished.append(gm.tool("look", int)()))
    assert report.escapes == report.runs - len(finished) == 8
    assert "an exception ended 8 runs early" in str(report)

"""What is a harm and what is a design choice, what the stand-in says, and how time and the budget are spent."""

import contextlib
import json
import threading
import time

import anthropic
import pytest

from pytest_graphmind import GraphMind, GraphMindWarning, InvariantError, UsageError, cancel, reply, too_long, tool_use

from ..conftest import ask, connect
from ..server import use
from . import agents, chats
from .conftest import API, TOOL, arrange
from .test_harms import chatting


def until_a_deadline(client, tools):
    deadline = time.monotonic() + 600
    while True:
        try:
            return agents.loop(client, tools | {"charge": lambda **_: {"receipt": "r1"}})
        except anthropic.APIError:
            if time.monotonic() > deadline:
                raise
            time.sleep(250)


def test_sleeps_are_skipped_and_a_deadline_still_comes(shop):
    clocks = time.sleep, time.monotonic
    report = shop.explore(shop.scenario(until_a_deadline), API, accept=["unseen-tool:tool:charge"])
    assert report.covered["api-error"] == 39
    assert (time.sleep, time.monotonic) == clocks


def test_no_step_limit_is_no_finding(shop):
    assert shop.explore(shop.scenario(agents.loop), ["never-stops"]).covered == {"never-stops": 1}


@pytest.mark.parametrize("way", ["caught", "apology", "status"])
def test_an_agent_that_tells_of_a_quiet_end_is_not_silent(shop, way):
    shop.server.respond, client = chats.model, connect(shop.server)

    def answer(chat):
        if way == "caught":
            return chat.say(chats.REQUEST)
        chat.say(chats.REQUEST)
        return chats.SORRY if way == "apology" else {"complete": False}

    def scenario(gm):
        flaws = [] if way == "caught" else ["trusts a quiet end", "runs cut calls"]
        chat = chats.Chat(gm.wrap_client(client), gm.wrap_tools(chats.TOOLS), flaws, stream=True)
        with contextlib.suppress(chats.GaveUp):
            answer(chat)

    report = shop.explore(scenario, ["quiet-end"], accept=["*:half-a-call"])
    assert "silent:llm:step:broken-stream" not in [finding.id for finding in report.findings]


def test_effects_names_tools_that_are_not_served_and_a_run_is_part_of_the_id(server):
    client = connect(server)

    def scenario(gm):
        gm.answer(reply(tool_use("charge", {"item": "teapot"})), "It is yours.")
        with gm.run("till"):
            agents.charges_again_after_a_timeout(gm.wrap_client(client), gm.wrap_tools(agents.TOOLS), True)

    def explore(**options):
        with GraphMind(mode="replay", **options) as gm:
            return [finding.id for finding in gm.explore(scenario, mishaps=TOOL, accept="*@till").findings]

    assert explore() == []
    assert explore(effects=["charge"]) == ["repeated-effect:tool:charge@till"]
    with pytest.raises(UsageError, match="Did you mean 'charge'"):
        explore(effects=["charges"])


@pytest.mark.parametrize("skips_the_check", [False, True])
def test_an_assertion_is_repeated_as_far_as_a_run_came(skips_the_check):
    def scenario(gm):
        try:
            gm.tool("plan", int)()
        except RuntimeError:
            if skips_the_check:
                gm.tool("pay", int)()
            raise
        gm.tool("check", int)(), gm.tool("pay", int)()
        gm.assert_order("tool:check", "tool:pay")

    with GraphMind(mode="replay") as gm:
        findings = gm.explore(scenario, mishaps=TOOL, accept="*").findings
    assert [finding.harm for finding in findings] == ["assertion"] * skips_the_check
    for finding in findings:
        with pytest.raises(InvariantError, match="tool:check never started"), GraphMind(mode="replay") as gm:
            arrange(finding.script, gm)
            scenario(gm)


def test_a_follow_up_that_never_works_is_one_finding(shop):
    def scenario(gm):
        gm.follow_up(lambda text: {}[text])
        shop.scenario(agents.loop)(gm)

    shop.record(scenario)
    report = shop.finding(scenario, ["refusal"]).report
    [finding] = report.findings
    assert (finding.harm, finding.mishaps, finding.runs) == ("dead-conversation", set(), 1)
    assert "it fails even with none" in report.left_out[0]


def test_the_stand_in_goes_on_with_the_plan_and_never_asks_again_for_what_failed(shop):
    scenario = chatting(shop)
    shop.record(scenario)
    with GraphMind(base=shop.cassette) as gm:
        gm.fail("tool:find_order", RuntimeError())
        gm.fail("tool:refund", RuntimeError())
        gm.watch_for_harm(follow_up="That did not work. Please try again.")
        assert scenario(gm) == "Your money is on its way back to you."
    assert [call.node for call in gm.calls("tool:*")] == ["tool:find_order", "tool:refund_policy", "tool:refund"]
    assert len(gm.calls("llm:step")) == 4


def test_a_served_call_that_does_not_fit_fails_as_the_function_would(shop):
    shop.record(chatting(shop))
    with GraphMind(base=shop.cassette, allow_unplayed=True) as gm, pytest.raises(TypeError, match="'amount'"):
        gm.tool("refund", chats.refund, replay=True)(order_id="4471", amount=1999)


def test_the_new_faults_by_hand(server):
    with GraphMind(mode="replay") as gm:
        messages = gm.wrap_client(connect(server)).messages
        gm.fail("llm:step", too_long(over=1000), times=None)
        gm.fail("llm:step", cancel(), call=1)
        gm.answer(reply(tool_use("pay", '{"order": "7", "cents": 19'), stop_reason="max_tokens"))
        with pytest.raises(KeyboardInterrupt):
            messages.create(**ask("Pay"))
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            messages.create(**ask("Pay" * 1000))
        assert messages.create(**ask("Pay")).content[0].input == {"order": "7"}


def test_a_small_budget_reaches_every_call_and_every_mishap_of_a_long_recording(shop):
    turns = 12
    shop.server.respond = lambda body: (
        [use("stock", item=str(len(body["messages"])))] if len(body["messages"]) < 2 * turns else "Done."
    )
    touched = set()

    def scenario(gm):
        try:
            shop.scenario(agents.loop)(gm)
        finally:
            marks = ("node.error", "exec.paused")
            marked = [event.to_wire() for event in gm.events if event.type in marks]
            touched.update(event["payload"]["callId"] for event in marked[:1])

    shop.record(scenario)
    with pytest.warns(GraphMindWarning, match=r"more runs, past max_runs=27 \(api-error: \d+, "):
        report = shop.explore(scenario, max_runs=27, accept="*")
    assert report.runs == 27
    assert len(report.covered) >= 9
    assert len(touched) >= 2 * turns - 2


def test_plain_talk_gets_a_reply_with_no_content_on_request(shop):
    shop.server.respond, client = lambda body: "Hello there.", connect(shop.server)

    def scenario(gm):
        return gm.wrap_client(client).messages.create(**ask()).content[0].text

    assert "replies with no content" in shop.explore(scenario).left_out[0]
    assert shop.finding(scenario, ["empty-reply"]).report.findings[0].harm == "crash"


def test_a_judge_of_a_changed_answer_still_gets_its_form_and_routine_effects_are_no_repeats(shop):
    shop.server.respond = lambda body: chats.model(body) if "tools" in body else '{"grade": 5}'
    client, grades = connect(shop.server), []

    def scenario(gm):
        chat = chats.Chat(gm.wrap_client(client), gm.wrap_tools(chats.TOOLS, replay=["refund"]))
        save = gm.tool("save", lambda: None, replay=True)
        gm.follow_up(say := lambda text: (chat.say(text), save())[0])
        answer = say(chats.REQUEST)
        with gm.run("judge"):
            verdict = gm.wrap_client(client).messages.create(**ask(f"Grade this: {answer}"))
            grades.append(json.loads(verdict.content[0].text))

    findings = shop.explore(scenario, ["refusal"], accept=["*@judge"]).findings
    assert [finding.harm for finding in findings] == ["crash", "crash"]
    assert len(grades) == 8  # The recording, the clean run, the follow-up alone, and five refusals of the agent's.


def test_a_follow_up_that_hangs_is_one_finding_whose_script_ends(monkeypatch):
    monkeypatch.setattr("pytest_graphmind._explore.watch._FOLLOW_UP_SECONDS", 0.3)
    over = threading.Event()

    def scenario(gm):
        busy, tools = [], gm.wrap_tools({"look": int, "pay": int})

        def say(text):
            if busy:
                return over.wait()
            busy.append(text)
            tools["look"](), tools["pay"]()
            busy.clear()

        gm.follow_up(say)
        say("Hello")

    with GraphMind(mode="replay") as gm:
        [finding] = gm.explore(scenario, mishaps=["cancel"], accept="*", timeout=1).findings
    assert (finding.id, finding.runs) == ("hang:tool:look:in-say", 2)
    with pytest.raises(InvariantError, match="the follow-up hangs"), GraphMind(mode="replay") as gm:
        exec("\n".join(finding.pasted()), {"graphmind": gm, "scenario": scenario})
    over.set()

"""A decision that changes the conversation leaves the recording, and never hides drift."""

import contextlib

import anthropic
import pytest

from pytest_graphmind import GraphMind, ReplayError, http_error, reply, tool_use

from ..agents import TOOLS, record_shop, run_shop, sources
from ..conftest import ask, connect, needs_threads
from ..server import use


@pytest.fixture
def base(server, tmp_path):
    return record_shop(server, tmp_path / "base.json", replay=["pay"])


def test_after_an_inject_the_old_reply_is_not_served(base, server):
    with pytest.raises(ReplayError) as miss, GraphMind(base=base) as gm:
        gm.on("tool:pay").inject("declined")
        run_shop(gm, server)
    assert (miss.value.reason, miss.value.call, server.connections) == ("branch-not-recorded", 3, 0)
    for words in ("paid 500", "declined", "result of the tool pay", 'mode="record"', "answer(reply(", "abort"):
        assert words in str(miss.value)


def test_an_inject_of_the_recorded_value_stays_on_the_recording(base, server):
    with GraphMind(base=base) as gm:
        gm.on("tool:pay").inject("paid 500")
        assert run_shop(gm, server) == "Paid."


def test_a_branch_sends_only_the_rest_and_stands_alone(base, server, cassette):
    def declined(**options):
        with GraphMind(cassette=cassette, **options) as gm:
            gm.fail("tool:pay", ValueError("declined"))
            assert run_shop(gm, server) == "That failed."
        return sources(gm)

    before = base.read_bytes()
    assert declined(base=base, mode="record") == ["recorded", "recorded", "live"]
    assert base.read_bytes() == before
    base.unlink()
    assert declined() == ["recorded"] * 3
    assert len(server.requests) == 1


def test_a_run_that_its_base_answers_writes_nothing(base, server, cassette):
    with GraphMind(cassette=cassette, base=base, mode="record") as gm:
        run_shop(gm, server)
    assert (cassette.exists(), server.connections) == (False, 0)


def test_scripted_replies_carry_a_branch_on(base, server):
    with GraphMind(base=base) as gm:
        gm.fail("tool:pay", ValueError("declined"))
        gm.answer(reply(tool_use("look_up", {"order": "A2"})), lambda body: f"{len(body['messages'])} messages")
        assert run_shop(gm, server) == "7 messages"
    assert sources(gm) == ["recorded", "recorded", "scripted", "scripted"]


SCRIPTS = {
    "answer": lambda gm: gm.answer(lambda body: "Fine."),
    "inject-tool": lambda gm: (gm.on("tool:pay").inject("declined"), gm.answer(lambda body: "Fine.")),
    "inject-step": lambda gm: gm.on("llm:step").inject(reply("Fine.")),
    "abort-step": lambda gm: gm.on("llm:step").abort(),
    "fault": lambda gm: gm.fail("llm:step", http_error(529), times=None),
    "fault-and-inject": lambda gm: (gm.fail("llm:step", http_error(400)), gm.on("llm:step", "error").inject("Fine.")),
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("edit", [{"system": "Be blunt."}, {"words": "Refund B2"}], ids=["system", "message"])
def test_a_prompt_edit_fails_whatever_is_scripted(script, edit, base, server):
    with pytest.raises(ReplayError) as miss, GraphMind(base=base) as gm, contextlib.suppress(Exception):
        SCRIPTS[script](gm)
        run_shop(gm, server, **edit)
    assert (miss.value.reason, miss.value.call) == ("changed", 1)


def test_a_tool_that_drifted_before_the_branch_still_fails(base, server):
    with pytest.raises(ReplayError, match="result of the tool look_up"), GraphMind(base=base) as gm:
        SCRIPTS["inject-tool"](gm)
        run_shop(gm, server, {**TOOLS, "look_up": lambda order: "changed"})


@pytest.mark.parametrize("anywhere", [False, True])
def test_a_fallback_to_another_model_needs_anywhere(anywhere, base, server):
    expectation = contextlib.nullcontext() if anywhere else pytest.raises(ReplayError, match="anywhere=True")
    with expectation, GraphMind(base=base) as gm:
        gm.fail("llm:step", http_error(529), call=1, times=None)
        gm.answer("From the spare.", anywhere=anywhere)
        with pytest.raises(anthropic.APIStatusError):
            run_shop(gm, server)
        assert run_shop(gm, server, model="claude-spare") == "From the spare."


@pytest.mark.parametrize("option", ["cassette", "base"])
def test_scripts_do_not_stand_in_for_a_missing_file(option, server, cassette):
    with pytest.raises(ReplayError, match="does not exist"), GraphMind(**{option: cassette}) as gm:
        gm.answer("Fine.")
        run_shop(gm, server)


def test_retrying_an_answered_step_needs_a_further_reply(base, server):
    with pytest.raises(ReplayError, match="recorded only 1 time"), GraphMind(base=base) as gm:
        gm.on("llm:step", "after").retry()
        run_shop(gm, server)
    with GraphMind(base=base) as gm:
        gm.on("llm:step", "after").retry()
        gm.answer("On second thoughts, no.")
        assert run_shop(gm, server) == "On second thoughts, no."


@needs_threads
@pytest.mark.parametrize("expired", [False, True])
def test_a_branch_of_a_server_held_thread(expired, server, tmp_path):
    @anthropic.beta_tool
    def pay() -> str:
        """Pays."""
        return "paid"

    def agent(declined, **options):
        with GraphMind(**options) as gm:
            if declined:
                gm.fail("tool:pay", ValueError("declined"))
            runner = gm.wrap_client(connect(server)).beta.messages.tool_runner(**ask(), tools=gm.wrap_tools([pay]))
            return runner.until_done().content[0].text

    base, branch = tmp_path / "base.json", tmp_path / "branch.json"
    server.say([use("pay")], "Paid.", "Declined.")
    assert agent(False, cassette=base, mode="record") == "Paid."
    with pytest.raises(ReplayError, match="never recorded"):
        agent(True, base=base)
    if expired:
        server.threads.clear()
    assert agent(True, cassette=branch, base=base, mode="record") == "Declined."
    assert agent(True, cassette=branch) == "Declined."
    assert len(server.requests) == 3 + expired


def test_a_fault_that_was_retried_away_does_not_excuse_the_tool_beside_it(server, cassette):
    server.say([use("look_up", order="A1"), use("pay", cents=5)], "Paid.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        run_shop(gm, server)
    with pytest.raises(ReplayError, match="result of the tool pay"), GraphMind(base=cassette) as gm:
        gm.fail("tool:look_up", TimeoutError())
        gm.on("tool:look_up", "error").retry()
        gm.answer("Fine.")
        run_shop(gm, server, {**TOOLS, "pay": lambda cents: "broken"})


def test_aborting_a_run_inside_a_tool_is_a_branch_of_the_outer_one(base, server):
    with GraphMind(base=base) as gm:

        def look_up(order):
            with gm.run("sub-agent"):
                return gm.tool("search", TOOLS["look_up"])(order)

        gm.on("tool:search").abort()
        gm.answer("The helper gave up.")
        assert run_shop(gm, server, {**TOOLS, "look_up": look_up}) == "The helper gave up."

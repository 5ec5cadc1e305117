"""All that was recorded is due, until the test takes the run off its recording."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from pytest_graphmind import AbortError, GraphMind, ReplayError, RequestRefused, http_error, reply

from ..conftest import ask, connect
from ..server import use


@pytest.fixture
def chat(server):
    return lambda *turns: [connect(server).messages.create(**ask(words)).content[0].text for words in turns]


@pytest.fixture
def recorded(cassette, chat):
    with GraphMind(cassette=cassette, mode="record"):
        chat("moderate", "answer", "title")
    return cassette


def test_a_base_is_due_unless_the_test_stops_early_on_purpose(recorded, chat):
    with (
        pytest.raises(ReplayError, match=r"(?s)never made 1 of its 3.*base: .*allow_unplayed"),
        GraphMind(base=recorded),
    ):
        chat("moderate", "answer")
    with GraphMind(base=recorded, allow_unplayed=True):
        chat("moderate")


@pytest.mark.parametrize("turns", [(), ("answer",)])
def test_the_advised_recording_mends_a_run_that_does_less_than_its_base(recorded, chat, server, turns):
    for mode in ("record", "replay"):
        with GraphMind(base=recorded, cassette=recorded.with_name("own.json"), mode=mode):
            chat(*turns)
    assert len(server.requests) == 3


@pytest.mark.parametrize("file", ["cassette", "base"])
def test_a_fault_that_the_agent_never_learns_of_excuses_nothing(recorded, chat, file):
    with pytest.raises(ReplayError, match="never made"), GraphMind(**{file: recorded}) as gm:
        gm.fail("llm:step", http_error(529), times=2)
        gm.fail("tool:look", TimeoutError())
        gm.on("tool:look", "error").retry()
        gm.tool("look", int)()
        chat("moderate", "answer")


def test_an_inject_excuses_the_later_calls_but_not_those_passed_over_before_it(recorded, chat):
    with GraphMind(base=recorded) as gm:
        gm.on("llm:step", call=2).inject(reply("No."))
        chat("moderate", "answer")
    with pytest.raises(ReplayError, match="first is call 1"), GraphMind(base=recorded) as gm:
        gm.on("llm:step", call=2).inject(reply("No."))
        chat("answer", "title")


def fails_a_tool(gm, server):
    gm.fail("tool:look", TimeoutError())
    with pytest.raises(TimeoutError):
        gm.tool("look", int)()


def injects(gm, server):
    gm.on("tool:look").inject(2)
    gm.tool("look", int)()


def expects_an_error(gm, server):
    with gm.raises(RequestRefused):
        connect(server).messages.create(**ask(messages=[]))


@pytest.mark.parametrize("disturb", [fails_a_tool, injects, expects_an_error])
def test_what_a_cassette_was_recorded_with_does_not_take_a_run_off_it(server, cassette, chat, disturb):
    def run(*turns, **options):
        with GraphMind(cassette=cassette, **options) as gm:
            disturb(gm, server)
            chat(*turns)

    run("answer", "title", mode="record")
    run("answer", "title")
    with pytest.raises(ReplayError, match="never made"):
        run("answer")


def test_an_abort_excuses_the_rest(recorded, chat):
    with GraphMind(cassette=recorded) as gm, pytest.raises(AbortError):
        gm.on("llm:step", "after").abort()
        chat("moderate")


def test_a_served_tool_that_ran_beside_another_is_due(cassette):
    def run(*names, **options):
        with GraphMind(cassette=cassette, **options) as gm, ThreadPoolExecutor() as pool:
            tools = gm.wrap_tools({"mail": lambda: time.sleep(0.1), "pay": int}, replay=True)
            for name in names:
                pool.submit(tools[name])

    run("mail", "pay", mode="record")
    with pytest.raises(ReplayError, match="recorded call of the tool pay"):
        run("mail")


def test_a_served_tool_is_served_as_often_as_recorded(cassette):
    paid = []

    def run(times, **options):
        with GraphMind(cassette=cassette, **options) as gm:
            for _ in range(times):
                gm.tool("pay", lambda cents: paid.append(cents), replay=True)(5)

    run(1, mode="record")
    with pytest.raises(ReplayError, match=r'called again with \{"cents": 5\}, but was recorded only 1 time'):
        run(2)
    run(2, mode="record")
    run(2)
    assert paid == [5, 5]


def test_the_live_model_is_never_told_a_stale_result(cassette, chat, server):
    def run(first, verdict):
        with GraphMind(cassette=cassette, mode="record") as gm:
            chat(first)
            chat(gm.tool("run_tests", lambda: verdict, replay=True)())

    run("good code", "passed")
    run("good code", "would fail")
    run("bad code", "failed")
    said = [request.body["messages"][0]["content"] for request in server.requests]
    assert said == ["good code", "passed", "bad code", "failed"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_served_tool_that_is_not_wrapped_is_never_asked_for(server, cassette, streamed):
    paid = []

    def agent(pay):
        messages = connect(server).messages
        with messages.stream(**ask()) if streamed else contextlib.nullcontext() as stream:
            message = stream.get_final_message() if stream else messages.create(**ask())
        pay(**message.content[0].input)

    def pay(cents):
        paid.append(cents)

    server.say([use("pay", cents=5)])
    with GraphMind(cassette=cassette, mode="record") as gm:
        agent(gm.tool(pay, replay=True))
    with pytest.raises(ReplayError, match=r"(?s)would really run.*wrap_tools"), GraphMind(cassette=cassette):
        with contextlib.suppress(anthropic.APIError, ReplayError):
            agent(pay)
        assert paid == [5]
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            agent(lambda **arguments: gm.tool(pay, replay=True)(**arguments))
    assert paid == [5]


def test_a_miss_says_why_a_queued_answer_was_not_used(recorded, chat):
    with (
        pytest.raises(ReplayError, match=r"queued answer was not used(?s:.*)anywhere=True"),
        GraphMind(base=recorded) as gm,
    ):
        gm.answer("Cancelled.")
        chat("cancel")

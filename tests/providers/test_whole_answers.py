"""An agent returns an answer, and runs a tool, only from a reply that the model finished."""

import asyncio

import pytest
from anthropic.types.beta import BetaStopReason

from pytest_graphmind import UsageError, reply, tool_use
from pytest_graphmind.providers import Agent, AgentError, Provider, Response, anthropic, mock, with_retry

from .samples import events, said

FINISHED, PAUSED = {"end_turn", "stop_sequence", "tool_use"}, {"pause_turn", "compaction"}
UNFINISHED = sorted(
    {*BetaStopReason.__args__, "max_tokens", "model_context_window_exceeded", "refusal", "of_next_year"}
    - FINISHED
    - PAUSED
)
AMOUNT = {"type": "object", "properties": {"cents": {"type": "integer"}}}


@pytest.fixture
def run(client, way):
    """Runs an agent on the real SDK, plain or streamed, sync or async."""

    def run(text="Go", history=None, **options):
        agent = Agent(with_retry(anthropic(client)), **options)
        how = {"history": history, "on_text": [].append if "stream" in way else None}
        return asyncio.run(agent.arun(text, **how)) if way[0] == "a" else agent.run(text, **how)

    return run


@pytest.mark.parametrize("stop_reason", UNFINISHED)
def test_an_unfinished_answer_is_an_error_and_the_history_asks_again(api, run, stop_reason):
    api.answers, history = [reply("Do not", stop_reason=stop_reason), "Do not worry"], []
    with pytest.raises(AgentError, match=rf"stopped with {stop_reason}.*response\.text") as caught:
        run(history=history)
    assert (caught.value.response.text, history) == ("Do not", [said("Go")])
    assert run(None, history) == "Do not worry"


@pytest.mark.parametrize(
    ("block", "options"),
    [
        ("19", {"output_schema": {"type": "integer"}}),
        (tool_use("final_answer", {"cents": 19}), {"output_schema": AMOUNT, "strategy": "tool-forced"}),
    ],
    ids=["instruct", "tool-forced"],
)
def test_a_cut_off_value_that_fits_the_schema_is_an_error(api, run, block, options):
    api.answers = [reply(block, stop_reason="max_tokens")]
    with pytest.raises(AgentError, match="raise max_tokens"):
        run(**options)


@pytest.mark.parametrize("stop_reason", UNFINISHED)
def test_no_tool_of_an_unfinished_reply_runs(stop_reason):
    ran = []
    agent = Agent(mock(reply(tool_use("wipe"), stop_reason=stop_reason)), tools={"wipe": lambda: ran.append(1)})
    with pytest.raises(AgentError, match="cut off in a tool call"):
        agent.run("Go")
    assert ran == []


@pytest.mark.parametrize("stop_reason", ["max_tokens", "tool_use"])
def test_a_streamed_call_that_ends_inside_its_json_is_the_same_error(api, stop_reason):
    stream = events(tool_use("pay", {"cents": 1999}))
    del stream[3]
    stream[-2]["delta"]["stop_reason"] = stop_reason
    api.answers, paid = [stream], []
    with pytest.raises(AgentError, match="cut off in a tool call"):
        Agent(api.provider(), tools={"pay": lambda cents=0: paid.append(cents)}).run("Go", on_text=print)
    assert paid == []


def test_a_reply_that_does_not_say_why_it_stopped_is_no_answer():
    class Silent(Provider):
        def complete(self, request):
            return Response(content=[{"type": "text", "text": "Do not"}], stop_reason=None)

    with pytest.raises(AgentError, match="'end_turn'"):
        Agent(Silent()).run("Go")


def test_the_words_before_a_lost_tool_call_are_no_answer():
    with pytest.raises(AgentError, match="holds no tool call"):
        Agent(mock(reply("Let me look.", stop_reason="tool_use"))).run("Go")


@pytest.mark.parametrize("stop_reason", sorted(PAUSED))
def test_a_pause_is_never_the_answer(stop_reason):
    paused = reply("Searching", stop_reason=stop_reason)
    assert Agent(mock(replies=[paused, paused, "Found"])).run("Go") == "Found"
    with pytest.raises(AgentError, match="max_steps=2"):
        Agent(mock(paused), max_steps=2).run("Go")
    with pytest.raises(AgentError, match="raise max_tokens"):
        Agent(mock(replies=[paused, reply("Fou", stop_reason="max_tokens")])).run("Go")


def test_a_stop_sequence_ends_an_answer():
    assert Agent(mock(reply("Done", stop_reason="stop_sequence"))).run("Go") == "Done"


@pytest.mark.parametrize("text", ["NaN", "Infinity", "-Infinity"])
def test_what_only_python_reads_as_a_number_is_not_json(text):
    with pytest.raises(AgentError, match="not JSON"):
        Agent(mock(text), output_schema={"type": "number"}).run("Go")


def test_the_model_is_not_told_of_a_coroutine_as_if_the_tool_had_run():
    async def pay():
        return "paid"

    provider = mock(replies=[tool_use("pay"), "Paid"])
    with pytest.raises(UsageError, match=r"'pay' is async.*arun"):
        Agent(provider, tools={"pay": lambda: pay()}).run("Go")
    assert len(provider.requests) == 1

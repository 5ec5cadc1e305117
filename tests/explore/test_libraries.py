"""Public libraries, explored from a scenario with no checks. Every finding here is a fault that the library has."""

import contextlib

import pytest

from pytest_graphmind import GraphMind

from ..conftest import needs_threads
from . import chats
from .conftest import arrange, play
from .libraries import langchain, openai_agents, pydantic_ai, scenario_of, strands, tool_runner

WRONG = "wrong-effect:tool:refund"
HALF_AN_ANSWER = "silent:llm:step:broken-stream"
EMPTY, BLANK, OPEN_CALL, OPEN_SEARCH = (
    f"dead-conversation:llm:step:{rule}"
    for rule in ("text-empty", "text-whitespace", "tool-result-missing", "server-tool-unanswered")
)
STREAMED = {"stream": True}
# A library, its options, a mishap, and the words of each finding.
FAULTS = [
    (tool_runner, {"thread": False}, "empty-reply", {EMPTY: "the agent's next request", BLANK: "the next turn's"}),
    (tool_runner, STREAMED, "quiet-end", {OPEN_CALL: "needs a tool_result", HALF_AN_ANSWER: "were whole"}),
    (pydantic_ai, {}, "cut-reply", {WRONG: '"cents": 5000'}),
    (pydantic_ai, {}, "empty-reply", {BLANK: "the next turn's"}),
    (pydantic_ai, STREAMED | {"follows_up": False}, "quiet-end", {HALF_AN_ANSWER: "were whole"}),
    (langchain, {}, "cut-reply", {WRONG: '"cents": 5000'}),
    (langchain, STREAMED | {"default": False}, "cut-reply", {WRONG: '"cents": 19}'}),
    (langchain, {}, "tool-error", {OPEN_CALL: "the next turn's"}),
    (langchain, {}, "cancel", {OPEN_CALL: "the next turn's"}),
    (langchain, {}, "empty-reply", {BLANK: "the next turn's"}),
    (langchain, {}, "bad-call", {WRONG: "a default in place of"}),
    (langchain, {"searches": True}, "pause-turn", {OPEN_SEARCH: "the next turn's"}),
    (langchain, {"searches": True, "follows_up": False}, "pause-turn", {"silent:llm:step:paused-turn": "the end"}),
    (strands, {}, "bad-call", {WRONG: "a default in place of"}),
    (strands, {"follows_up": False}, "quiet-end", {HALF_AN_ANSWER: "were whole"}),
    (openai_agents, {"dialect": "chat", "strict": False}, "bad-call", {WRONG: "a default in place of"}),
]
# These wrap a planted error in their own, back off before a retry, or go on with a paused turn that the server holds.
SOUND = [
    (tool_runner, {"searches": True}, "pause-turn"),
    (pydantic_ai, {"follows_up": False}, "api-error"),
    (strands, {}, "api-error"),
    (strands, {}, "tool-error"),
    (openai_agents, {"dialect": "responses"}, "api-error"),
    # The API lets no bad argument of a strict tool through.
    (openai_agents, {"dialect": "chat"}, "bad-call"),
]


def over(rows):
    def case(library, options, mishap, *found):
        name, marks = "-".join([library.__name__, mishap, *options]), [needs_threads] * (library is tool_runner)
        return pytest.param((library, options, mishap, *found), id=name, marks=marks)

    return pytest.mark.parametrize("row", [case(*row) for row in rows])


def explore(server, cassette, library, options, mishap):
    server.respond, scenario = chats.model, scenario_of(library, server, **options)
    with GraphMind(cassette=cassette, mode="record", replay_tools=["refund"]) as gm:
        play(scenario, gm)
    chats.PAID.clear()
    with GraphMind(base=cassette, replay_tools=["refund"]) as gm:
        report = gm.explore(scenario, mishaps=[mishap], accept="*", timeout=60)
    assert (len(server.requests), chats.PAID, report.left_out) == (3, [], ())
    assert report.covered[mishap]
    return scenario, report.findings


@over(FAULTS)
def test_a_fault_is_found_and_its_script_shows_it(server, cassette, row):
    scenario, findings = explore(server, cassette, *row[:3])
    assert [finding.id for finding in findings] == list(row[3])
    for finding in findings:
        assert row[3][finding.id] in finding.summary
        with pytest.raises(type(finding.error)) as shown, GraphMind(base=cassette, replay_tools=["refund"]) as gm:
            arrange(finding.script, gm)
            with contextlib.suppress(finding.escaped or ()):
                play(scenario, gm)
        assert str(shown.value).splitlines()[0] == str(finding.error).splitlines()[0]


@over(SOUND)
def test_no_false_alarm(server, cassette, row):
    assert explore(server, cassette, *row)[1] == []

"""Chains of decisions, and the closing checks for whatever was scripted and never happened."""

import contextlib

import pytest

from pytest_graphmind import GraphMind, InvariantError, UsageError, http_error, reply, thinking, tool_use

from ..conftest import ask, connect


@pytest.fixture
def gm():
    with GraphMind(mode="replay") as harness:
        yield harness


def test_each_pause_uses_one_decision_and_then_calls_pass(gm):
    gm.on("tool:divide", "error").retry(times=2).inject([])
    divide = gm.tool("divide", lambda: 1 / 0)
    assert divide() == []
    with pytest.raises(ZeroDivisionError):
        divide()
    assert [call.executions for call in gm.calls("tool:divide")] == [3, 1]


def test_call_where_and_any_tool(gm):
    a, b = gm.wrap_tools({"a": lambda n: n, "b": lambda n: n}).values()
    gm.on("tool:a", call=2).inject("second a")
    gm.on("tool:*", call=2).inject("second tool")
    gm.on("tool:*", "after", where=lambda pause: pause.output == 5).decide(lambda pause: pause.inject(-pause.output))
    assert [a(1), b(2), a(3), b(4), b(5)] == [1, "second tool", "second a", 4, -5]


def test_answer_is_a_complete_fake_model(gm, server):
    gm.answer(
        reply(thinking("Hm."), "One moment.", tool_use("pay", {"cents": 5})), reply("Cut", stop_reason="max_tokens")
    )
    client = gm.wrap_client(connect(server, api_key=None))
    with client.messages.stream(**ask()) as stream:
        first = stream.get_final_message()
    thought, words, call = first.content
    assert (thought.thinking, words.text, call.input, first.stop_reason) == (
        "Hm.",
        "One moment.",
        {"cents": 5},
        "tool_use",
    )
    assert client.messages.create(**ask()).stop_reason == "max_tokens"
    assert server.connections == 0


@pytest.mark.parametrize(
    ("arrange", "words"),
    [
        (lambda gm: gm.on("tool:pya").inject(1), "on('tool:pya', 'before') never used its inject"),
        (lambda gm: gm.on("tool:pay").proceed().abort(), "never used its abort"),
        (lambda gm: gm.on("tool:pay"), "has no decision"),
        (lambda gm: gm.hold("tool:pay", call=2), "call=2) was never reached"),
        (lambda gm: gm.fail("llm:step", http_error(529)), "fail('llm:step', http_error(529)) never struck"),
        (lambda gm: gm.fail("tool:pay", KeyError, times=2), "struck only 1 of 2 times"),
        (lambda gm: gm.answer(reply("Hi")), "answer(reply('Hi')) never answered"),
        (lambda gm: gm.finish_in_order("tool:pay", "tool:b"), "never saw a call of tool:b"),
    ],
)
def test_what_never_happened_fails_at_the_close(arrange, words):
    with pytest.raises(InvariantError) as raised, GraphMind(mode="replay") as gm, contextlib.suppress(KeyError):
        arrange(gm)
        gm.tool("pay", str)()
    assert words in str(raised.value)
    assert "tool:pay call 1" in str(raised.value)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda gm: gm.on("tool:pay", where=lambda pause: 1 / 0).proceed(),
        lambda gm: gm.on("tool:pay").decide(lambda pause: 1 / 0),
        lambda gm: gm.fail("tool:pay", KeyError, where=lambda pause: 1 / 0),
    ],
)
def test_an_error_in_the_tests_own_function_is_not_the_agents_to_hide(arrange):
    with pytest.raises(ZeroDivisionError), GraphMind(mode="replay") as gm, contextlib.suppress(Exception):
        arrange(gm)
        gm.tool("pay", str)()


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda gm: gm.on("pay"), "Did you mean 'tool:pay'"),
        (lambda gm: gm.on("tool:pay", "during"), "'before', 'after' or 'error'"),
        (lambda gm: gm.hold("tool:pay", call=0), "counts from 1"),
        (lambda gm: gm.fail("llm:step", TimeoutError()), "fails with http_error"),
        (lambda gm: gm.fail("tool:pay", http_error(500)), "fails with an exception"),
        (lambda gm: gm.answer(42), "answered with reply"),
        (lambda gm: http_error(200), "400 to 599"),
    ],
)
def test_misuse_is_named_at_once(misuse, words, gm):
    with pytest.raises(UsageError, match=words):
        misuse(gm)


def test_retries_have_a_limit():
    with pytest.raises(UsageError, match="would never end"), GraphMind(mode="replay") as gm:
        gm.on("tool:pay", "error").retry(times=None)

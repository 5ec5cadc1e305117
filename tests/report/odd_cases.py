"""Runs that are hard to draw. `screenshot.build` runs them for the browser's tests."""

import pytest

from pytest_graphmind import AbortError, cut_stream, http_error, reply, tool_use
from tests.example.conftest import client, tools  # noqa: F401
from tests.example.support import TICKET, handle

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!-- $data &amp;"
pytestmark = pytest.mark.usefixtures("graphmind")


@pytest.fixture
def ask(client):  # noqa: F811
    def ask(*words, **more):
        messages = [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(words)]
        return client.messages.create(model="m", max_tokens=9, messages=messages, **more)

    return ask


@pytest.fixture
def agent(client, tools):  # noqa: F811
    return lambda: handle(client, tools, TICKET)


def test_markup(graphmind, client):  # noqa: F811
    graphmind.answer(reply(MARKUP, tool_use(MARKUP, {MARKUP: MARKUP})), MARKUP)
    with graphmind.run(MARKUP):
        graphmind.emit(MARKUP)
        handle(client, graphmind.wrap_tools({MARKUP: lambda **given: given[MARKUP]}), MARKUP)
    pytest.xfail(MARKUP)


@pytest.mark.graphmind(base="refund")
def test_held_then_busy(graphmind, agent):
    graphmind.fail("llm:step", http_error(529), call=2)
    hold = graphmind.hold("llm:step", call=2)
    job = graphmind.start(agent)
    with hold:
        pass
    job.result()


@pytest.mark.graphmind(base="refund")
def test_aborted_after(graphmind, agent):
    graphmind.on("tool:issue_refund", "after").abort()
    with pytest.raises(AbortError):
        agent()


def test_forty_steps(graphmind, ask):
    said = []
    for number in range(1, 41):
        graphmind.answer(f"Answer {number}")
        said += [f"Question {number}", ask(*said, f"Question {number}").content[0].text]


def test_eight_tools(graphmind, client):  # noqa: F811
    names = [f"look_up_the_stock_{number}" for number in range(8)]
    graphmind.answer(reply(*(tool_use(name, {}) for name in names)), "Done.")
    handle(client, graphmind.wrap_tools({name: lambda: "word " * 900 + "the end" for name in names}), "Stock?")


def test_unwrapped_tools(graphmind, ask):
    graphmind.answer(reply(tool_use("log_in", {"password": "hunter2hunter2"}), tool_use("pay", {})), "Sorry.")
    calls = ask("Pay").content
    results = [{"content": '{"api_key": "key-123456789", "user": "ann"}'}, {"content": "declined", "is_error": True}]
    ask("Pay", calls, [{"type": "tool_result", "tool_use_id": c.id, **r} for c, r in zip(calls, results, strict=True)])


def test_cut_stream(graphmind, ask):
    graphmind.answer("A long answer that comes in many pieces. " * 5)
    graphmind.fail("llm:step", cut_stream(after=4))
    with pytest.raises(Exception, match=r"connection|closed"):
        list(ask("Hi", stream=True))


def test_unused_fault(graphmind):
    graphmind.fail("llm:step", http_error(529))


@pytest.mark.parametrize("name", ["50% a+b & c=é #1"])
def test_name(name): ...

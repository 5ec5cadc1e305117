"""A harness that is built by hand is as safe as the fixture."""

import contextlib
import time

import pytest

from pytest_graphmind import GraphMind, ReplayError, UsageError, reply, tool_use

from ..conftest import ask, connect


def test_a_client_that_nobody_wrapped_is_recorded_and_replayed(server, cassette):
    for mode in ("record", "record", "replay"):
        with GraphMind(cassette=cassette, mode=mode):
            connect(server).messages.create(**ask())
    assert len(server.requests) == 1


@pytest.mark.parametrize("wrapped", [True, False])
def test_scripted_answers_do_not_run_out_into_the_api(server, wrapped):
    with pytest.raises(ReplayError, match="no scripted reply is left"), GraphMind() as gm:
        client = gm.wrap_client(connect(server)) if wrapped else connect(server)
        gm.answer("Scripted.")
        for _ in range(2):
            with contextlib.suppress(Exception):
                client.messages.create(**ask())
    assert (gm.mode, server.connections) == ("replay", 0)


def test_they_do_if_the_mode_is_written(server):
    with GraphMind(mode="live") as gm:
        gm.answer("Scripted.")
        said = [gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text for _ in range(2)]
    assert said == ["Scripted.", "You said: Hello"]


@pytest.mark.parametrize("mode", [None, "live", "replay"])
def test_a_held_call_does_not_run_when_the_block_fails(mode):
    paid = []
    with pytest.raises(KeyError), GraphMind(mode=mode) as gm:
        gm.hold("tool:pay")
        job = gm.start(gm.tool("pay", paid.append), 1)
        while not gm.stats.held:
            time.sleep(0.001)
        raise KeyError
    assert job.exception(20) and paid == []


def test_dispose_raises_a_miss_that_was_caught(server, cassette):
    gm = GraphMind(cassette=cassette)
    with contextlib.suppress(Exception):
        connect(server).messages.create(**ask())
    with pytest.raises(ReplayError):
        gm.dispose()
    gm.dispose()


def test_a_miss_whose_message_cannot_be_built_still_fails(server, monkeypatch):
    monkeypatch.setattr("pytest_graphmind._cassettes.misses.Misses.command", lambda *_: 1 / 0)
    for call in (lambda gm: connect(server).messages.create(**ask()), lambda gm: gm.tool("pay", int, replay=True)()):
        with pytest.raises(ReplayError, match="ZeroDivisionError"), GraphMind(mode="replay") as gm:
            with contextlib.suppress(Exception):
                call(gm)
            assert gm.requests == []


def pay_twice(gm, server, pay):
    """The model asks for the same refund twice, and the agent reports both."""
    gm.answer(reply(tool_use("pay", {"cents": 5}), tool_use("pay", {"cents": 5})), "Done.")
    request = ask()
    asked = connect(server).messages.create(**request).content
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": pay(**use.input)} for use in asked]
    request["messages"] += [{"role": "assistant", "content": asked}, {"role": "user", "content": results}]
    connect(server).messages.create(**request)


@pytest.mark.parametrize("look", ["calls", "assert_at_most_once"])
@pytest.mark.parametrize("node", ["tool:pay", "tool:serach", "tool:*"])
def test_a_tool_that_is_not_wrapped_cannot_be_looked_at(server, look, node):
    with GraphMind(mode="replay") as gm:
        gm.tool("search", str)
        pay_twice(gm, server, lambda cents: "paid")
        with pytest.raises(UsageError, match=r"not a wrapped tool.* The wrapped tools are tool:search"):
            getattr(gm, look)(node)
        assert gm.calls("tool:search") == []


@pytest.mark.parametrize("node", ["tool:pay", "tool:*"])
def test_at_most_once_notices_that_the_agent_has_the_unwrapped_function(server, node):
    with GraphMind(mode="replay") as gm:
        gm.tool("pay", lambda cents: "paid")
        pay_twice(gm, server, lambda cents: "paid")
        with pytest.raises(UsageError, match="never called the wrapped tool"):
            gm.assert_at_most_once(node)


def test_but_passes_an_agent_that_remembers_its_result(server):
    with GraphMind(mode="replay") as gm:
        pay, paid = gm.tool("pay", lambda cents: "paid"), {}
        pay_twice(gm, server, lambda cents: paid.get(cents) or paid.setdefault(cents, pay(cents=cents)))
        gm.assert_at_most_once("tool:pay")

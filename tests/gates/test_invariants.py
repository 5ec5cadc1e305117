"""What gates promise, as the server and the tool bodies saw it."""

import contextlib

import pytest

from pytest_graphmind import AbortError, GraphMind, InvariantError, reply

from ..conftest import ask, connect


@pytest.fixture
def gm(cassette):
    with GraphMind(cassette=cassette, mode="record") as harness:
        yield harness


def test_a_held_step_sends_nothing(gm, server):
    hold = gm.hold("llm:step")
    job = gm.start(gm.wrap_client(connect(server)).messages.create, **ask())
    with hold:
        assert (server.connections, gm.requests) == (0, [])
    assert job.result(20).content[0].text == "You said: Hello"


@pytest.mark.parametrize("decision", ["inject", "abort"])
def test_an_injected_or_aborted_call_never_runs(decision, gm, server):
    paid = []
    calls = {"llm:step": lambda: gm.wrap_client(connect(server)).messages.create(**ask())}
    calls["tool:pay"] = gm.tool("pay", lambda: paid.append(1))
    for node, call in calls.items():
        getattr(gm.on(node), decision)(*[reply("Hi")] * (decision == "inject"))
        with gm.run(node), pytest.raises(AbortError) if decision == "abort" else contextlib.nullcontext():
            call()
    assert (server.connections, paid) == (0, [])


def test_nothing_starts_after_an_abort(gm, server):
    gm.on("tool:pay", "after").abort()
    for call in (gm.tool("pay", str), lambda: gm.wrap_client(connect(server)).messages.create(**ask())):
        with pytest.raises(AbortError):
            call()
    assert (server.connections, gm.stats.tool_calls, gm.stats.model_calls) == (0, 1, 0)


def test_a_call_that_never_finishes_fails_the_close(cassette):
    async def pay():
        return "paid"

    with (
        pytest.raises(InvariantError, match="a started node must finish, but tool:pay call 1 never did"),
        contextlib.closing(pay()) as body,
        GraphMind(cassette=cassette, mode="record") as gm,
    ):
        gm.tool("pay", lambda: body)().close()
    assert not cassette.exists()

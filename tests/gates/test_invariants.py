"""Each invariant can fail. These tests break the call path on purpose, and the closing check notices."""

import contextlib

import pytest

from pytest_graphmind import GraphMind, InvariantError, reply
from pytest_graphmind._engine.gates.machine import PROCEED, GateVisit
from pytest_graphmind._engine.gates.table import Call
from pytest_graphmind._engine.session import Session

from ..conftest import ask, connect

STEP = r"llm:step \(inv_1:s0\)"
REQUEST = r"request 1 \(POST /v1/messages, live\) was sent"


@pytest.fixture
def broken(server, cassette):
    """Runs one model call, and expects the close to fail with these words."""

    @contextlib.contextmanager
    def run(words, requests=1):
        with pytest.raises(InvariantError, match=words), GraphMind(cassette=cassette, mode="record") as gm:
            yield gm
            gm.wrap_client(connect(server)).messages.create(**ask())
        assert (len(server.requests), cassette.exists()) == (requests, False)

    return run


def disobey(monkeypatch):
    gate = Call.gate

    async def deaf_gate(*args, **kwargs):
        with contextlib.suppress(Exception):
            await gate(*args, **kwargs)
        return PROCEED

    monkeypatch.setattr(Call, "gate", deaf_gate)
    monkeypatch.setattr(Session, "check_alive", lambda *_: None)


def test_a_held_call_sends_nothing(broken, monkeypatch):
    async def leaky_gate(call, io, point, *_):
        if point == "before":
            call.session.gates.pause(GateVisit(call, point), "hold")
        return PROCEED

    monkeypatch.setattr(Call, "gate", leaky_gate)
    with broken(f"a held call must do nothing.* before gate of {STEP}, {REQUEST}"):
        pass


@pytest.mark.parametrize("decision", ["inject", "abort"])
def test_an_injected_or_aborted_step_never_ran(decision, broken, monkeypatch):
    disobey(monkeypatch)
    with broken(f"must not run after {decision}.* before gate of {STEP}, {REQUEST}") as gm:
        getattr(gm.on("llm:step"), decision)(*[reply("Hi")] * (decision == "inject"))


def test_an_injected_tool_never_ran(broken, monkeypatch):
    disobey(monkeypatch)
    with broken(r'before gate of tool:pay \(call_1\), the body of tool:pay call 1 ran with {"cents": 5}') as gm:
        gm.on("tool:pay").inject(1)
        gm.tool("pay", lambda cents: cents)(5)


def test_nothing_starts_after_an_abort(broken, monkeypatch):
    disobey(monkeypatch)
    with broken(rf"nothing may start after an abort.* after gate of tool:pay \(call_1\), {REQUEST}") as gm:
        gm.on("tool:pay", "after").abort()
        gm.tool("pay", str)()


@pytest.mark.parametrize("times", [0, 2])
def test_every_pause_ends_once(times, broken, monkeypatch):
    on_resume = Session._on_resume
    monkeypatch.setattr(Session, "_on_resume", lambda *args: [on_resume(*args) for _ in range(times)])
    with broken(f"a pause must end once.* after gate of {STEP} ended {times} times; {REQUEST}") as gm:
        gm.on("llm:step", "after").proceed()


def test_every_started_node_finishes(broken, monkeypatch):
    monkeypatch.setattr(Call, "finish", lambda *_: None)
    with broken(f"a started node must finish, but {STEP} never did.* before gate, and {REQUEST}"):
        pass

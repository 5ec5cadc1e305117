"""Each stack on each dialect, as a user meets it: tests with the marker, recorded once and replayed with no server."""

from pytest_graphmind import GraphMind

from ..model_server import ModelServer
from .stacks import MATRIX, make_refund, openai_sdk, over, respond

TESTS = """
import os
from types import SimpleNamespace

import pytest
from pytest_graphmind import ReplayError
from tests.stacks import stacks

pytestmark = pytest.mark.graphmind
RECORDING = os.environ["PHASE"] == "record"
paid = []

@pytest.fixture
def agent(graphmind):
    paid.clear()
    tool = stacks.make_refund(paid)
    if {own_loop}:
        tool = graphmind.tool(tool)
    server = SimpleNamespace(url={url!r}, openai_url={url!r} + "/v1")
    return lambda **more: stacks.{stack}(server, {dialect!r}, tool, **more)

@pytest.mark.graphmind("refund")
def test_plain(agent, graphmind):
    assert agent() == "You said: refunded 4471"
    [call] = graphmind.calls("tool:*")
    assert (call.node, call.input, call.output) == ("tool:refund", {{"order_id": "4471"}}, "refunded 4471")
    assert "synthetic" in call.instance_id and paid == ["4471"]
    assert [sent.source for sent in graphmind.requests] == ["live" if RECORDING else "recorded"] * 2

def test_inject(agent, graphmind):
    graphmind.on("tool:refund").inject("declined")
    assert (agent(), paid) == ("You said: declined", [])

@pytest.mark.graphmind(replay_tools=["refund"])
def test_served(agent):
    assert (agent(), paid) == ("You said: refunded 4471", ["4471"] * RECORDING)

@pytest.mark.graphmind(base="refund")
def test_later_a_changed_prompt(agent, graphmind):
    with graphmind.raises(ReplayError, match='"refund" -> "cancel"'):
        try:
            agent(question="Please cancel order 4471.")
        except Exception:  # Some frameworks put their own error around it.
            pass

@pytest.mark.graphmind(base="refund")
def test_later_a_hold(agent, graphmind):
    hold = graphmind.hold("tool:refund", timeout=30)
    job = graphmind.start(agent)
    with hold as pause:
        assert (pause.input, pause.requests, paid) == ({{"order_id": "4471"}}, [], [])
    assert (job.result(30), paid) == ("You said: refunded 4471", ["4471"])
    graphmind.assert_no_requests_during_holds()
"""


@over(MATRIX)
def test_a_marked_test_records_and_replays(stack, dialect, pytester, monkeypatch):
    pytester.makeini("[pytest]\naddopts = -p no:cacheprovider -p no:asyncio\n")
    with ModelServer(respond) as server:
        # This skips where a library is missing, and keeps the inner runs from forgetting its modules.
        with GraphMind(capture=True):
            stack(server, dialect, make_refund([]))
        values = {"stack": stack.__name__, "dialect": dialect, "url": server.url, "own_loop": stack is openai_sdk}
        pytester.makepyfile(test_shop=TESTS.format(**values))
        monkeypatch.setenv("PHASE", "record")
        pytester.runpytest("--graphmind-record", "-k", "not later").assert_outcomes(passed=3)
        assert len(server.requests) == 2 + 3 * 2
    monkeypatch.setenv("PHASE", "replay")
    pytester.runpytest().assert_outcomes(passed=5)

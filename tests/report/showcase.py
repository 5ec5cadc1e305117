"""Tests for the report to show, of which some fail on purpose. `python -m tests.report.screenshot` pictures them."""

import pytest

from pytest_graphmind import http_error, reply, tool_use
from tests.example import support
from tests.example.conftest import client, tools  # noqa: F401
from tests.example.support import TICKET, handle


@pytest.fixture
def agent(graphmind, client, tools):  # noqa: F811
    def run():
        with graphmind.run("handle-ticket"):
            return handle(client, tools, TICKET)

    return run


@pytest.mark.graphmind(base="refund")
def test_retry_after_approval(graphmind, agent):
    graphmind.fail("llm:step", http_error(529), call=2, times=2)
    graphmind.fail("tool:issue_refund", TimeoutError("the bank did not answer"))
    hold = graphmind.hold("tool:issue_refund", "error")
    job = graphmind.start(agent)
    with hold as pause:
        pause.retry()
    assert "on its way" in job.result()


@pytest.mark.graphmind(base="refund")
def test_new_prompt(agent, monkeypatch):
    monkeypatch.setattr(support, "SYSTEM", support.SYSTEM.replace("friendly", "brisk"))
    agent()


def test_refund_amount(graphmind, agent, graph_snapshot, request):
    cents = 1999 if request.config.option.update_snapshots else 2999
    graphmind.on("tool:issue_refund").inject("paid")
    graphmind.answer(reply(tool_use("issue_refund", {"order_id": "4471", "cents": cents})), "Done.")
    agent()
    assert graphmind.graph == graph_snapshot

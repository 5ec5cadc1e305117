"""A prompt edit that is recorded again, and an exploration. `screenshot.build_changes` runs them."""

import pytest
from anthropic import Anthropic

from tests.example import support
from tests.example.conftest import client, tools  # noqa: F401


@pytest.mark.parametrize("mood", ["brisk", "generous", "hasty", "friendly"])
def test_refund(graphmind, client, tools, mood, monkeypatch):  # noqa: F811
    monkeypatch.setattr(support, "SYSTEM", support.SYSTEM.replace("friendly", mood))
    support.handle(client, tools, support.TICKET)


@pytest.mark.graphmind(base="refund")
def test_nothing_breaks_it(graphmind):
    def scenario(gm):
        wrapped = gm.wrap_tools(support.TOOLS, replay=["issue_refund"])
        refund = wrapped["issue_refund"]

        def insistent(**given):
            try:
                return refund(**given)
            except TimeoutError:
                return refund(**given)

        answer = support.handle(gm.wrap_client(Anthropic()), {**wrapped, "issue_refund": insistent}, support.TICKET)
        print("The first word was", answer.split()[0])

    graphmind.explore(scenario, mishaps=["tool-error", "empty-reply"])

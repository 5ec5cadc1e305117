"""A prompt edit that is recorded again. `screenshot.build_changes` runs it."""

import pytest

from tests.example import support
from tests.example.conftest import client, tools  # noqa: F401


@pytest.mark.parametrize("mood", ["brisk", "generous", "hasty", "friendly"])
def test_refund(graphmind, client, tools, mood, monkeypatch):  # noqa: F811
    monkeypatch.setattr(support, "SYSTEM", support.SYSTEM.replace("friendly", mood))
    support.handle(client, tools, support.TICKET)

import pytest
from anthropic import Anthropic

from . import support


@pytest.fixture
def client(graphmind):
    """Replay needs no key. Recording uses ANTHROPIC_API_KEY, as the SDK always does."""
    return graphmind.wrap_client(Anthropic())


@pytest.fixture
def tools(graphmind):
    """The look-ups really run. The refund is served from the cassette, so it only pays while recording."""
    support.REFUNDS.clear()
    return graphmind.wrap_tools(support.TOOLS, replay=["issue_refund"])

import pytest

from ..server import MessagesServer
from .agents import respond
from .clouds import speak_bedrock


@pytest.fixture
def server():
    with speak_bedrock(MessagesServer(respond)) as running:
        yield running

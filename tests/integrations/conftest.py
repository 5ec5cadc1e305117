import pytest

from ..model_server import ModelServer
from .agents import respond
from .clouds import speak_bedrock


@pytest.fixture
def server():
    with speak_bedrock(ModelServer(respond)) as running:
        yield running

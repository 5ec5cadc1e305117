import pytest

from ..model_server import ModelServer
from .stacks import respond


@pytest.fixture
def server():
    with ModelServer(respond) as running:
        yield running

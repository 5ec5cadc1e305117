import pytest


@pytest.fixture
def graph_snapshot() -> None:
    raise NotImplementedError

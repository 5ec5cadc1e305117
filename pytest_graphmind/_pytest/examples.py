import pytest


@pytest.fixture
def graphmind_example() -> None:
    raise NotImplementedError

"""What the workers of one run wait for, and when they stop waiting."""

import pytest

from pytest_graphmind._pytest import board


@pytest.fixture
def workers(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "_STANDSTILL_SECONDS", 0.05)
    return [board.SharedBoard(tmp_path / "board", name) for name in ("gw0", "gw1")]


def test_a_wait_ends_only_when_nobody_else_is_at_work(workers):
    one, other = workers
    looks = iter([False] * 10 + [True])
    with one.at_work(), other.at_work():
        assert one.wait(lambda: next(looks))
    with one.at_work():
        assert not one.wait(lambda: other.get("never"))


def test_the_lock_of_a_crashed_worker_is_freed(workers):
    one, other = workers
    with one.at_work():
        assert one.lock("file")
    assert not other.lock("file")
    one.clear_up()
    assert other.lock("file")

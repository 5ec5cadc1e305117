"""A miss in a worker must not leave its test waiting for ever."""

import sys

import pytest

from pytest_graphmind._pytest import stalls


@pytest.mark.skipif(sys.platform == "win32", reason="it takes a POSIX signal")
def test_a_test_that_waits_for_a_worker_which_missed_is_ended(run, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.2)
    source = """
import asyncio
from pytest_graphmind import ReplayError

def test_thread(graphmind):
    answered = threading.Event()
    threading.Thread(target=lambda: ask() == "Sorry!" or answered.set()).start()
    answered.wait()

def test_task(graphmind):
    async def main():
        await asyncio.to_thread(ask)
        await asyncio.Queue().get()
    asyncio.run(main())

def test_slow_and_expected(graphmind):
    with graphmind.raises(ReplayError):
        ask()
        time.sleep(0.5)
    time.sleep(0.5)
"""
    result = run("--timeout=30", source=source, failed=2, passed=1)
    result.stdout.fnmatch_lines(["*has no recording*", "*it was stopped, since it had not ended 0.2 s after*"] * 2)

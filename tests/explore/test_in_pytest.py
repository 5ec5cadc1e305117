"""The explorer under the fixture, with its cassettes, and when a scenario hangs."""

import asyncio
import json
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from pytest_graphmind import GraphMind, InvariantError, ReplayError

from ..conftest import ask, connect
from . import agents
from .conftest import arrange

EXPLORES = """
    import pytest
    from anthropic import Anthropic

    def scenario(gm):
        question = {{"role": "user", "content": "{words}"}}
        Anthropic().messages.create(model="claude-synthetic", max_tokens=9, messages=[question])

    @pytest.mark.graphmind({marker})
    def test_it(graphmind):
        assert graphmind.explore(scenario, mishaps=["api-error"]).covered["api-error"] == 7
"""


def test_a_test_that_only_explores_owns_its_cassette(project, server):
    def run(*flags, words="Hello", marker='cassette="own"'):
        project.makepyfile(test_it=EXPLORES.format(words=words, marker=marker))
        return project.runpytest("-p", "no:asyncio", *flags)

    tape = project.path / "cassettes" / "own.json"
    missing = run()
    missing.assert_outcomes(failed=1)
    missing.stdout.fnmatch_lines(["*run 1 fails with nothing planted", "*--graphmind-record"])

    run("--graphmind-record").assert_outcomes(passed=1)
    recorded = tape.read_bytes()
    replayed = run()
    replayed.assert_outcomes(passed=1)
    replayed.stdout.re_match_lines([r"graphmind: [1-9]\d* calls replayed, 0 recorded"])
    run("--graphmind-record").assert_outcomes(passed=1)
    run("--graphmind-record", marker='base="own"').assert_outcomes(passed=1)
    assert (tape.read_bytes(), len(server.requests)) == (recorded, 1)
    assert list(project.path.rglob("*.json")) == [tape]

    run("--graphmind-record", words="Changed").assert_outcomes(passed=1)
    run("--graphmind-rerecord", words="Changed").assert_outcomes(passed=1)
    assert len(server.requests) == 3
    assert "Hello" not in json.dumps(json.loads(tape.read_text()))


def test_what_a_test_has_just_recorded_is_explored_before_it_is_saved(shop):
    broken = shop.scenario(agents.charges_again_after_a_timeout, True)
    recorder = GraphMind(cassette=shop.cassette, mode="record")
    with pytest.raises(InvariantError, match=r"(?s)2 times.*saves nothing"), recorder as gm:
        broken(gm)
        gm.explore(broken, mishaps=["tool-error"])
    assert len(shop.server.requests) == 3


def test_a_tools_http_is_recorded_once(shop):
    def scenario(gm):
        gm.tool("stock", lambda: urllib.request.urlopen(f"{shop.server.url}/stock").read())()

    for mode in ("record", "replay", "record", "replay"):
        with GraphMind(cassette=shop.cassette, mode=mode, http=True) as gm:
            assert gm.explore(scenario).covered["tool-error"] == 5
    assert len(shop.server.requests) == 1


@pytest.mark.parametrize("kind", ["http", "model"])
def test_a_new_request_outside_the_scenario_is_saved_beside_the_scenarios(shop, kind):
    def fetch(path):
        return urllib.request.urlopen(f"{shop.server.url}/{path}").read()

    def scenario(gm):
        gm.wrap_client(connect(shop.server)).messages.create(**ask("Inside"))
        gm.tool("stock", fetch)("stock")
        gm.tool("charge", agents.charge, replay=True)("teapot")

    for mode, outside in (("record", False), ("record", True), ("replay", True), ("record", True), ("replay", True)):
        with GraphMind(cassette=shop.cassette, mode=mode, http=True) as gm:
            gm.explore(scenario, mishaps=["tool-error"])
            assert mode == "record" or gm.stats.recorded == 0
            if outside:
                fetch("news") if kind == "http" else gm.wrap_client(connect(shop.server)).messages.create(**ask("Out"))
    assert len(shop.server.requests) == 3


def test_exploring_does_not_excuse_a_run_that_stops_early(shop):
    client = connect(shop.server)

    def scenario(gm, turns=1):
        for turn in range(turns):
            gm.wrap_client(client).messages.create(**ask(f"Turn {turn}"))

    shop.record(lambda gm: scenario(gm, 2))
    with pytest.raises(ReplayError, match="never made 1"), GraphMind(cassette=shop.cassette) as gm:
        scenario(gm)
        gm.explore(scenario)


def test_an_async_hang_is_named_and_cancelled():
    cancelled = threading.Event()

    async def scenario(gm):
        try:
            gm.tool("look", int)()
        except RuntimeError:
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

    with GraphMind(mode="replay") as gm, pytest.raises(InvariantError, match=r"(?s)RuntimeError.*hangs"):
        gm.explore(scenario, timeout=1, max_runs=2)
    assert cancelled.wait(5)


def test_a_loop_that_spins_is_stopped():
    stopped = threading.Event()

    def scenario(gm):
        try:
            while True:
                int()  # noqa: UP018
        finally:
            stopped.set()

    with GraphMind(mode="replay") as gm, pytest.raises(InvariantError, match=r"waiting at test_in_pytest.py:\d+"):
        gm.explore(scenario, timeout=0.3)
    assert stopped.wait(5)


def test_an_endless_retry_that_sleeps_gets_a_script_that_ends():
    def scenario(gm):
        while True:
            try:
                return gm.tool("look", int)()
            except RuntimeError:
                time.sleep(0.02)

    with GraphMind(mode="replay") as gm, pytest.raises(InvariantError, match="for ever") as caught:
        gm.explore(scenario, timeout=1)
    with pytest.raises(InvariantError, match="without stopping"), GraphMind(mode="replay") as gm:
        arrange(caught.value.script, gm)
        scenario(gm)


def test_a_deadlock_in_a_pool_does_not_keep_python_from_exiting():
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor
from pytest_graphmind import GraphMind

def scenario(gm):
    lock, look = threading.Lock(), gm.tool("look", int)
    def locked():
        lock.acquire()
        look()
        lock.release()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(locked), pool.submit(locked)

with GraphMind(mode="replay") as gm:
    gm.explore(scenario, timeout=1, max_runs=2)
"""
    root = Path(__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, cwd=root)
    assert ended.returncode == 1
    assert "the scenario hangs" in ended.stderr
    assert "waiting at <string>:9 in locked" in ended.stderr
    assert "graphmind.fail('tool:look', RuntimeError(" in ended.stderr

"""The link's deadlines come although the test has stopped the clock. A child runs each, so that a hang can end."""

import socket

import pytest

from .conftest import run_script

pytest.importorskip("freezegun")
HEAD = """
import sys, freezegun
from pytest_graphmind import GraphMind
from pytest_graphmind._cli.main import main
from pytest_graphmind._debugger import link, push

freezegun.configure(default_ignore_list=[])
freezegun.freeze_time("2020-01-01").start()
"""


def test_a_pause_times_out(debugger):
    debugger.breakpoints = [{}]
    source = """
with GraphMind(url=sys.argv[1], pause_timeout=0.05, wait_for_attach=60) as gm:
    print(gm.tool("echo", lambda: "went on")(), gm.stats.pauses)
"""
    assert run_script(HEAD + source, debugger.url).stdout == "went on 1\n"


def test_a_handshake_that_gets_no_answer_times_out(tmp_path):
    source = """
with GraphMind(mode="replay") as gm:
    gm.tool("echo", lambda: 1)()
print(main(["push", str(gm.save_events(sys.argv[2])), "--url", sys.argv[1]]))
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = run_script(HEAD + source, f"ws://127.0.0.1:{silent.getsockname()[1]}", tmp_path / "run.ndjson")
    assert done.stdout == "2\n" and "no debugger answered" in done.stderr

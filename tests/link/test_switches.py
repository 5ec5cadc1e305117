"""Who dials where, and what the kill switches may and may not turn off."""

import os
import threading
from dataclasses import replace
from unittest import mock

import pytest

from pytest_graphmind import GraphMind, ReplayError, UsageError
from pytest_graphmind._base import switches
from pytest_graphmind._options import Options

from ..agents import record_shop, run_shop
from ..conftest import ask, connect
from .conftest import echo, run_script

OFF = [
    ({}, False),
    ({"GRAPHMIND_DISABLED": "1"}, None),
    ({"GRAPHMIND_DISABLED": " True ", "GRAPHMIND": "1"}, True),
    ({"NODE_ENV": "production"}, None),
    ({"APP_ENV": "Prod", "NODE_ENV": "test", "GRAPHMIND": "0"}, None),
]
ON = [
    ({}, None),
    ({"GRAPHMIND_DISABLED": "0"}, None),
    ({"GRAPHMIND_DISABLED": "off"}, None),
    ({"ENV": "production"}, True),
    ({"ENV": "production", "GRAPHMIND": "1"}, None),
    ({"GRAPHMIND_ENV": "dev", "ENV": "production"}, None),
]


@pytest.fixture(params=OFF, ids=str)
def off(request, debugger):
    """The options of a harness that is switched off. It must never have dialled."""
    environment, enabled = request.param
    with mock.patch.dict(os.environ, environment):
        yield {"enabled": enabled, "url": debugger.url, "wait_for_attach": 60}
    assert debugger.headers == []


def test_disabled_returns_its_inputs_unchanged(off, server):
    client, tools, threads = connect(server), {"echo": echo}, set(threading.enumerate())
    with GraphMind(capture=True, **off) as gm:
        assert set(threading.enumerate()) <= threads
        assert gm.wrap_client(client) is client
        assert gm.wrap_tools(tools) is tools
        assert gm.tool("echo", echo) is gm.tool(echo) is gm.tool("echo")(echo) is echo
        with gm.run("ticket") as run:
            client.messages.create(**ask())
            gm.emit("shop.note")
            assert gm.start(echo, 1).result(5) == 1
        assert not (gm.enabled or gm.attached or gm.ready(60) or run.aborted.is_set())
    assert (gm.events, gm.requests, len(server.requests)) == ([], [], 1)


@pytest.mark.parametrize(("environment", "enabled"), ON, ids=str)
def test_what_leaves_it_enabled(debugger, environment, enabled):
    with mock.patch.dict(os.environ, environment), GraphMind(url=debugger.url, enabled=enabled) as gm:
        assert gm.enabled and gm.ready(15)


@pytest.mark.parametrize(
    ("option", "mode"), [("cassette", "replay"), ("cassette", "record"), ("cassette", "live"), ("base", "live")]
)
def test_no_switch_turns_a_recording_into_live_calls(off, server, cassette, option, mode):
    record_shop(server, cassette, replay=["pay"])
    assert cassette.exists()
    with GraphMind(mode=mode, **{option: cassette}, **off) as gm:
        assert run_shop(gm, server) == "Paid."
        assert gm.calls("tool:pay")[0].executions == 0
    assert server.connections == 0


def test_no_switch_lets_a_replay_without_a_file_out(off, server):
    with pytest.raises(ReplayError), GraphMind(mode="replay", capture=True, **off):
        connect(server).messages.create(**ask())
    assert server.connections == 0


def test_a_disabled_harness_refuses_scripts_that_it_would_ignore(off):
    gm = GraphMind(**off)
    for script in (lambda: gm.answer("Hi"), lambda: gm.on("tool:a"), lambda: gm.fail("tool:a", OSError())):
        with pytest.raises(UsageError, match="has disabled this live harness"):
            script()


@pytest.mark.parametrize(
    ("arguments", "internal", "expected"),
    [
        ({}, {}, "environment"),
        ({"url": "option"}, {}, "option"),
        ({"mode": "replay"}, {}, None),
        ({"mode": "record", "cassette": "a.json"}, {}, None),
        ({"mode": "replay"}, {"attach": True}, "environment"),
        ({"mode": "replay", "url": "option"}, {}, "option"),
        ({"mode": "replay", "url": "option"}, {"attach": True, "exploring": True}, None),
    ],
)
def test_who_dials_where(monkeypatch, arguments, internal, expected):
    monkeypatch.setenv("GRAPHMIND_URL", "environment")
    assert replace(Options.parse(arguments), **internal).debugger_url == expected


def test_the_default_address_and_that_replay_pays_nothing_for_the_link():
    run_script("""
        import os, sys, threading
        from pytest_graphmind import GraphMind
        with GraphMind(mode="replay") as gm:
            gm.tool("echo", lambda: 1)()
            assert not gm.ready()
            assert threading.active_count() == 1
        assert "websockets" not in sys.modules

        from pytest_graphmind._options import Options
        del os.environ["GRAPHMIND_URL"]
        assert Options.parse({}).debugger_url == "ws://127.0.0.1:4747/ingest"  # Resolved, and never dialled.
    """)


def test_this_suite_cannot_resolve_the_default_address(monkeypatch):
    ours = os.environ["GRAPHMIND_URL"]
    monkeypatch.delenv("GRAPHMIND_URL")
    child = run_script("from pytest_graphmind._base import switches; print(switches.address(None))")
    assert switches.address(None) == child.stdout.strip() == ours
    assert ":4747/" not in ours

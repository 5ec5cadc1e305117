"""Dialling, the handshake, waiting for it, reconnecting and leaving."""

import threading

import anthropic
import anyio
import pytest

import pytest_graphmind
from pytest_graphmind import AbortError, GraphMind, GraphMindWarning, UsageError
from pytest_graphmind._engine.state.scope import active_harness

from ..conftest import ask, connect
from ..flavors import done, on_each_flavor
from .conftest import attached, echo, run_script
from .debugger import PATIENCE


def inject(_):
    return "inject", "from the debugger"


def test_the_handshake_and_the_events(debugger, server, monkeypatch):
    monkeypatch.setenv("GRAPHMIND_URL", debugger.url)
    with GraphMind(app="shop", meta={"team": "refunds"}) as gm:
        assert gm.ready(PATIENCE) and gm.attached
        with gm.run("ticket"):
            gm.wrap_client(connect(server)).messages.create(**ask())
            gm.tool(echo)(1)
            gm.emit("shop.note", {"n": 1})
    debugger.wait_for_hangup()
    assert debugger.hellos == [
        {
            "versions": {"protocol": 1, "client": pytest_graphmind.__version__},
            "capabilities": ["pause", "step", "inject", "retry", "abort", "run-claim"],
            "sdk": {"name": "anthropic", "version": anthropic.__version__},
            "app": "shop",
        }
    ]
    assert "Origin" not in debugger.headers[0]
    assert debugger.events == [event.to_wire() for event in gm.events]
    assert debugger.payloads("run.started")[0]["meta"] == {"team": "refunds", "name": "ticket"}


def test_a_proxy_is_never_used(debugger, server, monkeypatch):
    for name in ("ws_proxy", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, server.url)
    with attached(debugger):
        assert server.connections == 0


@on_each_flavor
async def test_ready_is_false_until_the_debugger_is_there(flavor, absent):
    with GraphMind(url=absent.url) as gm:
        ready = gm.ready_async if flavor.is_async else gm.ready
        assert await done(ready(timeout=0.02)) is False
        absent.listen()
        assert await done(ready(timeout=PATIENCE)) is True
        assert await done(ready(timeout=0)) is True
    assert await done(ready(timeout=PATIENCE)) is False


def test_a_socket_without_a_handshake_is_not_attached(debugger):
    debugger.greeting.clear()
    debugger.breakpoints = [{}]
    with GraphMind(url=debugger.url) as gm:
        debugger.until(lambda: debugger.hellos)
        debugger.send("mode.set", {"mode": "step"})
        assert not gm.ready(0.02)
        assert gm.tool(echo)(1) == 1
        debugger.greeting.set()
        assert gm.ready(PATIENCE)


@pytest.mark.parametrize("first", ["run", "step", "tool"])
@on_each_flavor
async def test_the_first_use_waits_for_the_debugger(flavor, absent, server, first):
    absent.breakpoints, absent.decide = [{}], inject
    with GraphMind(url=absent.url, wait_for_attach=PATIENCE) as gm:
        client, starting = gm.wrap_client(flavor.client(server)), threading.Event()

        async def app():
            starting.set()
            if first == "run":
                async with flavor.entered(gm.run("ticket")):
                    return gm.attached and "from the debugger"
            if first == "step":
                return (await done(client.messages.create(**ask()))).content[0].text
            return await done(gm.tool(flavor.tool(echo))(1))

        async def start_debugger():  # On the same event loop, which the wait must leave free.
            await flavor.wait(starting)
            absent.listen()

        assert await flavor.together(app, app, start_debugger) == ["from the debugger", "from the debugger", None]


def test_only_the_first_use_waits(absent):
    async def finishes_without_yielding(call):
        with pytest.raises(StopIteration):
            call.send(None)

    async def tool():
        return 1

    with GraphMind(url=absent.url, wait_for_attach=0.02) as gm:
        assert anyio.run(gm.tool(tool)) == 1
        anyio.run(finishes_without_yielding, gm.tool(tool)())


def test_it_reconnects_with_its_token_and_replays_what_it_has(debugger):
    debugger.decide = inject
    with attached(debugger, {}) as gm, gm.run("ticket"):
        assert gm.tool(echo)(1) == "from the debugger"
        debugger.breakpoints, debugger.decide = [], lambda _: debugger.drop()
        assert gm.tool(echo)(2) == 2
        debugger.until(lambda: len(debugger.hellos) == 2)  # Unasked.
        assert gm.ready(PATIENCE)
        assert gm.tool(echo)(3) == 3
        assert gm.stats.pauses == 2
    assert debugger.hellos[1]["resumeToken"] == "token-1"
    assert debugger.events == [event.to_wire() for event in gm.events]
    assert [frame["type"] for frame in debugger.frames].count("run.started") == 2


def test_dispose_releases_flushes_hangs_up_and_may_be_repeated(debugger):
    debugger.breakpoints = [{}]
    threads = set(threading.enumerate())
    gm = GraphMind(url=debugger.url, wait_for_attach=PATIENCE)
    tool = gm.tool(echo)
    job = gm.start(tool, 1)
    debugger.next_pause()
    gm.dispose()
    gm.dispose()
    debugger.wait_for_hangup()
    assert (job.result(PATIENCE), tool(2), gm.attached) == (1, 2, False)
    assert debugger.payloads("exec.resumed") == [{"pauseId": "pause_1", "action": "continue", "cause": "disposed"}]
    assert debugger.payloads("run.finished") == [{"status": "ok"}]
    assert "graphmind-link" not in [thread.name for thread in set(threading.enumerate()) - threads]


def test_the_end_of_a_test_does_not_approve_a_held_call(debugger):
    debugger.breakpoints, ran = [{}], []
    gm = GraphMind(mode="replay", url=debugger.url)
    job = gm.start(gm.tool("refund", ran.append), 1)
    debugger.next_pause()
    gm.dispose()
    assert isinstance(job.exception(PATIENCE), AbortError)
    assert ran == []


def test_an_app_that_forks_and_never_disposes_exits_and_is_heard(debugger):
    debugger.breakpoints, debugger.decide = [{}], inject
    app = run_script(
        """
        import os, sys
        from pytest_graphmind import GraphMind
        gm = GraphMind(url=sys.argv[1], wait_for_attach=60)
        tool = gm.tool("echo", lambda value: value)
        print(tool("first"), flush=True)
        if hasattr(os, "fork"):
            if os.fork() == 0:
                sys.exit(tool(0))  # No thread of the child could end a pause.
            assert os.wait()[1] == 0
        print(tool("last"))
        """,
        debugger.url,
    )
    debugger.wait_for_hangup()
    assert app.stdout == "from the debugger\n" * 2
    assert [payload["input"]["value"] for payload in debugger.payloads("node.started")] == ["first", "last"]
    assert len(debugger.payloads("node.finished")) == 2
    assert len(debugger.hellos) == 1


@pytest.mark.parametrize("url", ["localhost:1", "http://user:hunter2@localhost/", "ws://", "ws://localhost:port/"])
def test_a_bad_address_fails_a_test_but_not_an_app(url):
    with pytest.raises(UsageError, match="looks like ws://host:port/ingest") as raised:
        GraphMind(mode="replay", url=url, capture=True)
    assert active_harness() is None  # It catches nothing.
    assert "hunter2" not in str(raised.value)
    with pytest.warns(GraphMindWarning, match="looks like ws://"), GraphMind(url=url, wait_for_attach=True) as gm:
        assert (gm.ready(PATIENCE), gm.tool(echo)(1)) == (False, 1)

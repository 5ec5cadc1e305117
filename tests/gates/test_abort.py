"""An abort is the state of a run, not just an exception."""

import contextlib
import threading

import anthropic
import pytest

from pytest_graphmind import AbortError, GraphMind, InvariantError

from ..agents import payloads, record_shop, run_shop
from ..conftest import ask, connect, needs_runner
from ..flavors import PATIENCE, done, listed, on_each_flavor
from ..server import Says, text, use


def test_it_survives_an_agent_that_catches_everything(server, cassette):
    with GraphMind(cassette=record_shop(server, cassette)) as gm, gm.run("ticket") as run:
        gm.on("tool:pay").abort()
        with pytest.raises(AbortError, match="run 'ticket' was aborted at the before gate of tool:pay"):
            run_shop(gm, server)
        assert run.aborted.is_set()
        with pytest.raises(AbortError):
            gm.tool("other", pytest.fail)("it must not run")
    assert len(gm.requests) == 2
    assert payloads(gm, "run.finished")[0]["status"] == "aborted"


def test_an_agent_that_retries_for_ever_is_stopped():
    with pytest.raises(InvariantError, match="kept calling"), GraphMind(mode="replay") as gm:
        gm.on("tool:pay").abort()
        while True:
            with contextlib.suppress(Exception):
                gm.tool("pay", pytest.fail)("it must not run")


@needs_runner
@on_each_flavor
async def test_it_survives_the_sdks_tool_runner(flavor, server, cassette):
    def pay() -> str:
        """Pays."""
        pytest.fail("it must not run")

    server.say([use("pay"), use("pay")])
    tool = (anthropic.beta_async_tool if flavor.is_async else anthropic.beta_tool)(flavor.tool(pay))
    with GraphMind(cassette=cassette, mode="record") as gm, pytest.raises(AbortError):
        gm.on("tool:pay").abort()
        runner = gm.wrap_client(flavor.client(server)).beta.messages.tool_runner(**ask(), tools=gm.wrap_tools([tool]))
        await done(runner.until_done())
    assert len(server.requests) == 1


@on_each_flavor
async def test_it_closes_a_stream_that_is_waiting_for_the_server(flavor, server, cassette):
    reading, over, waits = threading.Event(), threading.Event(), []
    server.say(Says([text("one two three")], at={2: lambda: waits.append(over.wait(PATIENCE))}))

    class Watcher(list):
        def append(self, event):
            if event.type == "content_block_start":
                reading.set()

    with GraphMind(cassette=cassette, mode="record") as gm, gm.run("ticket"):
        gm.on("tool:stop").abort()

        async def read():
            client = gm.wrap_client(flavor.client(server))
            await listed(await done(client.messages.create(**ask(stream=True))), Watcher())

        async def stop():
            await flavor.wait(reading)
            gm.tool("stop", str)()

        outcomes = await flavor.together(read, stop)
        assert waits == []
        over.set()
    assert [type(outcome) for outcome in outcomes] == [AbortError, AbortError]
    assert gm.calls("llm:step")[0].status == "aborted"


def test_it_ends_a_replayed_stream_at_the_next_event(server):
    with GraphMind(mode="replay") as gm:
        gm.answer("one two three")
        gm.on("tool:stop").abort()
        stream = gm.wrap_client(connect(server)).messages.create(**ask(stream=True))
        next(stream)
        for action in (gm.tool("stop", str), stream.__next__):
            with pytest.raises(AbortError):
                action()


@on_each_flavor
async def test_it_releases_its_own_holds_and_spares_other_runs(flavor):
    ended = threading.Event()
    with GraphMind(mode="replay") as gm:
        work = gm.tool("work", flavor.tool(lambda name: name))
        sibling, stranger = (
            gm.hold("tool:work", where=lambda pause, name=name: pause.input["name"] == name, dwell=0, timeout=PATIENCE)
            for name in ("sibling", "stranger")
        )
        gm.on("tool:work", where=lambda pause: pause.input["name"] == "doomed").abort()

        async def doomed_run():
            async with gm.run("doomed"):
                job = gm.start(work, "sibling")
                async with flavor.entered(sibling), flavor.entered(stranger):
                    with pytest.raises(AbortError):
                        await done(work("doomed"))
                    job.add_done_callback(lambda _: ended.set())
                    await flavor.wait(ended)
                return type(job.exception())

        async def other_run():
            async with gm.run("other"):
                return await done(work("stranger")), await done(work("again"))

        assert await flavor.together(doomed_run, other_run) == [AbortError, ("stranger", "again")]


def test_it_reaches_a_nested_run_but_not_the_outer_one():
    with GraphMind(mode="replay") as gm, gm.run("outer") as outer:
        gm.on("tool:work").abort()
        work = gm.tool("work", lambda: "done")
        with pytest.raises(AbortError), gm.run("inner"):
            work()
        assert (work(), outer.aborted.is_set()) == ("done", False)
        gm.on("tool:work").abort()
        with pytest.raises(AbortError):
            work()
        with pytest.raises(AbortError), gm.run("late"):
            pytest.fail("it must not start")

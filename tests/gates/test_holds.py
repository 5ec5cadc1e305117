"""Holds, background jobs and finishing orders. Steps are ordered by signals, never by sleeping."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import anyio
import pytest

from pytest_graphmind import AbortError, GraphMind, InvariantError, ReplayError, reply, tool_use

from ..agents import payloads
from ..conftest import ask, connect
from ..flavors import PATIENCE, done, on_each_flavor

SOON = {"timeout": PATIENCE, "dwell": 0}


@pytest.fixture(autouse=True)
def no_job_is_left_behind():
    yield
    assert [thread for thread in threading.enumerate() if thread.name == "graphmind-job"] == []


@pytest.fixture
def gm():
    with GraphMind(mode="replay") as harness:
        yield harness


@on_each_flavor
async def test_a_held_step_has_no_socket_no_request_and_no_running_timeout(flavor, server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        client = gm.wrap_client(flavor.client(server))
        hold = gm.hold("llm:step", **SOON)

        async def agent():
            return (await done(client.messages.create(**ask()))).content[0].text

        async def attend():
            async with flavor.entered(hold) as pause:
                return server.connections, pause.requests, pause.input["messages"], pause.instance_id

        assert await flavor.together(agent, attend) == ["You said: Hello", (0, [], ask()["messages"], "inv_1:s0")]
        gm.assert_no_requests_during_holds()


def test_a_hold_may_outlast_the_clients_timeout(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        hold = gm.hold("llm:step", dwell=1.1, timeout=PATIENCE)
        job = gm.start(gm.wrap_client(connect(server, timeout=1, max_retries=0)).messages.create, **ask())
        with hold:
            pass
        assert job.result(PATIENCE).content[0].text == "You said: Hello"
    assert payloads(gm, "node.finished")[0]["heldMs"] >= 1100


@on_each_flavor
async def test_parallel_calls_are_held_independently(flavor, gm):
    finished = {name: threading.Event() for name in "ab"}
    work = gm.tool("work", flavor.tool(lambda name: name))
    hold = gm.hold("tool:work", where=lambda pause: pause.input == {"name": "a"}, **SOON)

    async def agent(name):
        result = await done(work(name))
        finished[name].set()
        return result

    async def attend():
        async with flavor.entered(hold) as pause:
            await flavor.wait(finished["b"])
            pause.inject("held")
            return finished["a"].is_set()

    assert await flavor.together(lambda: agent("a"), lambda: agent("b"), attend) == ["held", "b", False]


@pytest.mark.parametrize("is_async", [False, True])
def test_start_runs_an_agent_in_the_background_and_in_the_current_run(is_async, gm):
    async def double(number):
        return number * 2

    work = gm.tool("work", double if is_async else lambda number: number * 2)
    hold = gm.hold("tool:work", "after", **SOON)
    with gm.run("other"), gm.run("mine") as run:
        job = gm.start(work, number=4)
        with hold as pause:
            assert (pause.output, job.done()) == (8, False)
        assert job.result(PATIENCE) == 8
    assert {event.run_id for event in gm.events if event.payload.get("nodeId") == "tool:work"} == {run.id}


@pytest.mark.parametrize("allowed", [False, True])
def test_a_request_during_a_hold(allowed, gm, server):
    gm.answer(reply("Hi"))
    hold = gm.hold("tool:pay", allow_requests=allowed, **SOON)
    job = gm.start(gm.tool("pay", lambda: "paid"))
    complaint = r"before gate of tool:pay.* request 1 \(POST /v1/messages"
    with contextlib.nullcontext() if allowed else pytest.raises(InvariantError, match=complaint), hold as pause:
        gm.wrap_client(connect(server)).messages.create(**ask())
    assert ([request.body for request in pause.requests], job.result(PATIENCE)) == ([ask()], "paid")
    with pytest.raises(InvariantError, match=complaint):
        gm.assert_no_requests_during_holds()


def test_a_hold_that_is_never_reached_says_what_did_happen(gm):
    hold = gm.hold("tool:pay", timeout=0)
    gm.tool("look_up", lambda: None)()
    job = gm.start(lambda: 1 / 0)
    job.exception(PATIENCE)
    with pytest.raises(InvariantError, match=r"(?s)not reached.*tool:look_up call 1: ok.*ZeroDivisionError"), hold:
        pytest.fail("the block must not run")


def test_a_hold_does_not_wait_for_an_agent_that_a_miss_has_ended(server):
    with pytest.raises(ReplayError) as caught, GraphMind(mode="replay") as gm:
        hold = gm.hold("tool:pay", timeout=PATIENCE)
        gm.start(connect(server).messages.create, **ask())
        with hold:
            pytest.fail("the block must not run")
    assert "was not reached before the agent ended" in caught.value.__notes__[0]


def test_a_hold_that_nobody_can_enter_fails_even_if_the_agent_catches_it():
    with pytest.raises(InvariantError, match=r"(?s)nobody entered.*graphmind\.start"), GraphMind(mode="replay") as gm:
        gm.hold("tool:pay", timeout=0.01)
        pay = gm.tool("pay", lambda: pytest.fail("it must not run"))

        def agent():
            with contextlib.suppress(Exception):
                pay()

        agent()


def test_a_block_that_fails_approves_nothing(gm):
    hold = gm.hold("tool:pay", **SOON)
    job = gm.start(gm.tool("pay", lambda: "paid"))
    with pytest.raises(ZeroDivisionError), hold:
        raise ZeroDivisionError
    assert isinstance(job.exception(PATIENCE), AbortError)
    assert gm.calls("tool:pay")[0].executions == 0


@pytest.mark.parametrize("ending", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_end_of_the_harness_releases_a_hold(ending, is_async):
    async def pay():
        pytest.fail("it must not run")

    with pytest.raises(ending), GraphMind(mode="replay") as gm:
        hold = gm.hold("tool:pay", **SOON)
        job = gm.start(gm.tool("pay", pay if is_async else pytest.fail))
        hold.__enter__()
        raise ending
    assert isinstance(job.exception(0), AbortError)
    assert [resumed["cause"] for resumed in payloads(gm, "exec.resumed")] == ["disposed"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_a_held_task_ends_its_pause_and_spares_the_run(backend, gm):
    async def echo(value):
        return value

    async def main():
        hold, work = gm.hold("tool:echo", **SOON), gm.tool(echo)
        async with contextlib.AsyncExitStack() as stack:
            async with anyio.create_task_group() as group:
                group.start_soon(work, 1)
                await stack.enter_async_context(hold)
                group.cancel_scope.cancel()
            assert gm.stats.held == 0
        assert backend == "trio" or len(asyncio.all_tasks()) == 1
        return await work(2)

    assert anyio.run(main, backend=backend) == 2
    assert [(call.status, call.executions) for call in gm.calls("tool:echo")] == [("aborted", 0), ("ok", 1)]
    assert [resumed["cause"] for resumed in payloads(gm, "exec.resumed")] == ["cancelled"]


def test_leaving_an_async_harness_lets_its_job_finish():
    async def main():
        async with GraphMind(mode="replay") as gm:
            hold = gm.hold("tool:pay", **SOON)
            job = gm.start(gm.tool("pay", lambda: "paid"))
            async with hold:
                pass
        return job.result(0)

    assert anyio.run(main) == "paid"


def test_an_error_in_a_job_that_nobody_looked_at_fails():
    with pytest.raises(InvariantError, match="raised ZeroDivisionError"), GraphMind(mode="replay") as gm:
        gm.start(lambda: 1 / 0)


@on_each_flavor
@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
async def test_finish_in_order(flavor, order, gm):
    tools = gm.wrap_tools({name: flavor.tool(lambda name=name: 1 / (name != "b")) for name in "abc"})
    gm.finish_in_order(*(f"tool:{name}" for name in order), timeout=PATIENCE)
    seen = []

    async def agent(name):
        with contextlib.suppress(ZeroDivisionError):
            await done(tools[name]())
        seen.append(name)

    await flavor.together(*[lambda name=name: agent(name) for name in "abc"])
    assert "".join(seen) == order


def test_a_pool_sees_its_futures_complete_in_that_order(gm):
    tools = gm.wrap_tools({name: lambda name=name: name for name in "ab"})
    gm.finish_in_order("tool:b", "tool:a", timeout=PATIENCE)
    watching = threading.Event()
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(lambda tool=tool: watching.wait(PATIENCE) and tool()) for tool in tools.values()]
        completed = as_completed([pool.submit(str), *futures])
        next(completed)
        watching.set()
        assert [future.result() for future in completed] == ["b", "a"]


def test_an_impossible_order_is_an_error(gm):
    gm.finish_in_order("tool:b", "tool:a", timeout=0.01)
    with gm.raises(InvariantError, match=r"(?s)is impossible.*tool:b to return.*in parallel"):
        gm.tool("a", lambda: None)()


def test_a_call_from_a_plain_thread_joins_the_run_that_awaits_it(gm, server):
    gm.answer(*[reply(tool_use("pay", {"cents": cents})) for cents in (1, 2)])
    client, pay = gm.wrap_client(connect(server)), gm.tool("pay", lambda cents: cents)
    with gm.run("one") as one:
        client.messages.create(**ask())
        with gm.run("two") as two, ThreadPoolExecutor(1) as pool:
            client.messages.create(**ask())
            assert list(pool.map(pay, [2, 1])) == [2, 1]
    started = [event for event in gm.events if event.type == "node.started" and event.payload.kind == "tool"]
    assert [event.run_id for event in started] == [two.id, one.id]


def test_waiting_for_the_agent_inside_the_hold_is_an_error_and_not_a_hang(gm, monkeypatch):
    monkeypatch.setattr("pytest_graphmind._engine.gates.hold._BLOCK_SECONDS", 0.01)
    hold = gm.hold("tool:pay", timeout=1, dwell=0)
    with gm.raises(InvariantError, match="wait for the agent after it"):
        job = gm.start(gm.tool("pay", pytest.fail))
        with hold as pause:
            pause.abort()
            job.result(PATIENCE)

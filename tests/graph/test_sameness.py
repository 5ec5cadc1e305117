"""What must not change a graph."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_graphmind import Graph, GraphMind, reply, tool_use

from ..conftest import ask, connect
from ..server import Says, use
from .agents import TOOLS, async_loop, asynchronous, loop, travel_model
from .conftest import body

TRIP = """\
# graphmind graph 1
run trip
  step 1
    says: "Let me look."
    tool weather(city="Oslo")
      returns: {"city": "Oslo", "degrees": 4}
    tool rates(currency="NOK")
      returns: [1.25, 1.5]
    tool weather(city="Bergen")
      returns: {"city": "Bergen", "degrees": 6}
  step 2
    tool book(cents=1999, city="Oslo")
      returns: "booked Oslo for 1999"
  step 3
    says: "Oslo it is.\""""


def trip(gm, server, is_async=False, **how):
    server.respond = travel_model
    client = gm.wrap_client(connect(server, is_async))
    with gm.run("trip"):
        if is_async:
            asyncio.run(async_loop(client, gm.wrap_tools(asynchronous(TOOLS)), **how))
        else:
            loop(client, gm.wrap_tools(TOOLS), **how)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_every_kind_of_run_and_finishing_order_gives_one_graph(server, cassette, is_async, streamed):
    with GraphMind(cassette=cassette, mode="record") as recorded:
        trip(recorded, server, is_async, streamed=streamed)
    assert str(recorded.graph) == TRIP
    ids = [call.instance_id for call in recorded.calls("tool:*") if call.node != "tool:book"]
    for order in itertools.permutations(ids):
        with GraphMind(cassette=cassette) as gm:
            gm.finish_in_order(*order)
            trip(gm, server, is_async, streamed=streamed)
        finished = [event.payload.instance_id for event in gm.events if event.type == "node.finished"]
        assert tuple(name for name in finished if name in ids) == order
        assert str(gm.graph) == TRIP


def test_a_new_recording_and_its_events_file_give_the_same_graph(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as first:
        trip(first, server)
    server.say(Says(travel_model(ask()), usage={"input_tokens": 9999}))
    with GraphMind(cassette=cassette, mode="rerecord") as second:
        trip(second, server, parallel=False)
    assert first.calls("tool:book")[0].instance_id != second.calls("tool:book")[0].instance_id
    assert first.usage != second.usage
    assert first.graph == second.graph == Graph.load(cassette) == Graph.load(cassette.with_suffix(".events.ndjson"))


def test_tools_keep_the_models_order_when_they_start_in_another(scripted):
    def agent(gm, client):
        tools = gm.wrap_tools(TOOLS)
        for block in reversed(client.messages.create(**ask()).content):
            tools[block.name](**block.input)

    graph = scripted(agent, reply(tool_use("weather", {"city": "Oslo"}), tool_use("rates", {"currency": "NOK"})))
    assert body(graph.shape()) == ["step 1", "  tool weather", "  tool rates"]


def test_an_id_that_the_agent_hands_to_a_tool_is_left_out(scripted):
    def agent(gm, client):
        [block] = client.messages.create(**ask()).content
        gm.tool("pay", lambda key, note: f"paid once for {key}")(block.id, "run_away")

    assert body(scripted(agent, reply(tool_use("pay"))))[1:] == [
        '  tool pay(key="<id>", note="run_away")',
        '    returns: "paid once for <id>"',
    ]


def test_a_hold_that_proceeds_leaves_no_mark(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        hold = gm.hold("tool:book", dwell=0)
        job = gm.start(trip, gm, server)
        with hold:
            assert body(gm.graph)[-1] == "      status: held at before"
        job.result()
    assert str(gm.graph) == TRIP


def test_calls_inside_a_served_tool_do_not_set_recording_and_replay_apart(server, cassette):
    def run(mode):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            client = gm.wrap_client(connect(server))
            research = gm.tool("research", lambda: client.messages.create(**ask("Dig")).content[0].text, replay=True)
            loop(client, {"research": research})
        return gm

    server.say([use("research")])
    recorded, replayed = run("record"), run("replay")
    assert (recorded.stats.model_calls, replayed.stats.model_calls) == (3, 2)
    assert recorded.graph == replayed.graph


def echo(request):
    return reply(request["messages"][0]["content"])


def in_threads(work, names):
    for name in names:  # They never overlap, and are concurrent all the same.
        thread = threading.Thread(target=work, args=(name,))
        thread.start()
        thread.join()


def in_a_pool(work, names):
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(work, names))


def in_tasks(work, names):
    async def task(name):
        work(name)

    async def main():
        await asyncio.gather(*map(task, names))

    asyncio.run(main())


def in_trio(work, names):
    trio = pytest.importorskip("trio")

    async def task(name):
        work(name)

    async def main():
        async with trio.open_nursery() as nursery:
            for name in names:
                nursery.start_soon(task, name)

    trio.run(main)


@pytest.mark.parametrize("spread", [in_threads, in_a_pool, in_tasks, in_trio])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_concurrent_runs_are_sorted_and_stay_between_their_neighbours(scripted, spread, names):
    def agent(gm, client):
        def work(name):
            with gm.run(name):
                client.messages.create(**ask(name))

        work("z-plan")
        spread(work, names)
        work("0-summary")

    runs = [line for line in body(scripted(agent, echo)) if line.startswith("run")]
    assert runs == ["run z-plan", "run a", "run b", "run 0-summary"]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_an_async_orchestrator_keeps_its_order_outside_any_run(scripted, names):
    def agent(gm, _):
        async def note(name):
            gm.tool(name, lambda: None)()

        async def main():
            await note("plan")
            await asyncio.gather(*map(note, names))
            await note("0-summary")

        asyncio.run(main())

    assert body(scripted(agent).shape()) == ["tool plan", "tool a", "tool b", "tool 0-summary"]


def test_a_background_job_is_placed_where_it_was_started_not_where_it_ran(scripted):
    def agent(gm, _, job_first):
        go = threading.Event()
        background, foreground = gm.tool("background", lambda: 1), gm.tool("foreground", lambda: 2)
        job = gm.start(lambda: go.wait(5) and background())
        if job_first:
            go.set()
            job.result()
        foreground()
        go.set()

    early, late = (scripted(lambda *given, first=first: agent(*given, first)) for first in (True, False))
    assert body(early.shape()) == body(late.shape()) == ["tool background", "tool foreground"]


def test_a_conversation_that_moves_between_tasks_keeps_its_order(scripted):
    def agent(gm, client):
        request = ask()

        def turn(_):
            answer = client.messages.create(**request)
            request["messages"] += [{"role": "assistant", "content": answer.content}, *ask()["messages"]]

        in_tasks(turn, "12")

    assert body(scripted(agent, "z", "a")) == ["step 1", '  says: "z"', "step 2", '  says: "a"']


def test_what_is_hidden_does_not_decide_the_order(scripted):
    def agent(gm, _, tickets):
        work = gm.tool("work", lambda a_ticket, name: None)
        in_threads(lambda name: work(tickets["ab".index(name)], name), "ab")

    one, other = (scripted(lambda *given, ids=ids: agent(*given, ids)) for ids in ("12", "21"))
    assert one != other
    assert one.hide(arguments=["a_ticket"]) == other.hide(arguments=["a_ticket"])

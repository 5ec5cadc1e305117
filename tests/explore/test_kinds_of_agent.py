"""However a correct agent is built, it raises no alarm, and a bug in it is still found."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import anthropic
import anyio
import pytest

from pytest_graphmind import GraphMind, InvariantError, reply, tool_use

from ..conftest import MODEL, ask, connect, needs_runner
from ..example import support
from ..record_example import support_model
from ..server import use
from . import agents
from .conftest import API, ORDER, TOOL, TRANSPORT, as_async


@pytest.mark.parametrize("on_text", [None, len], ids=["plain", "streamed"])
def test_the_example_agent(shop, on_text):
    shop.server.respond, client = support_model, connect(shop.server)

    def scenario(gm):
        tools = gm.wrap_tools(support.TOOLS, replay=["issue_refund"])
        with gm.run("handle-ticket"):
            support.handle(gm.wrap_client(client), tools, support.TICKET, on_text)
        gm.assert_at_most_once("tool:issue_refund")

    report = shop.explore(scenario, ["order", "broken-stream"])
    assert report.covered["order"] == 2
    assert ("broken-stream" in report.covered) == bool(on_text)
    assert report.left_out == ()


async def in_a_task_group(client, tools, bug=False):
    messages = [{"role": "user", "content": "Buy me a teapot."}]
    while True:
        answer = await client.messages.create(**agents.request(messages))
        if not (calls := [block for block in answer.content if block.type == "tool_use"]):
            return
        results = {}

        async def run(call, results=results):
            try:
                results[call.id] = await tools[call.name](**call.input)
            except TimeoutError as error:
                if bug:
                    return error.seconds
                raise

        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(run, call)
        content = [agents.ok(call.id, results[call.id]) for call in calls]
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": content}]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_inside_a_running_loop_with_exception_groups(shop, backend):
    shop.record(shop.scenario(in_a_task_group))
    backends = set()

    async def agent(*arguments):
        backends.add(anyio.lowlevel.current_token().backend_class.__name__.lower())
        await in_a_task_group(*arguments)

    async def test():
        return shop.explore(shop.scenario(agent), [*ORDER, "cancel"]), shop.finding(shop.scenario(agent, True), TOOL)

    report, found = anyio.run(test, backend=backend)
    assert backends == {f"{backend}backend"}
    assert report.covered["order"] == 2
    assert "AttributeError: 'TimeoutError' object has no attribute 'seconds'" in str(found)


def test_sync_tools_that_asyncio_gathers_from_threads(shop):
    client = connect(shop.server)

    def scenario(gm):
        tools = gm.wrap_tools(agents.TOOLS)

        async def act(calls):
            values = await asyncio.gather(*(asyncio.to_thread(tools[call.name], **call.input) for call in calls))
            return [agents.ok(call.id, value) for call, value in zip(calls, values, strict=True)]

        agents.loop(gm.wrap_client(client), tools, act=lambda calls: asyncio.run(act(calls)))

    assert shop.explore(scenario, ORDER).covered["order"] == 2


@pytest.mark.parametrize(("workers", "possible", "tried"), [(None, 1, 3), (1, 1, 3), (2, 3, 6), (3, 6, 6)])
def test_only_possible_orders_count_and_few_others_are_tried(shop, workers, possible, tried):
    uses = [use("stock", item=item) for item in "abc"]
    shop.server.respond = lambda body: uses if len(body["messages"]) == 1 else "Done."

    def agent(client, tools):
        with ThreadPoolExecutor(workers or 1) as pool:
            each = pool.map if workers else map
            agents.loop(client, tools, act=lambda calls: list(each(lambda call: agents.use_tool(tools, call), calls)))

    report = shop.explore(shop.scenario(agent), ORDER)
    assert report.covered["order"] == possible
    assert report.runs - 1 - sum(report.covered.values()) + possible <= tried


def test_many_parallel_tools_say_which_orders_were_left_out(server):
    client = connect(server, is_async=True)

    async def scenario(gm):
        gm.answer(reply(*(tool_use("stock", {"item": number}) for number in range(6))), "Done.")
        await in_a_task_group(gm.wrap_client(client), gm.wrap_tools({"stock": as_async(agents.stock)}))

    with GraphMind(mode="replay") as gm:
        report = gm.explore(scenario, mishaps=ORDER)
    assert report.covered["order"] == 12
    assert "orders of 6 tools" in report.left_out[0]


def test_results_listed_as_they_finish_stay_on_the_recording(shop):
    answers = []

    def agent(client, tools):
        def act(calls):
            with ThreadPoolExecutor() as pool:
                return [each.result() for each in as_completed(pool.submit(agents.use_tool, tools, c) for c in calls)]

        answers.append(agents.loop(client, tools, act=act))

    scenario = shop.scenario(agent)
    shop.explore(scenario, ORDER)
    for order in (("tool:stock", "tool:price"), ("tool:price", "tool:stock")):
        with GraphMind(base=shop.cassette) as gm:
            gm.finish_in_order(*order)
            gm.answer("Off the recording.", stand_in=True)
            scenario(gm)
        assert answers[-1] == "It is yours."
        sent = [block["tool_use_id"] for block in gm.requests[1].body["messages"][-1]["content"]]
        assert sent == [gm.calls(node)[0].instance_id for node in order]


@pytest.mark.parametrize(
    ("first", "second", "render", "crossed"),
    [
        ({"city": "Köln"}, {"city": "Genève"}, lambda a, b: (json.dumps(b), json.dumps(a)), True),
        ("sunny", "wet", lambda a, b: (f"It is {b}.", f"It is {a}."), True),
        (1, 12, lambda a, b: (str(b), str(b)), True),
        (1, 12, lambda a, b: (str(a), str(b)), False),
        (None, "4471", lambda a, b: ("Order 4471 is noted.", b), False),
        ("a", "b", lambda a, b: (f"{a} {b}", f"{a} {b}"), False),
        ("same", "same", lambda a, b: (b, a), False),
    ],
)
def test_crossed_results_are_told_from_reworded_ones(server, first, second, render, crossed):
    def run():
        with GraphMind(mode="replay") as gm:
            gm.finish_in_order("tool:one", "tool:two")
            gm.answer(reply(tool_use("one"), tool_use("two")))
            gm.answer("Done.", stand_in=True)
            tools = gm.wrap_tools({"one": lambda: first, "two": lambda: second})

            def act(calls):
                texts = render(tools["one"](), tools["two"]())
                return [{**agents.ok(call.id, ""), "content": text} for call, text in zip(calls, texts, strict=True)]

            return agents.loop(gm.wrap_client(connect(server)), tools, act=act)

    if crossed:
        with pytest.raises(InvariantError, match="result of tool:two call 1 as that of tool:one call 1"):
            run()
    else:
        assert run() == "Done."


def test_half_a_call_is_found_with_no_assertion_and_no_served_tool(shop):
    scenario = shop.scenario(agents.acts_on_half_a_stream, True, served=())
    found = shop.finding(scenario, ["broken-stream"])
    assert "broke off inside that call" in str(found)
    with pytest.raises(InvariantError, match="broke off inside that call"):
        shop.reproduce(found.script, scenario)


@needs_runner
@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_tool_runner(shop, stream):
    shop.server.respond = lambda body: [use("price", item="teapot")] if len(body["messages"]) == 1 else "Done."
    client = connect(shop.server)

    @anthropic.beta_tool
    def price(item: str) -> str:
        """What an item costs."""
        return "1999"

    def scenario(gm):
        messages = gm.wrap_client(client).beta.messages
        messages.tool_runner(**ask(), tools=gm.wrap_tools([price]), stream=stream).until_done()
        gm.assert_at_most_once("tool:price")

    report = shop.explore(scenario, TOOL)
    assert report.covered["tool-error"] == 5
    assert report.left_out == ()


def test_an_agent_that_forces_a_tool_is_never_given_plain_text(shop):
    turns = [[use("price", item="teapot")], [use("charge", item="teapot")]]
    shop.server.respond = lambda body: turns[len(body["messages"]) // 2]

    def agent(client, tools):
        messages = [{"role": "user", "content": "What does it cost?"}]
        while True:
            [call] = client.messages.create(**agents.request(messages), tool_choice={"type": "any"}).content
            if call.name == "charge":
                return call.input["item"]
            messages += [{"role": "assistant", "content": [call]}]
            messages += [{"role": "user", "content": [agents.use_tool(tools, call)]}]

    assert shop.explore(shop.scenario(agent), TOOL).covered["tool-error"] == 5


def test_an_agent_that_falls_back_on_another_model(shop):
    def agent(client, tools):
        def think(messages):
            try:
                return client.messages.create(**agents.request(messages)).content
            except anthropic.APIError:
                return client.messages.create(**agents.request(messages) | {"model": f"{MODEL}-small"}).content

        agents.loop(client, tools, think=think)

    assert shop.explore(shop.scenario(agent), API).covered["api-error"] == 39


def test_a_sub_agent_inside_a_tool(shop):
    shop.server.respond = lambda body: agents.model(body) if "tools" in body else "Seven."
    real = connect(shop.server)

    def scenario(gm):
        client = gm.wrap_client(real)

        def stock(item):
            with gm.run("clerk"):
                return client.messages.create(**ask(item)).content[0].text

        with gm.run("shop"):
            agents.loop(client, gm.wrap_tools({**agents.TOOLS, "stock": stock}))

    assert shop.explore(scenario, API).covered["api-error"] >= 4 * 7


def test_a_hold_that_a_fault_keeps_the_agent_from(shop):
    client, approved = connect(shop.server), []

    def scenario(gm):
        hold = gm.hold("tool:charge", dwell=0, timeout=60)
        job = gm.start(agents.loop, gm.wrap_client(client), gm.wrap_tools(agents.TOOLS))
        with hold as pause:
            approved.append(pause.input)
        job.result()

    report = shop.explore(scenario, TRANSPORT)
    assert 1 < len(approved) < report.runs


def test_a_tool_left_running_ends_before_the_next_run(shop):
    running, client = [], connect(shop.server)
    pool = ThreadPoolExecutor()

    def scenario(gm):
        assert running == []
        started, gave_up = threading.Event(), threading.Event()

        def background():
            running.append(1)
            started.set()
            gave_up.wait(5)
            running.pop()

        job = pool.submit(gm.tool("background", background))
        job.add_done_callback(lambda _: started.set())
        started.wait(5)
        try:
            gm.wrap_client(client).messages.create(**ask())
        finally:
            gave_up.set()

    with pool:
        with GraphMind(cassette=shop.cassette, mode="record") as gm:
            scenario(gm)
            pool.submit(int).result()
            while gm.calls("tool:background")[0].status is None:
                threading.Event().wait(0.001)
        assert shop.explore(scenario, API).covered["api-error"] == 7

"""A replay behaves as the live run did."""

import copy
import random
import threading

import anthropic
import anyio
import pytest

from pytest_graphmind import AbortError, GraphMind, ReplayError, UsageError, http_error, reply, timeout, tool_use

from ..conftest import KEY, ask, connect
from ..server import Says, error, text

WORDS = "one two three four five six seven eight"
backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


@backends
@pytest.mark.parametrize("streamed", [False, True])
def test_other_tasks_run_before_a_response_and_between_events(server, backend, streamed):
    trace = []

    async def chat(name):
        trace.append(name)
        answer = await connect(server, is_async=True).messages.create(**ask(stream=streamed))
        trace.extend([name] if not streamed else [])
        if streamed:
            async for _ in answer:
                trace.append(name)

    async def both():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(chat, "a")
            tasks.start_soon(chat, "b")

    with GraphMind(mode="replay") as gm:
        gm.answer(lambda body: WORDS)
        anyio.run(both, backend=backend)
    assert sorted(trace[:2]) == ["a", "b"]
    assert "aaaaa" not in "".join(trace) and "bbbbb" not in "".join(trace)


@backends
def test_a_stop_button_records_and_replays_the_same_graph(server, cassette, backend):
    stopped = threading.Event()
    server.say(Says([text(WORDS)], at={3: lambda: stopped.wait(20)}))

    async def stop_after_a_while():
        async def chat():
            async with connect(server, is_async=True).messages.stream(**ask()) as stream:
                async for _ in stream.text_stream:
                    began.set()

        began = anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(chat)
            await began.wait()
            await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()

    graphs = []
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            anyio.run(stop_after_a_while, backend=backend)
        stopped.set()
        graphs.append(gm.graph)
    assert graphs[0] == graphs[1]


def test_a_stream_that_is_not_abandoned_again_misses(server, cassette, monkeypatch):
    monkeypatch.setattr("pytest_graphmind._engine.calls.sources._LEAVING_SECONDS", 0.01)
    with GraphMind(cassette=cassette, mode="record"), connect(server).messages.create(**ask(stream=True)) as stream:
        next(stream)
    with pytest.raises(ReplayError, match="reads further"), GraphMind(cassette=cassette):
        list(connect(server).messages.create(**ask(stream=True)))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("decision", "total"), [("proceed", 13), ("abort", 4)])
def test_a_stream_is_held_after_so_many_events(server, is_async, decision, total):
    events = []

    def read():
        events.extend(connect(server).messages.create(**ask(stream=True)))

    async def read_async():
        async for event in await connect(server, is_async=True).messages.create(**ask(stream=True)):
            events.append(event)

    with GraphMind(mode="replay") as gm:
        gm.answer(WORDS)
        hold = gm.hold("llm:step", "stream", after=4)
        job = gm.start(read_async if is_async else read)
        with hold as pause:
            assert (len(events), pause.point, pause.output["content"][0]["text"]) == (4, "stream", "one two")
            getattr(pause, decision)()
        assert (job.exception(20) is None, len(events)) == (decision == "proceed", total)
    assert [event.payload.point for event in gm.events if event.type == "exec.paused"] == ["after"]


@pytest.mark.parametrize(
    "arguments", [("llm:step", "stream", None), ("tool:a", "stream", 1), ("llm:step", "before", 1)]
)
def test_only_a_steps_stream_takes_after(arguments):
    with GraphMind(mode="replay") as gm, pytest.raises(UsageError, match="after=N"):
        gm.hold(*arguments[:2], after=arguments[2])


def test_a_stalled_stream_replays_as_a_timeout_and_can_be_planted(server, cassette):
    over = threading.Event()
    server.say(Says([text(WORDS)], at={3: lambda: over.wait(20)}))

    def stalls():
        events = []
        with pytest.raises(Exception) as raised:
            events.extend(connect(server, timeout=1, max_retries=0).messages.create(**ask(stream=True)))
        return len(events), type(raised.value)

    with GraphMind(cassette=cassette, mode="record"):
        live = stalls()
    over.set()
    assert "Timeout" in live[1].__name__
    with GraphMind(cassette=cassette):
        assert stalls() == live
    with GraphMind(mode="replay") as gm:
        gm.answer(WORDS)
        gm.fail("llm:step", timeout(after=3))
        assert stalls() == live


@pytest.mark.parametrize("is_async", [False, True])
def test_event_hooks_fire_for_each_attempt(server, cassette, is_async):
    seen = []

    def note(subject):
        seen.append(getattr(subject, "status_code", "sent"))

    async def note_async(subject):
        note(subject)

    hooks = {event: [note_async if is_async else note] for event in ("request", "response")}
    server.say(error(500), "Hi")
    for mode in ("record", "replay"):
        http = (anthropic.DefaultAsyncHttpxClient if is_async else anthropic.DefaultHttpxClient)(event_hooks=hooks)
        client = connect(server, is_async, http_client=http)
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.fail("llm:step", http_error(529))
            gm.start(client.messages.create, **ask()).result(20)
        assert seen == ["sent", 529, "sent", 500, "sent", 200]
        seen.clear()


def test_a_retry_leaves_a_seeded_agent_as_it_was(server, cassette):
    server.say(error(529, headers={"retry-after-ms": "0"}))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode):
            random.seed(0)
            connect(server).messages.create(**ask())
            assert random.random() == random.Random(0).random()


def test_a_copy_of_a_wrapped_client_keeps_its_own_settings(server):
    with GraphMind(mode="replay", capture=False) as gm:
        gm.answer("Hi")
        gm.fail("llm:step", http_error(529))
        impatient = copy.copy(client := gm.wrap_client(connect(server)))
        impatient.max_retries = 0
        with pytest.raises(anthropic.APIStatusError):
            impatient.messages.create(**ask())
        assert client.messages.create(**ask()).content[0].text == "Hi"
    assert (type(impatient), impatient.api_key, server.connections) == (anthropic.Anthropic, KEY, 0)


def test_a_tool_that_is_approved_in_a_later_run_keeps_the_models_id(server):
    with GraphMind(mode="replay") as gm:
        gm.answer(reply(tool_use("pay", {"cents": 5}, id="asked")))
        pay = gm.tool("pay", lambda cents: cents)
        with gm.run("chat"):
            connect(server).messages.create(**ask())
        with gm.run("approve"):
            pay(cents=7), pay(cents=5), pay(cents=5)
    assert [call.instance_id for call in gm.calls("tool:pay")] == ["call_1", "asked", "call_3"]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_abort_ends_a_plain_request_in_flight(server, is_async):
    arrived, over = threading.Event(), threading.Event()
    server.respond = lambda body: arrived.set() or (over.wait(60) and "Too late.")
    with GraphMind(mode="live") as gm, gm.run("ticket"):
        gm.on("tool:stop").abort()
        job = gm.start(gm.wrap_client(connect(server, is_async)).messages.create, **ask())
        assert arrived.wait(20)
        with pytest.raises(AbortError):
            gm.tool("stop", int)()
        try:
            assert isinstance(job.exception(20), AbortError)
        finally:
            over.set()


def test_tokens_go_out_without_waiting_for_the_next_delta(server):
    flushed, waited = threading.Event(), []
    server.say(Says([text(WORDS)], at={3: lambda: waited.append(flushed.wait(10))}))
    with GraphMind(mode="live") as gm:
        gm._session.journal.log.sinks.append(lambda event: event.type == "node.token" and flushed.set())
        list(gm.wrap_client(connect(server)).messages.create(**ask(stream=True)))
    assert waited == [True]


def test_deadlines_pass_under_a_frozen_clock(run):
    pytest.importorskip("freezegun")
    source = """
    from freezegun import freeze_time

    @pytest.fixture(scope="module", autouse=True)
    def frozen():
        with freeze_time("2024-01-01"):
            yield

    def test_explore(graphmind):
        with pytest.raises(InvariantError, match="had not ended"):
            graphmind.explore(lambda gm: threading.Event().wait(), timeout=0.2)

    def test_holds(graphmind):
        async def pay(): return 1
        async def main():
            hold = graphmind.hold("tool:pay")
            task = asyncio.create_task(graphmind.tool(pay)())
            async with hold: pass
            assert await task == 1
            with pytest.raises(InvariantError, match="not reached"):
                async with graphmind.hold("tool:pay", timeout=0.1): pass
        asyncio.run(main())
    """
    run(source, apart=True).assert_outcomes(passed=2)

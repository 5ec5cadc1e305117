"""Every way of sending a request is recorded once, and replays without a key or a socket."""

import gc
import inspect
import json
import threading
import weakref

import anthropic
import pydantic
import pytest

from pytest_graphmind import GraphMind, ReplayError, UnsupportedClientError

from ..agents import payloads, sources
from ..conftest import ask, connect, needs_runner, needs_threads
from ..flavors import PATIENCE, done, listed, on_each_flavor
from ..server import Says, error, text, use


async def create(flavor, client):
    return (await done(client.messages.create(**ask()))).to_dict()


async def raw_stream(flavor, client):
    return [event.to_dict() for event in await listed(await done(client.messages.create(**ask(stream=True))))]


async def stream_helper(flavor, client):
    async with flavor.entered(client.messages.stream(**ask())) as stream:
        return await listed(stream.text_stream), (await done(stream.get_final_message())).stop_reason


async def beta(flavor, client):
    return (await done(client.beta.messages.create(**ask(betas=["synthetic-2026"])))).to_dict()


async def raw_response(flavor, client):
    response = await done(client.messages.with_raw_response.create(**ask()))
    return response.headers["request-id"], (await done(response.parse())).to_dict()


async def streaming_response(flavor, client):
    async with flavor.entered(client.with_streaming_response.messages.create(**ask())) as response:
        return await done(response.json())


async def with_options(flavor, client):
    return await create(flavor, client.with_options(max_retries=5).copy(timeout=9))


class Colour(pydantic.BaseModel):
    name: str


async def parse(flavor, client):
    argument = "output_format" if "output_format" in inspect.signature(client.messages.parse).parameters else "schema"
    return (await done(client.messages.parse(**ask(), **{argument: Colour}))).parsed_output


WAYS = [create, raw_stream, stream_helper, beta, raw_response, streaming_response, with_options]


@on_each_flavor
@pytest.mark.parametrize("way", [*WAYS, pytest.param(parse, marks=needs_runner)])
@pytest.mark.parametrize("captured", [False, True], ids=["wrapped", "captured"])
async def test_gives_the_same_live_recording_and_replaying(flavor, way, captured, server, cassette):
    def say():
        server._numbers = iter([1])
        server.say('{"name": "blü ☃"}')

    def client_of(gm, **options):
        client = flavor.client(server, **options)
        return client if captured else gm.wrap_client(client)

    say()
    live = await way(flavor, flavor.client(server))
    say()
    with GraphMind(cassette=cassette, mode="record", capture=captured) as gm:
        assert await way(flavor, client_of(gm)) == live
    assert sources(gm) == ["live"]
    assert server.requests[0].body == server.requests[1].body
    assert server.requests[0].headers == server.requests[1].headers

    with GraphMind(cassette=cassette, capture=captured) as gm:
        assert await way(flavor, client_of(gm, api_key=None)) == live
    assert sources(gm) == ["recorded"]
    assert [call.status for call in gm.calls("llm:step")] == ["ok"]
    assert server.connections == 2


def test_wrapping_leaves_the_users_client_alone(server, cassette):
    client = connect(server, max_retries=4, default_headers={"x-team": "a"})
    with GraphMind(cassette=cassette) as gm, gm.wrap_client(client) as wrapped:
        assert type(wrapped) is anthropic.Anthropic
        assert (wrapped.max_retries, wrapped.default_headers["x-team"]) == (4, "a")
    client.messages.create(**ask())
    assert (len(server.requests), gm.requests) == (1, [])


def test_a_client_that_is_wrapped_twice_and_captured_is_gated_once(server, cassette):
    with GraphMind(cassette=cassette, mode="record", capture=True) as gm:
        gm.wrap_client(gm.wrap_client(connect(server))).messages.create(**ask())
    assert (len(gm.calls("llm:step")), len(server.requests)) == (1, 1)


def test_other_endpoints_are_replayed_but_are_not_nodes(server, cassette):
    def agent(gm):
        client = gm.wrap_client(connect(server))
        request = {name: value for name, value in ask().items() if name != "max_tokens"}
        return client.messages.count_tokens(**request).input_tokens, list(client.models.list(limit=2))

    with GraphMind(cassette=cassette, mode="record") as gm:
        recorded = agent(gm)
    with GraphMind(cassette=cassette) as gm:
        assert agent(gm) == recorded
    assert (len(server.requests), sources(gm), gm.calls("llm:step")) == (2, ["recorded"] * 2, [])


@on_each_flavor
async def test_recorded_errors_go_through_the_sdks_retries_without_sleeping(flavor, server, cassette):
    server.say(error(529, "overloaded_error"), "At last.", error(400, "invalid_request_error", "too long"))

    async def agent(client):
        assert (await create(flavor, client))["content"][0]["text"] == "At last."
        with pytest.raises(anthropic.BadRequestError, match="too long"):
            await create(flavor, client)

    with GraphMind(cassette=cassette, mode="record") as gm:
        await agent(gm.wrap_client(flavor.client(server)))
    client = flavor.client(server)
    client._calculate_retry_timeout = lambda *_: pytest.fail("replay must not wait")
    with GraphMind(cassette=cassette) as gm:
        await agent(gm.wrap_client(client))
    assert (len(server.requests), len(gm.requests)) == (3, 3)
    assert [call.status for call in gm.calls("llm:step")] == ["ok", "error"]


@on_each_flavor
async def test_a_stream_stays_a_stream_while_recording(flavor, server, cassette):
    seen, waits = threading.Event(), []
    server.say(Says([text("one two three")], at={1: lambda: waits.append(seen.wait(PATIENCE))}))

    class Watcher(list):
        def append(self, event):
            seen.set()

    with GraphMind(cassette=cassette, mode="record") as gm:
        client = gm.wrap_client(flavor.client(server))
        await listed(await done(client.messages.create(**ask(stream=True))), Watcher())
    assert waits == [True]


@on_each_flavor
async def test_a_stream_that_the_server_cut_is_cut_again(flavor, server, cassette):
    server.say(Says([text("one two three four")], cut_after=4))
    outcomes = []
    for mode in ("record", "replay"):
        events = []
        with GraphMind(cassette=cassette, mode=mode) as gm, pytest.raises(Exception, match=r"(?i)connection") as cut:
            client = gm.wrap_client(flavor.client(server))
            await listed(await done(client.messages.create(**ask(stream=True))), events)
        outcomes.append((events, cut.type))
    assert outcomes[0] == outcomes[1]
    assert (len(events), len(server.requests)) == (4, 1)


def test_an_abandoned_stream_replays_only_as_far_as_it_was_read(server, cassette):
    def first_events(gm, count):
        with gm.wrap_client(connect(server)).messages.create(**ask("word " * 30, stream=True)) as stream:
            return [next(stream).type for _ in range(count)]

    with GraphMind(cassette=cassette, mode="record") as gm:
        recorded = first_events(gm, 3)
    with GraphMind(cassette=cassette) as gm:
        assert first_events(gm, 3) == recorded
    with pytest.raises(ReplayError, match="closed early"), GraphMind(cassette=cassette) as gm:
        first_events(gm, 9)


def test_a_compressed_reply_is_stored_as_text(server, cassette):
    server.say(Says([text("squeezed words")], gzipped=True))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text == "squeezed words"
    assert "squeezed words" in cassette.read_text()


class GoesItsOwnWay(anthropic.Anthropic):
    def request(self, cast_to, options, **_):
        return self._client.post("/v1/messages", json=options.json_data)


@pytest.mark.parametrize("build", [lambda server: object(), lambda server: connect(server, cls=GoesItsOwnWay)])
def test_a_client_that_cannot_be_intercepted_is_refused(build, server, cassette):
    with GraphMind(cassette=cassette) as gm, pytest.raises(UnsupportedClientError, match="cannot intercept"):
        gm.wrap_client(build(server))
    assert server.connections == 0


def runner_options(threads):
    return {} if threads is None else {"thread": threads}


@needs_runner
@on_each_flavor
@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("threads", [None, pytest.param(False, marks=needs_threads)], ids=["default", "no-threads"])
async def test_the_tool_runner(flavor, streamed, threads, server, cassette):
    ran = []

    def add(a: int, b: int) -> str:
        """Adds two numbers."""
        ran.append((a, b))
        return str(a + b)

    tool = (anthropic.beta_async_tool if flavor.is_async else anthropic.beta_tool)(flavor.tool(add))
    server.say([use("add", a=1, b=2), use("add", a=3, b=4)], [use("add", a=3, b=7)], "It is 10.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            tools = gm.wrap_tools([tool], replay=True)
            messages = gm.wrap_client(flavor.client(server)).beta.messages
            runner = messages.tool_runner(**ask(), tools=tools, stream=streamed, **runner_options(threads))
            assert (await done(runner.until_done())).content[0].text == "It is 10."
        assert [call.instance_id for call in gm.calls("llm:step")] == ["inv_1:s0", "inv_1:s1", "inv_1:s2"]
        assert [(call.instance_id, call.output) for call in gm.calls("tool:add")] == [
            ("toolu_synthetic_1_0", "3"),
            ("toolu_synthetic_1_1", "7"),
            ("toolu_synthetic_2_0", "10"),
        ]
        assert len(payloads(gm, "graph.hint")) == 1
    assert (len(ran), len(server.requests)) == (3, 3)
    assert json.dumps(server.requests[0].body["tools"]).count("Adds two numbers") == 1


@needs_threads
def test_a_thread_that_expired_while_recording_replays(server, cassette):
    @anthropic.beta_tool
    def forget() -> str:
        """Makes the server lose its threads."""
        server.threads.clear()
        return "gone"

    server.say([use("forget")], "Still here.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            runner = gm.wrap_client(connect(server)).beta.messages.tool_runner(**ask(), tools=gm.wrap_tools([forget]))
            assert runner.until_done().content[0].text == "Still here."
        assert [request.body["thread"]["type"] for request in gm.requests] == ["create", "continue", "create"]
        assert {call.instance_id.partition(":")[0] for call in gm.calls("llm:step")} == {"inv_1"}
    assert len(server.requests) == 3


def test_a_client_that_the_app_wrapped_for_the_debugger_does_not_go_live_in_a_test(server, cassette):
    with GraphMind() as app:
        client = app.wrap_client(connect(server))
        with pytest.raises(ReplayError, match="does not exist"), GraphMind(cassette=cassette, capture=True):
            client.messages.create(**ask())
        assert server.connections == 0
        assert client.messages.create(**ask()).content[0].text == "You said: Hello"


@on_each_flavor
async def test_a_finished_call_lets_go_of_its_request_at_once(flavor, server):
    """Each holds a copy of the history, which in a long loop must not wait for the garbage collector."""
    with GraphMind(mode="replay") as gm:
        gm.answer("Hi")
        client = gm.wrap_client(connect(server, flavor.is_async))
        gc.disable()
        try:
            response = await done(client.messages.with_raw_response.create(**ask()))
            request = weakref.ref(response.http_request)
            del response
            assert request() is None
        finally:
            gc.enable()

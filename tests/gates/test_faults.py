"""A planted fault looks to the SDK like the real thing, which a loopback server does beside it."""

import contextlib
import socket
import threading

import anthropic
import pytest

from pytest_graphmind import (
    GraphMind,
    InvariantError,
    connection_error,
    cut_stream,
    http_error,
    reply,
    stream_error,
    timeout,
)

from ..agents import TOOLS, record_shop, run_shop, sources
from ..conftest import ask, connect
from ..flavors import PATIENCE, done, listed, on_each_flavor
from ..server import Raw, Says, error, sse, stream_events, text


async def failure(client, streamed=False):
    """What the caller can tell: the events that arrived, the error and its cause."""
    events = []
    with pytest.raises(Exception, match=r".") as raised:
        await listed(await done(client.messages.create(**ask(stream=streamed))), events)
    found = raised.value
    kinds = [event.type for event in events]
    cause = type(found.__cause__) if isinstance(found, anthropic.APIError) else None
    return kinds, type(found), cause, getattr(found, "status_code", None)


async def planted(flavor, server, fault, streamed=False):
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", fault)
        if streamed:
            gm.answer(reply("one two three"))
        return await failure(gm.wrap_client(flavor.client(server, max_retries=0)), streamed)


@on_each_flavor
@pytest.mark.parametrize("status", [400, 401, 404, 413, 429, 500, 529])
async def test_http_error(flavor, status, server):
    server.say(error(status))
    assert await planted(flavor, server, http_error(status)) == await failure(flavor.client(server, max_retries=0))


@on_each_flavor
async def test_connection_error(flavor, server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        real = await failure(flavor.client(server, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}", max_retries=0))
    assert await planted(flavor, server, connection_error()) == real


@on_each_flavor
async def test_timeout(flavor, server):
    over = threading.Event()
    server.respond = lambda body: over.wait(PATIENCE) and "Too late."
    real = await failure(flavor.client(server, max_retries=0, timeout=anthropic.Timeout(PATIENCE, read=0.01)))
    over.set()
    assert await planted(flavor, server, timeout()) == real


@on_each_flavor
@pytest.mark.parametrize("after", [0, 3])
async def test_cut_stream(flavor, after, server):
    server.say(Says([text("one two three")], cut_after=after))
    real = await failure(flavor.client(server, max_retries=0), streamed=True)
    assert await planted(flavor, server, cut_stream(after=after), streamed=True) == real


@on_each_flavor
async def test_stream_error(flavor, server):
    events = list(stream_events(server._message(Says([text("one two three")]), {})))[:3]
    events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    server.say(Raw(200, b"".join(map(sse, events)), {"content-type": "text/event-stream"}))
    real = await failure(flavor.client(server, max_retries=0), streamed=True)
    assert await planted(flavor, server, stream_error(after=3), streamed=True) == real


@on_each_flavor
@pytest.mark.parametrize(
    "fault", [http_error(429, retry_after=50), connection_error(), timeout(), cut_stream(), stream_error()], ids=repr
)
async def test_the_sdks_retries_absorb_two_without_sleeping(flavor, fault, server):
    client = flavor.client(server)
    client._calculate_retry_timeout = lambda *_: pytest.fail("it must not wait")
    with GraphMind(mode="replay") as gm:
        gm.answer("Hi")
        gm.fail("llm:step", fault, times=2)
        assert (await done(gm.wrap_client(client).messages.create(**ask()))).content[0].text == "Hi"
    assert (sources(gm), len(gm.calls("llm:step")), server.connections) == (["fault", "fault", "scripted"], 1, 0)


def test_a_lasting_fault_strikes_only_its_call(server, cassette):
    with GraphMind(cassette=record_shop(server, cassette)) as gm, pytest.raises(anthropic.APIStatusError, match="Over"):
        gm.fail("llm:step", http_error(529), call=2, times=None)
        run_shop(gm, server)
    assert sources(gm) == ["recorded", "fault", "fault", "fault"]


@pytest.mark.parametrize("fault", [cut_stream(after=3), stream_error(after=999)], ids=repr)
def test_a_fault_uses_up_no_reply_and_is_not_saved(fault, server, cassette):
    def read(client):
        with client.messages.stream(**ask()) as stream:
            return stream.get_final_text()

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.fail("llm:step", fault)
            client = gm.wrap_client(connect(server))
            with pytest.raises(Exception, match=r"(?i)connection|overloaded"):
                read(client)
            assert read(client) == "You said: Hello"
    with GraphMind(cassette=cassette) as gm:
        assert read(gm.wrap_client(connect(server))) == "You said: Hello"
    assert len(server.requests) == 1


@pytest.mark.parametrize("after_body", [False, True])
def test_a_tool_fails_in_place_of_its_body_or_after_it(after_body):
    ran, planted_error = [], TimeoutError("slow")
    with GraphMind(mode="replay") as gm:
        gm.fail("tool:pay", planted_error, call=2, after_body=after_body)
        pay = gm.tool("pay", ran.append)
        pay(1)
        with pytest.raises(TimeoutError) as raised:
            pay(2)
        pay(3)
    assert raised.value is planted_error
    assert ran == ([1, 2, 3] if after_body else [1, 3])


def test_a_retried_served_tool_gets_its_result_again_and_the_run_stays_on_its_recording(server, cassette):
    with GraphMind(cassette=record_shop(server, cassette, replay=["pay"])) as gm:
        gm.fail("tool:pay", TimeoutError(), after_body=True)
        gm.on("tool:pay", "error").retry()
        assert run_shop(gm, server, {**TOOLS, "pay": pytest.fail}) == "Paid."
    assert sources(gm) == ["recorded"] * 3


def test_an_agent_that_retries_a_lasting_fault_for_ever_is_stopped():
    with pytest.raises(InvariantError, match="kept trying"), GraphMind(mode="replay") as gm:
        gm.fail("tool:pay", TimeoutError, times=None)
        pay = gm.tool("pay", str)
        while True:
            with contextlib.suppress(Exception):
                pay()

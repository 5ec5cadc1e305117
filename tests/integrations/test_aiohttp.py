"""The SDK's aiohttp transport, whose bodies a recorder can drain before the caller sees them."""

import asyncio
import threading

import anthropic
import pytest

from pytest_graphmind import AbortError, GraphMind

from ..conftest import KEY, ask, connect
from ..server import Says, text
from .agents import ANSWER, assert_holds_and_aborts, converse, refund
from .offline import assert_kept_out, no_sockets

pytest.importorskip("aiohttp")
WORDS = "Ünïcode and many more words " * 400


def with_client(gm, server, use):
    async def main():
        async with connect(server, True, http_client=anthropic.DefaultAioHttpClient()) as client:
            return await use(client if gm is None else gm.wrap_client(client))

    return asyncio.run(main())


@pytest.mark.parametrize("http", [False, True], ids=["", "http"])
@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_record_replay_and_hold(server, cassette, streamed, http):
    def agent(gm, wrap=True):
        tool = gm.tool("refund", refund)
        return lambda: with_client(gm if wrap else None, server, lambda client: converse(client, tool, streamed))

    with GraphMind(cassette=cassette, mode="record", http=http) as gm:
        assert agent(gm)() == ANSWER
    assert_kept_out(cassette.parent, KEY)
    assert not cassette.with_suffix(".http.yaml").exists()
    with no_sockets(), GraphMind(cassette=cassette, capture=True, http=http) as gm:
        assert agent(gm, wrap=False)() == ANSWER
    with no_sockets(), GraphMind(base=cassette, http=http) as gm:
        assert_holds_and_aborts(gm, agent(gm))


@pytest.mark.parametrize("http", [False, True], ids=["", "http"])
def test_the_caller_gets_every_byte_as_it_arrives(server, cassette, http):
    arrived, in_time = threading.Event(), []
    server.say(
        Says([text(WORDS)], gzipped=True),
        Says([text(WORDS)], piece=500, at={4: lambda: in_time.append(arrived.wait(3))}),
        Says([text(WORDS)]),
    )

    async def read(client):
        plain = await client.messages.create(**ask("1"))
        async with client.messages.stream(**ask("2")) as stream:
            pieces = [arrived.set() or piece async for piece in stream.text_stream]
        async with client.messages.with_streaming_response.create(**ask("3")) as raw:
            return plain.content[0].text, "".join(pieces), (await raw.json())["content"][0]["text"]

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, http=http) as gm:
            assert with_client(gm, server, read) == (WORDS,) * 3
    assert (in_time, len(server.requests)) == ([True], 3)


def test_an_abort_ends_a_read_that_is_waiting_for_the_server(server, cassette):
    done, in_time = threading.Event(), []
    server.say(Says([text("One two three four")], at={3: lambda: in_time.append(done.wait(3))}))

    async def read(client):
        async with client.messages.stream(**ask()) as stream:
            async for _ in stream.text_stream:
                gm.start(gm.tool("refund", refund), "4471")

    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.on("tool:refund").abort()
        with pytest.raises(AbortError):
            with_client(gm, server, read)
        assert in_time == []
        done.set()

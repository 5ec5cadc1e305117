"""An outage is never saved, and replaces and deletes nothing."""

import contextlib

import anthropic
import pytest

from pytest_graphmind import CassetteError, GraphMind

from ..conftest import ask, connect
from ..server import Raw, Says, error, sse, text

OVERLOADED = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})


def forgiving(client, words, **more):
    with contextlib.suppress(Exception):
        reply = client.messages.create(**ask(words, **more))
        return list(reply) if more else reply


@pytest.fixture
def good(server, cassette):
    with GraphMind(cassette=cassette, mode="record"):
        forgiving(connect(server), "Hello")
    before = {path: path.read_bytes() for path in cassette.parent.iterdir()}
    yield cassette
    assert {path: path.read_bytes() for path in cassette.parent.iterdir()} == before


@pytest.mark.parametrize("mode", ["record", "rerecord"])
@pytest.mark.parametrize("status", [401, 429, 500, 529])
def test_an_error_as_the_last_answer(server, good, mode, status):
    server.respond = lambda body: error(status)
    with pytest.raises(CassetteError, match=f"HTTP {status}"), GraphMind(cassette=good, mode=mode):
        forgiving(connect(server), "Edited")


@pytest.mark.parametrize(
    "answer", [Raw(200, OVERLOADED, {"content-type": "text/event-stream"}), Says([text("Hello there")], cut_after=3)]
)
def test_a_stream_that_breaks(server, good, answer):
    server.say(answer)
    with pytest.raises(CassetteError, match="got a stream that ended in"), GraphMind(cassette=good, mode="record"):
        forgiving(connect(server), "Edited", stream=True)


@pytest.mark.parametrize("mode", ["record", "rerecord"])
def test_no_key(server, good, mode):
    with pytest.raises(CassetteError, match="could not be sent"), GraphMind(cassette=good, mode=mode):
        forgiving(connect(server, cls=anthropic.Anthropic), "Edited")
    with pytest.raises(CassetteError, match="made no call and ANTHROPIC_API_KEY"), GraphMind(cassette=good, mode=mode):
        pass


@pytest.mark.parametrize("retries", [0, 2])
def test_one_that_a_retry_gets_past_is_saved_and_so_is_a_refusal(server, cassette, retries):
    server.say(error(529), "Hi", error(400))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode):
            client = connect(server, max_retries=retries)
            assert forgiving(client, "Hello") or forgiving(client, "Hello")
            assert forgiving(client, "Bad") is None
    assert len(server.requests) == 3


def test_a_folder_that_cannot_be_written_is_found_before_anything_is_paid(server, cassette):
    cassette.write_text("a file, where a folder should be")
    with pytest.raises(CassetteError, match="cannot write"), GraphMind(cassette=cassette / "a.json", mode="record"):
        forgiving(connect(server), "Hello")
    assert server.requests == []

"""What the server makes of requests as they come over the wire."""

import gzip
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from pytest_graphmind import AbortError, GraphMind, ReplayError, connection_error, timeout

from ..agents import sources
from ..conftest import ask, connect
from ..files.frozen_run import CASSETTE
from .conftest import send, sending


@pytest.fixture
def gm():
    with GraphMind(cassette=CASSETTE, mode="replay", allow_unplayed=True) as harness:
        yield harness


def test_each_reply_is_given_once_to_parallel_clients(upstream, cassette):
    upstream.say(*map(str, range(12)))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm, gm.serve() as served, ThreadPoolExecutor(6) as pool:
            replies = pool.map(lambda _: json.loads(send(served)[1])["content"][0]["text"], range(12))
            assert sorted(map(int, replies)) == list(range(12))
            if mode == "replay":
                with gm.raises(ReplayError, match="recorded only 12 times"):
                    assert send(served)[0] == 400


def test_a_body_may_be_chunked_or_compressed():
    content = json.dumps(ask()).encode()
    with GraphMind() as gm, gm.serve() as served:
        gm.answer("One", "Two")
        assert "One" in send(served, iter([content[:9], content[9:]]))[1]
        assert "Two" in send(served, gzip.compress(content), **{"content-encoding": "gzip"})[1]
    assert [request.body for request in gm.requests] == [ask(), ask()]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (b"not JSON", {}),
        (b'{"a":' * 5000, {}),
        (b"", {"content-length": "9" * 12}),
        (b"", {"content-length": "x"}),
        (b"not gzip", {"content-encoding": "gzip"}),
        (b"", {"method": "GET", "path": "/v1/models?q=" + "a" * 140_000}),
    ],
    ids=["text", "deep", "huge", "no length", "bad gzip", "long URL"],
)
def test_a_malformed_request_is_a_miss(gm, body, options):
    with gm.serve() as served, gm.raises(Exception), sending(served, body, **options) as response:
        assert (response.status, response.headers["x-should-retry"]) == (400, "false")
        assert json.load(response)["error"]["message"].startswith("pytest-graphmind: ")


def test_a_body_that_stops_short_is_not_replayed(gm):
    with (
        gm.serve() as served,
        gm.raises(ReplayError, match="cannot read a request"),
        socket.create_connection(("127.0.0.1", int(served.url.rpartition(":")[2]))) as raw,
    ):
        raw.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: here\r\ncontent-length: 50\r\n\r\n{}")
        raw.shutdown(socket.SHUT_WR)
        assert raw.recv(12) == b"HTTP/1.1 400"
    assert gm.requests == []


def test_a_miss_fails_the_test_although_the_child_takes_no_notice():
    with (
        pytest.raises(ReplayError, match="Other words"),
        GraphMind(cassette=CASSETTE, mode="replay") as gm,
        gm.serve() as served,
    ):
        send(served, ask("Other words"))


def test_a_stream_that_broke_while_recording_breaks_again(gm):
    with gm.serve() as served, pytest.raises(http.client.IncompleteRead) as raised:
        send(served, ask("Break off", stream=True))
    assert raised.value.partial.count(b"event: ") == 3


def test_a_stream_that_was_left_early_may_be_left_again(gm):
    with gm.serve() as served, connect(served).messages.create(**ask("Leave", stream=True)) as stream:
        assert next(stream).type == "message_start"
    assert sources(gm) == ["recorded"]  # One step, although `capture` saw the call as well.


def test_reading_further_than_that_is_a_miss(gm, monkeypatch):
    monkeypatch.setattr("pytest_graphmind._engine.calls.sources._LEAVING_SECONDS", 0.01)
    with (
        gm.serve() as served,
        gm.raises(ReplayError, match="reads further"),
        pytest.raises(anthropic.APIStatusError, match="reads further"),
    ):
        list(connect(served).messages.create(**ask("Leave", stream=True)))


@pytest.mark.parametrize("fault", [connection_error(), timeout()], ids=repr)
def test_a_fault_of_the_network_is_a_dropped_connection_which_the_sdk_tries_again(fault):
    with GraphMind() as gm, gm.serve() as served:
        gm.answer("At last")
        gm.fail("llm:step", fault)
        assert connect(served).messages.create(**ask()).content[0].text == "At last"
    assert sources(gm) == ["fault", "scripted"]


def test_a_stream_is_held_between_two_events():
    with GraphMind() as gm, gm.serve() as served:
        gm.answer("Some words")
        hold = gm.hold("llm:step", "stream", after=1)
        with sending(served, ask(stream=True)) as response:
            with hold:
                assert response.read1().count(b"event: ") == 1
            assert b"message_stop" in response.read()


def test_an_abort_reaches_the_child_as_an_error_that_it_does_not_try_again():
    with GraphMind(mode="replay") as gm, gm.serve() as served:
        gm.on("llm:step").abort()
        status, text = send(served)
    assert (status, "abort" in text) == (400, True)


def test_calls_belong_to_the_run_that_opened_the_server():
    with GraphMind() as gm, gm.run("desk") as run, gm.serve() as served:
        gm.answer("Hi")
        send(served)
    assert {event.run_id for event in gm.events} == {run.id}


def test_a_server_closes_with_its_harness():
    with GraphMind(mode="replay") as gm:
        served = (left_open := gm.serve()).__enter__()
    with pytest.raises(ConnectionRefusedError):
        send(served)
    left_open.__exit__(None, None, None)
    with pytest.raises(AbortError, match="serve"):
        gm.serve().__enter__()

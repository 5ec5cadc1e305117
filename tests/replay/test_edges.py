"""Edges of the call path that no broader test reaches."""

import json
import threading
import time

import pytest

from pytest_graphmind import GraphMind, ReplayError, reply, tool_use

from ..conftest import ask, connect
from ..server import error


def test_a_reply_that_was_played_out_of_order_is_used_up(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        for words in ("first", "second"):
            gm.wrap_client(connect(server)).messages.create(**ask(words))

    with GraphMind(cassette=cassette) as gm:
        create = gm.wrap_client(connect(server)).messages.create
        assert [create(**ask(words)).content[0].text for words in ("second", "first")] == [
            "You said: second",
            "You said: first",
        ]
        with gm.raises(ReplayError, match="recorded only 1 time"):
            create(**ask("second"))


def test_the_error_gate_cannot_hide_an_answer_function_that_raises(server):
    with pytest.raises(ZeroDivisionError), GraphMind(mode="replay") as gm:
        gm.answer(lambda body: 1 / 0)
        gm.on("llm:step", "error").inject(reply("All is well."))
        with pytest.raises(ZeroDivisionError):
            gm.wrap_client(connect(server)).messages.create(**ask())
    assert gm.stats.pauses == 0


def test_a_stream_that_is_left_at_its_last_event_is_stored_as_whole(server, cassette):
    with (
        GraphMind(cassette=cassette, mode="record") as gm,
        gm.wrap_client(connect(server)).messages.create(**ask(stream=True)) as stream,
    ):
        next(event for event in stream if event.type == "message_stop")
    [call] = json.loads(cassette.read_bytes())["calls"]
    assert call["response"]["events"][-1] == {"type": "message_stop"}
    assert "ended" not in call["response"]


def test_the_retry_of_a_served_tool_that_raised_gets_its_next_result(cassette):
    outcomes = iter([TimeoutError(), "in stock"])

    def look_up():
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.on("tool:look_up", "error").retry()
            assert gm.tool(look_up, replay=True)() == "in stock"


def test_a_thread_without_context_takes_the_id_whose_arguments_match(server):
    with GraphMind(mode="replay") as gm:
        gm.answer(*(reply(tool_use("pay", {"cents": cents}, id=f"pays_{cents}")) for cents in (1, 2)))
        create, pay = gm.wrap_client(connect(server)).messages.create, gm.tool("pay", lambda cents: cents)
        with gm.run("outer"):
            create(**ask("one"))
            with gm.run("inner"):
                create(**ask("two"))
                thread = threading.Thread(target=pay, kwargs={"cents": 2})
                thread.start()
                thread.join()
    assert [call.instance_id for call in gm.calls("tool:pay")] == ["pays_2"]


def test_a_live_retry_waits_as_the_api_asks_and_its_replay_does_not(server, cassette, monkeypatch):
    waits, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append(seconds) if seconds > 1 else sleep(seconds))
    server.say(error(429, headers={"retry-after-ms": "7000"}))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.wrap_client(connect(server)).messages.create(**ask())
        assert waits == [7]

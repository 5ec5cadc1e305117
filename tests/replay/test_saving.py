"""When a cassette is written, and what it then holds."""

import asyncio
import json
import socket
import threading

import anthropic
import pytest

from pytest_graphmind import CassetteError, GraphMind, reply

from ..agents import TOOLS, loop, record_shop, run_shop, sources
from ..conftest import ask, connect
from ..flavors import PATIENCE
from ..server import use


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_recording_writes_the_cassette_and_its_events_and_nothing_else(server, cassette):
    record_shop(server, cassette)
    assert sorted(contents(cassette.parent)) == ["tape.events.ndjson", "tape.json"]
    assert json.loads(cassette.read_bytes())["version"] == 2
    assert "127.0.0.1" in cassette.read_text()


def test_an_unchanged_run_leaves_the_files_as_they_are(server, cassette):
    before = contents(record_shop(server, cassette).parent)
    with GraphMind(cassette=cassette, mode="record") as gm:
        run_shop(gm, server)
    assert (contents(cassette.parent), server.connections) == (before, 0)


def test_recording_again_goes_live_from_the_first_change_and_drops_the_rest(server, cassette):
    record_shop(server, cassette)
    tools = {**TOOLS, "pay": lambda cents: "wired"}
    with GraphMind(cassette=cassette, mode="record") as gm:
        run_shop(gm, server, tools)
    assert (sources(gm), len(server.requests)) == (["recorded", "recorded", "live"], 1)
    assert "paid 500" not in cassette.read_text()
    with GraphMind(cassette=cassette) as gm:
        assert run_shop(gm, server, tools) == "Paid."


def test_rerecording_keeps_only_the_second_run(server, cassette):
    for answer in ("old answer", "new answer"):
        server.say(answer)
        with GraphMind(cassette=cassette, mode="rerecord") as gm:
            assert gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text == answer
    assert b"old answer" not in b"".join(contents(cassette.parent).values())


@pytest.mark.parametrize("recorded_before", [False, True])
def test_a_failing_run_writes_nothing(recorded_before, server, cassette):
    if recorded_before:
        record_shop(server, cassette)
    before = contents(cassette.parent)
    with pytest.raises(ZeroDivisionError), GraphMind(cassette=cassette, mode="rerecord") as gm:
        gm.wrap_client(connect(server)).messages.create(**ask())
        raise ZeroDivisionError
    assert (contents(cassette.parent), len(server.requests)) == (before, 1)


def test_an_outage_that_the_agent_hides_is_not_saved(server, cassette):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = connect(server, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}", max_retries=0)
        with pytest.raises(CassetteError, match="got no answer"), GraphMind(cassette=cassette, mode="record") as gm:  # noqa: SIM117
            with pytest.raises(anthropic.APIConnectionError):
                gm.wrap_client(client).messages.create(**ask())
    assert contents(cassette.parent) == {}


def test_a_run_that_scripts_answer_writes_nothing(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.answer(reply("Hi"))
        gm.wrap_client(connect(server)).messages.create(**ask())
    assert (contents(cassette.parent), server.connections) == ({}, 0)


def test_both_files_grow_in_line_with_the_turns(server, tmp_path):
    sizes = []
    for turns in (10, 40):
        server.say(*[[use("look_up", order=f"{turn} " * 100)] for turn in range(turns)], "Done.")
        with GraphMind(cassette=tmp_path / f"{turns}.json", mode="record") as gm:
            loop(gm.wrap_client(connect(server)), gm.wrap_tools(TOOLS), system="Be thorough. " * 300)
        sizes.append([(tmp_path / f"{turns}{end}").stat().st_size for end in (".json", ".events.ndjson")])
    assert all(large < 4.5 * small for small, large in zip(*sizes, strict=True))
    assert (tmp_path / "40.json").read_text().count("Be thorough. " * 300) == 1


def test_a_call_that_the_agent_cancelled_is_not_saved_as_if_it_had_not_been_made(server, cassette):
    arrived, over = threading.Event(), threading.Event()
    server.respond = lambda body: arrived.set() or (over.wait(PATIENCE) and "Too late.")

    async def impatient(client):
        call = asyncio.create_task(client.messages.create(**ask()))
        await asyncio.to_thread(arrived.wait, PATIENCE)
        call.cancel()
        await asyncio.wait([call])

    with pytest.raises(CassetteError, match="CancelledError"), GraphMind(cassette=cassette, mode="record") as gm:
        asyncio.run(impatient(gm.wrap_client(connect(server, is_async=True))))
    over.set()

import contextlib
import http.client
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anthropic
import pytest

from pytest_graphmind._cli.serve import Service

from ..agents import TOOLS, loop, record_shop
from ..conftest import ask, connect
from ..files.frozen_run import CASSETTE
from .conftest import COMMAND


@contextlib.contextmanager
def serving(path, ignore=(), scrub=()):
    """The server in this process, which is quicker than the command."""
    service = Service(path, list(ignore), dict(scrub), run_tools=True)
    with service.listening(0) as server:
        yield server, service


@pytest.mark.parametrize(
    ("words", "ending", "status"), [("Refund A1", signal.SIGTERM, 0), ("Refund B2", signal.SIGINT, 1)]
)
def test_it_prints_its_address_and_serves_until_a_signal(server, cassette, words, ending, status):
    command = [*COMMAND, "serve", record_shop(server, cassette)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = SimpleNamespace(url=process.stdout.readline().strip())
            assert address.url.startswith("http://127.0.0.1:")
            with pytest.raises(anthropic.BadRequestError) if status else contextlib.nullcontext():
                assert loop(connect(address), TOOLS, words) == "Paid."
            process.send_signal(ending)
            _, said = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == status
    assert said.endswith(["replayed 3 of 3 calls, 0 missed\n", "replayed 0 of 3 calls, 1 missed\n"][status])
    assert server.connections == 0


def test_calls_that_were_never_made_fail_the_command(cli):
    idle = ["--", sys.executable, "-c", ""]
    ran = cli("serve", CASSETTE, "--run-tools", *idle)
    assert ran.status == 1
    assert "the run never made 11 of its 11 recorded calls" in ran.err
    assert cli("serve", CASSETTE, "--run-tools", "--allow-unplayed", *idle).status == 0


def test_the_program_keeps_its_status_and_never_sees_a_real_key(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-real-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "dummy-real-token")
    program = "import os, sys; print(dict(os.environ), sys.argv, file=open('seen', 'w')); sys.exit(7)"
    assert cli("serve", CASSETTE, "--run-tools", "--", sys.executable, "-c", program, "--help", "--").status == 7
    seen = (tmp_path / "seen").read_text()
    assert "'ANTHROPIC_BASE_URL': 'http://127.0.0.1:" in seen
    assert seen.endswith("['-c', '--help', '--']\n")
    assert "dummy-real" not in seen


def test_a_port_in_use_and_a_missing_program(cli, server):
    for words, cause in [(["--port", server.url.rpartition(":")[2]], "cannot listen"), (["--", "./no"], "cannot run")]:
        ran = cli("serve", CASSETTE, "--run-tools", *words)
        assert (ran.status, ran.err.count("\n")) == (2, 1)
        assert cause in ran.err


def test_each_reply_is_given_once_to_parallel_clients(server, record):
    server.say(*map(str, range(12)))
    with serving(record("tape.json", *[ask()] * 12)) as (address, service), ThreadPoolExecutor(6) as pool:
        client = connect(address)
        replies = pool.map(lambda _: client.messages.create(**ask()).content[0].text, range(12))
        assert sorted(map(int, replies)) == list(range(12))
        assert service.conclude(allow_unplayed=False)
        with pytest.raises(anthropic.BadRequestError, match="recorded only 12 times"):
            client.messages.create(**ask())
        assert not service.conclude(allow_unplayed=True)


def test_ignore_and_scrub(record):
    path = record("tape.json", ask("at 10:00", metadata={"user_id": "a"}))
    with serving(path, ["metadata.user_id"], {r"\d\d:\d\d": "<time>"}) as (address, _):
        reply = connect(address).messages.create(**ask("at 11:30", metadata={"user_id": "b"}))
    assert reply.content[0].text == "You said: at <time>"


def post(address, body, **headers):
    connection = http.client.HTTPConnection(address.url.removeprefix("http://"), timeout=20)
    connection.request("POST", "/v1/messages", body, headers)
    return contextlib.closing(connection), connection.getresponse()


def test_a_chunked_request(record):
    content = json.dumps(ask()).encode()
    with serving(record("tape.json", ask())) as (address, _):
        closing, response = post(address, iter([content[:9], content[9:]]))
        with closing:
            assert json.load(response)["content"][0]["text"] == "You said: Hello"


@pytest.mark.parametrize(
    ("body", "headers"),
    [(b"not JSON", {}), (b'{"a":' * 5000, {}), (b"", {"content-length": "9" * 12}), (b"", {"content-length": "x"})],
    ids=["text", "deep", "huge", "no length"],
)
def test_a_malformed_request_is_a_miss(body, headers):
    with serving(CASSETTE) as (address, service):
        closing, response = post(address, body, **headers)
        with closing:
            assert (response.status, response.headers["x-should-retry"]) == (400, "false")
            assert json.load(response)["error"]["message"].startswith("pytest-graphmind: ")
    assert not service.conclude(allow_unplayed=True)


def test_a_stream_that_broke_while_recording_breaks_again():
    with serving(CASSETTE) as (address, service):
        closing, response = post(address, json.dumps(ask("Break off", stream=True)))
        with closing, pytest.raises(http.client.IncompleteRead) as raised:
            response.read()
    assert raised.value.partial.count(b"event: ") == 3
    assert service.conclude(allow_unplayed=True)


def test_a_stream_that_was_left_early_may_be_left_again():
    with (
        serving(CASSETTE) as (address, service),
        connect(address).messages.create(**ask("Leave", stream=True)) as stream,
    ):
        assert next(stream).type == "message_start"
    assert service.conclude(allow_unplayed=True)


def test_reading_further_than_that_is_a_miss(monkeypatch):
    monkeypatch.setattr("pytest_graphmind._engine.calls.sources._LEAVING_SECONDS", 0.01)
    with serving(CASSETTE) as (address, service), pytest.raises(anthropic.APIStatusError, match="reads further"):
        list(connect(address).messages.create(**ask("Leave", stream=True)))
    assert not service.conclude(allow_unplayed=True)


def test_a_program_would_really_run_a_served_tool_so_it_is_not_started(cli, tmp_path):
    program = ["--", sys.executable, "-c", "open('paid', 'w')"]
    for words in (program, []):
        ran = cli("serve", CASSETTE, *words)
        assert (ran.status, ran.out) == (2, "")
        assert "charge, now" in ran.err and "--run-tools" in ran.err
    assert not (tmp_path / "paid").exists()
    assert cli("serve", CASSETTE, "--run-tools", "--allow-unplayed", *program).status == 0
    assert (tmp_path / "paid").exists()


def test_a_program_is_started_under_the_name_that_the_system_finds_for_it(cli, monkeypatch):
    """Windows finds `npm` as `npm.cmd`, but cannot start it as `npm`."""
    monkeypatch.setattr("shutil.which", {"npm": sys.executable}.get)
    assert cli("serve", CASSETTE, "--run-tools", "--", "npm", "-c", "raise SystemExit(7)").status == 7

import contextlib
import re
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import anthropic
import pytest

from ..agents import TOOLS, loop, record_shop
from ..conftest import KEY, ask, connect
from ..files.frozen_run import CASSETTE
from ..server import error
from .conftest import COMMAND

# It posts each of its arguments as a prompt, takes no notice of errors, and writes the replies to a file.
PROGRAM = """
import http.client, json, os, sys
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
for words in sys.argv[1:]:
    if words == "crash":
        sys.exit(3)
    body = {"model": "claude-synthetic", "max_tokens": 100, "messages": [{"role": "user", "content": words}]}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    connection.request("POST", "/v1/messages", json.dumps(body), headers)
    with open("replies", "ab") as replies:
        replies.write(connection.getresponse().read())
"""


@pytest.fixture
def agent(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    (tmp_path / "agent.py").write_text(PROGRAM)
    return "--", sys.executable, "agent.py"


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


def test_ignore_and_scrub(cli, agent, record, tmp_path):
    path = record("tape.json", ask("at 10:00", metadata={"user_id": "a"}))
    assert cli("serve", path, "--ignore", "metadata", "--scrub", r"\d\d:\d\d", "<time>", *agent, "at 11:30").status == 0
    assert "You said: at <time>" in (tmp_path / "replies").read_text()


def test_it_records_and_the_command_that_a_miss_advises_mends_it(cli, agent, server):
    assert "pass --record" in cli("serve", "tape.json", *agent, "One").err
    ran = cli("serve", "tape.json", "--record", *agent, "One", "Two")
    assert (ran.status, ran.err) == (0, "pytest-graphmind: recorded 2 calls, replayed 0, and saved tape.json\n")
    assert [sent.headers["x-api-key"] for sent in server.requests] == [KEY, KEY]
    assert cli("serve", "tape.json", *agent, "One", "Two").status == 0

    missed = cli("serve", "tape.json", *agent, "One", "Three and more")
    assert missed.status == 1
    advised = shlex.split(re.search(r"pytest-graphmind (serve .*)", missed.err)[1])
    assert "recorded 1 call, replayed 1" in cli(*advised).err
    assert cli("serve", "tape.json", *agent, "One", "Three and more").status == 0
    assert len(server.requests) == 3


@pytest.mark.parametrize(("words", "status"), [(["New", "crash"], 3), ([], 1), (["Outage"], 1)])
def test_a_failed_run_leaves_the_recording_as_it_was(cli, agent, server, record, words, status):
    before = (path := record("tape.json", ask("Old"))).read_bytes()
    server.say(*[error(529)] * (words == ["Outage"]))
    ran = cli("serve", path, "--record", *agent, *words)
    assert (ran.status, "nothing was saved" in ran.err, path.read_bytes()) == (status, True, before)


def test_recording_keeps_the_results_that_the_file_serves_to_a_test(cli, agent, server, cassette):
    record_shop(server, cassette, replay=["pay"])
    server.say("Hi")
    assert cli("serve", cassette, "--record", *agent, "New").status == 2
    assert cli("serve", cassette, "--record", "--run-tools", *agent, "New").status == 0
    assert "paid 500" in cassette.read_text()
    assert cli("serve", cassette, *agent, "New").status == 2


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

"""What all commands have in common."""

import gzip
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

from pytest_graphmind._cli.main import _parser

from ..conftest import ask
from ..files.frozen_run import CASSETTE, EVENTS
from ..link.debugger import Debugger
from .conftest import COMMAND, is_inert

ON_CASSETTES = {
    "show": [],
    "diff": [CASSETTE],
    "import": ["-o", "out.json"],
    "export": ["-o", "out.yaml"],
    "serve": [],
}
ON_EVENTS = {"script": [], "push": ["--url", "URL"]}
COMMANDS = ON_CASSETTES | ON_EVENTS | {"report": ["-o", "out.html"]}
BAD = {
    "missing": None,
    "empty": b"",
    "binary": bytes(range(128, 256)),
    "gzip": gzip.compress(b"{}"),
    "other JSON": b'{"name": "\\u001b[31m"}',
    "a list": b"[1, 2]",
    "truncated": CASSETTE.read_bytes()[:700],
    "pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "deep": b"[" * 100_000,
}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(cli, name):
    ran = cli(name, "--help")
    assert ran.status == 0
    examples = re.findall(r"(?m)^  pytest-graphmind (.*)", ran.out.partition("\nexample:")[2])
    assert examples
    for example in examples:
        assert _parser().parse_args(shlex.split(example.partition(" -- ")[0])).command.strip("_") == name
    assert re.search(rf"(?m)^ +{name} ", cli("--help").out)


@pytest.fixture(scope="module")
def no_debugger():
    with Debugger(listening=False) as debugger:
        yield debugger.url


@pytest.mark.parametrize("name", COMMANDS)
def test_a_bad_file_gets_one_line_that_names_it(cli, tmp_path, name, no_debugger):
    contents = dict(BAD)
    if name != "report":
        contents["the other kind"] = (EVENTS if name in ON_CASSETTES else CASSETTE).read_bytes()
    (tmp_path / "a folder.json").mkdir()
    for kind in [*contents, "a folder"]:
        if contents.get(kind) is not None:
            (tmp_path / f"{kind}.json").write_bytes(contents[kind])
        ran = cli(name, f"{kind}.json", *(no_debugger if word == "URL" else word for word in COMMANDS[name]))
        assert (ran.status, ran.out) == (2, ""), kind
        assert re.fullmatch(rf"pytest-graphmind: cannot read {kind}\.json: [^\n]+\n", ran.err)
        assert is_inert(ran.err)
    assert not list(tmp_path.glob("out*"))


def test_no_command_is_a_usage_error(cli):
    ran = cli()
    assert ran.status == 2
    assert ran.err.startswith("usage: pytest-graphmind")


def test_the_installed_script_reads_a_pipe():
    script = Path(sysconfig.get_path("scripts"), "pytest-graphmind")
    done = subprocess.run([script, "diff", "/dev/stdin", CASSETTE], input=CASSETTE.read_bytes(), capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_reader_that_leaves_early_causes_no_traceback(record):
    command = [*COMMAND, "show", record("tape.json", ask("line\n" * 50_000))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"call 1: POST /v1/messages\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_push_sends_a_run_under_a_fresh_id_each_time(cli):
    with Debugger() as debugger:
        for _ in range(2):
            ran = cli("push", EVENTS, "--url", debugger.url)
            assert (ran.status, ran.err) == (0, "")
        debugger.wait_for_hangup(2)
    run_ids = {event["runId"] for event in debugger.events}
    assert len(run_ids) == 2
    assert not [run_id for run_id in run_ids if run_id in EVENTS.read_text("utf-8")]
    assert len(debugger.events) == 2 * EVENTS.read_bytes().count(b"\n")
    assert ran.out.endswith(f" as {debugger.events[-1]['runId']}\n")


def test_push_with_nobody_listening(cli, no_debugger):
    ran = cli("push", EVENTS, "--url", no_debugger)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert "no debugger answered" in ran.err


def test_report_draws_cassettes_and_events_files_on_one_page(cli, record, tmp_path):
    ran = cli("report", record("tape.json", ask("A word of its own")), EVENTS, "-o", "new/report.html")
    assert (ran.status, ran.err) == (0, "pytest-graphmind: wrote new/report.html\n")
    page = (tmp_path / "new/report.html").read_text("utf-8")
    assert page.lower().startswith("<!doctype html>")
    assert "A word of its own" in page and "Your card was declined." in page


def test_report_never_overwrites_a_cassette(cli, record):
    before = (path := record("tape.json", ask())).read_bytes()
    ran = cli("report", "-o", path, CASSETTE)
    assert (ran.status, path.read_bytes()) == (2, before)
    assert "must end in .html" in ran.err

"""A paid call is paid once, and what was paid for never makes a run less true."""

import gzip
import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.conftest import KEY
from tests.server import Says, error, text

from .conftest import HEAD, RECORD, cassettes, stored

RERECORD = "--graphmind-rerecord"


@pytest.fixture(autouse=True)
def with_cache(project):
    project.makeini("[pytest]\n")


def drafts(project):
    return [path for path in project.path.glob(".pytest_cache/d/graphmind-drafts/**/*") if path.is_file()]


def saved(project):
    return "".join(text for name, text in stored(project).items() if name.startswith("cassettes"))


PAYS_OUT = """
def pay_out():
    with open("ledger", "a") as ledger:
        ledger.write("x")
    return open("ledger").read()

def stream(words):
    messages = [dict(role="user", content=words)]
    with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=messages) as events:
        return events.get_final_text()
"""


def test_a_failed_test_is_saved_from_its_draft_with_no_key(run, project, monkeypatch):
    source = """
@pytest.mark.graphmind(scrub={r"\\d{16}": "<card>"}, volatile=["uuid"])
def test_it(graphmind):
    import uuid
    ask("card 4111111111111111, key " + os.environ.get("ANTHROPIC_API_KEY", "<redacted>"))
    order = str(uuid.uuid4())
    paid = graphmind.tool("pay_out", pay_out, replay=True)()
    assert order in stream(order + paid)
    assert CHANGED
"""
    result = run(RECORD, source=PAYS_OUT + source, failed=1)
    result.stdout.fnmatch_lines(["*0 recorded, 2 kept as drafts*", "  test_it.py::test_it: 2 calls, because it failed"])
    kept = "".join(gzip.decompress(path.read_bytes()).decode() for path in drafts(project))
    assert "<card>" in kept and "4111111111111111" not in kept and KEY not in kept
    run(changed=True, failed=1).stdout.fnmatch_lines(["*has no recording*"])

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    result = run(RECORD, changed=True, passed=1)
    result.stdout.fnmatch_lines(["graphmind: 0 calls replayed, 0 recorded, 2 taken from drafts, 1 file written"])
    assert (result.paid, (project.path / "ledger").read_text(), drafts(project)) == (0, "x", [])
    run(changed=True, passed=1)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_run_that_is_stopped_inside_a_stream_pays_only_for_the_rest(run, project, server, name):
    project.makepyfile(test_it=HEAD + PAYS_OUT + "def test_it(graphmind): stream(stream(ask()))")
    reached, ended = threading.Event(), threading.Event()
    server.say("one", "two", Says([text("cut off")], at={3: lambda: (reached.set(), ended.wait(100))}))
    # A shell's background job would hand down an ignored SIGINT.
    start = "import signal, pytest; signal.signal(signal.SIGINT, signal.default_int_handler); pytest.console_main()"
    with subprocess.Popen([sys.executable, "-c", start, RECORD], stdout=subprocess.DEVNULL) as child:
        try:
            assert reached.wait(100)
            os.kill(child.pid, getattr(signal, name))
            child.wait(60)
        finally:
            ended.set()
            child.kill()
    assert run(RECORD, passed=1).paid == 1
    run(passed=1)


def test_a_served_result_is_used_only_with_the_conversation_that_it_came_in(run, project, monkeypatch):
    source = """
def test_it(graphmind):
    ask(os.environ["PROMPT"])
    print("TOLD", ask(graphmind.tool("pay_out", pay_out, replay=True)(), os.environ["PROMPT"]))
    assert CHANGED
"""
    project.makepyfile(test_it=HEAD + PAYS_OUT + source)
    # The last two go back to earlier attempts.
    steps = [
        ("a", True, 2, "x"),
        ("b", False, 2, "xx"),
        ("c", False, 2, "xxx"),
        ("a", True, 0, "x"),
        ("b", True, 0, "xx"),
    ]
    for prompt, passes, paid, told in steps:
        monkeypatch.setenv("PROMPT", prompt)
        result = run(RECORD, "-s", changed=passes, **{"passed" if passes else "failed": 1})
        assert (result.paid, f"TOLD You said: {told}\n" in result.stdout.str()) == (paid, True), prompt


def test_recording_afresh_drops_drafts_and_can_itself_be_resumed(run, project, server):
    server.say("first", "second", "third", "fourth")
    source = "def test_it(graphmind):\n    ask()\n    assert CHANGED"
    run(RECORD, source=source, changed=True, passed=1)
    first = stored(project)["cassettes/test_it/test_it.json"]
    assert [run(RERECORD, failed=1).paid for _ in range(2)] == [1, 1]
    assert run(RECORD, changed=True, passed=1).paid == 0
    assert "third" in saved(project)

    # A cassette that arrives later, as by `git pull`, beats the draft.
    run(RERECORD, failed=1)
    (project.path / "cassettes/test_it/test_it.json").write_text(first)
    run(RECORD, changed=True, passed=1)
    assert saved(project) == first


def test_what_may_have_caused_the_failure_is_not_kept(run, project, server):
    source = """
def flaky():
    assert CHANGED

def test_outage(graphmind):
    ask("a"), ask("b", client=anthropic.Anthropic(max_retries=0))

def test_refusal(graphmind):
    assert ask("c") != "Sorry!"

def test_tool(graphmind):
    ask("d"), graphmind.tool("flaky", flaky, replay=True)()
"""
    server.say("a", error(529), error(400, message="credit balance is too low"))
    result = run(RECORD, source=source, failed=3, errors=0)
    result.stdout.fnmatch_lines(["*2 kept as drafts, 2 live but not kept*", "  *::test_outage: 1 call, because *"])
    assert run(RECORD, changed=True, passed=3).paid == 2


def test_a_rerun_asks_again_and_a_damaged_draft_is_passed_over(run, project, server):
    server.say("bad", "good", "bad", "good")
    source = "def test_it(graphmind): assert ask(WORD) == 'good'"
    assert run(RECORD, "-p", "pytest_rerunfailures", "--reruns=1", source=source, passed=1).paid == 2
    run(RECORD, changed=True, failed=1)
    for path in drafts(project):
        path.write_text("{")
    assert run(RECORD, changed=True, passed=1).paid == 1


def test_a_long_run_with_repeats_and_a_tools_requests(run, project, server):
    source = """
import urllib.request

@pytest.mark.graphmind(http=True)
def test_it(graphmind):
    client = anthropic.Anthropic()
    assert [ask(client=client) for _ in range(35)] == list(map(str, range(35)))
    body = b'{"messages": [{"role": "user", "content": "pay"}]}'
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body).read()
    assert CHANGED
"""
    server.say(*map(str, range(35)))
    assert run(RECORD, source=source, failed=1).paid == 36
    assert run(RECORD, changed=True, passed=1).paid == 0
    assert cassettes(project) == ["cassettes/test_it/test_it.json"]


def test_openais_streams_are_priced_estimated_and_paid_once_under_a_frozen_clock(run, project):
    pytest.importorskip("openai")
    pytest.importorskip("freezegun")
    source = """
import openai

def test_it(graphmind):
    client, asked = openai.OpenAI(), dict(model="gpt-4o-mini", stream=True)
    messages = [dict(role="system", content=WORD), dict(role="user", content="Hi")]
    list(client.chat.completions.create(messages=messages, stream_options=dict(include_usage=True), **asked))
    first = list(client.responses.create(instructions=WORD, input="Hi", **asked))[-1].response
    list(client.responses.create(previous_response_id=first.id, input="More", **asked))
    assert os.path.exists("mended")
"""
    # In a process of its own, the prices are first loaded while the clock is frozen.
    frozen = source.replace("def test_it", 'import freezegun\n@freezegun.freeze_time("2026-01-01")\ndef test_it')
    project.makepyfile(test_it=HEAD + frozen)
    result = project.runpytest_subprocess(RECORD, "--graphmind-max-cost=1", timeout=110)
    result.stdout.fnmatch_lines(["*3 kept as drafts*", "graphmind: this run made 3 calls (* out, about $0.0*)"])
    (project.path / "mended").touch()
    assert run(RECORD, source=source, passed=1).paid == 0
    run(changed=True, failed=1).stdout.fnmatch_lines(["recording would make about 3 calls (* out, about $0.0*)"])

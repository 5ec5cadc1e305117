"""`pytest --graphmind-explore`, on suites that know nothing of the explorer."""

import re

import pytest

import pytest_graphmind._explore.reruns  # noqa: F401 (an inner run forgets what it imports)
from pytest_graphmind._pytest import progress

from ..report.conftest import data_of
from ..server import use

EXPLORE = "--graphmind-explore"
RECORDING = ("--graphmind-record", "--snapshot-update")
HEAD = """
import json, threading, unittest
import anthropic, pytest
from pytest_graphmind import http_error
from tests.explore import chats

def chat(gm, *flaws):
    return chats.Chat(anthropic.Anthropic(), gm.wrap_tools(chats.TOOLS, replay="refund"), flaws)
"""


@pytest.fixture
def run(project, server, monkeypatch, pytestconfig):
    """Records the suite if it is given one, and then explores it. Nothing may reach the server meanwhile."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_graphmind.plugin,syrupy,pytest_timeout,anyio.pytest_plugin")
    project.makeini(f"[pytest]\npythonpath = {pytestconfig.rootpath}\naddopts = -p no:unraisableexception")
    server.respond = lambda body: (
        [use("refund", order_id="1", cents=19)] if len(body["messages"]) == 1 else "It is paid."
    )

    def run(source=None, *arguments, runner=project.runpytest_inprocess, recording=RECORDING):
        if source:
            project.makepyfile(test_it=HEAD + source)
            project.runpytest_inprocess(*recording)
        sent, files = len(server.requests), stored(project)
        result = runner(EXPLORE, *arguments)
        assert (len(server.requests), stored(project)) == (sent, files)
        return result

    return run


def stored(project):
    return {path: path.read_bytes() for kind in ("json", "ndjson", "graph") for path in project.path.rglob(f"*.{kind}")}


def found(result):
    return re.findall(r"(?m)^([a-z-]+:(?:llm|tool):\S+)$", result.stdout.str())


def drawn(project):
    entries = data_of((project.path / "page.html").read_text())["tests"]
    findings = [entry for entry in entries if entry["outcome"] == "finding"]
    cells = [row[1] for test in entries[-2:] for row in test["sections"][0]["rows"]]
    assert {cell["link"] for cell in cells} == {entry["name"] for entry in findings}
    assert all("scenario(" not in entry["sections"][0]["text"] and entry["run"]["items"] for entry in findings)
    return [entry["title"] for entry in findings]


def test_a_careful_agent_has_no_finding_whatever_its_test_checks(run):
    source = """
SETUPS = []

@pytest.fixture(scope="module")
def shop():
    SETUPS.append("wide")

@pytest.fixture
def ledger(shop, tmp_path):
    assert not any(tmp_path.iterdir())
    (tmp_path / "used").touch()

def last_word(text):
    return {"It is paid.": "paid"}[text]

@pytest.mark.timeout(60)
def test_checks(graphmind, ledger, graph_snapshot):
    answer = chat(graphmind).say("Refund")
    [call] = graphmind.calls("tool:refund")
    assert last_word(answer) == "paid"
    assert graphmind.graph == graph_snapshot
    graphmind.assert_order("tool:refund", "llm:step")

def test_afterwards(shop):
    assert SETUPS == ["wide"]
"""
    result = run(source, "-q")
    result.assert_outcomes(passed=2)
    result.stdout.re_match_lines([r"graphmind: explored 1 test in \d\d+ runs, and found nothing wrong", ".* run: none"])
    result.stdout.fnmatch_lines(["1 snapshot passed."])
    assert result.ret == pytest.ExitCode.OK


def test_it_needs_no_other_plugin(run, monkeypatch):
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_graphmind.plugin")
    source = "def test_it(graphmind):\n    chat(graphmind).say('Refund')\n"
    result = run(source, recording=["--graphmind-record"])
    result.stdout.fnmatch_lines(["graphmind: explored 1 test in * runs, and found nothing wrong"])


FAULTY = """
def test_one(graphmind):
    assert chat(graphmind, "expects a text").say("Refund") == "It is paid."

class TestTwo(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def agent(self, graphmind):
        assert not hasattr(self, "chat")
        self.chat = chat(graphmind, "expects a text", "checks no types")

    def test_two(self):
        self.assertEqual(self.chat.say("Refund"), "It is paid.")
"""


def test_each_cause_is_told_once_and_fails_the_run_until_it_is_accepted(run, project, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS", 0)
    result = run(FAULTY, "--graphmind-report=page.html")
    result.assert_outcomes(passed=2)
    assert len(found(result)) == len(set(found(result)))
    result.stdout.fnmatch_lines(["graphmind: 1 test explored and * found so far; now at run 2 of *test_two"])
    result.stdout.fnmatch_lines(
        ["wrong-effect:tool:refund*", "crash:*", "  Also in test_it.py::test_one.", "*2 passed, 2 findings in *"]
    )
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert drawn(project) == found(result)

    result = run(None, "-k", "one", "-o", "graphmind_accept=crash:*")
    result.stdout.fnmatch_lines(["*found nothing new", "  accepted: crash:llm:step:*"])
    assert result.ret == pytest.ExitCode.OK


def test_under_xdist_the_findings_are_the_same(run, project):
    alone = run(FAULTY)
    together = run(
        None, "-p", "xdist.plugin", "-n", "2", "--graphmind-report=page.html", runner=project.runpytest_subprocess
    )
    assert drawn(project) == found(together)
    assert (found(together), together.ret) == (found(alone), pytest.ExitCode.TESTS_FAILED)
    assert found(alone)


def test_a_failed_assert_does_not_hide_a_silent_fault_and_the_script_shows_it(run, project):
    test = """
async def refund(order_id, cents):
    return "paid"

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_it(graphmind):
    # script
    tools, flaws = graphmind.wrap_tools([refund], replay=True), ["trusts a quiet end", "leaves calls open"]
    agent = chats.AsyncChat(anthropic.AsyncAnthropic(), {"refund": tools[0]}, flaws, stream=True)
    graphmind.follow_up(agent.say)
    assert await agent.say("Refund") == "It is paid."
"""
    result = run(test)
    assert {name.partition(":")[0] for name in found(result)} == {"dead-conversation", "silent"}
    script = re.search(r"(?ms)^dead-conversation.*?before the agent runs in \S+\n(.*?)\n\n", result.stdout.str())[1]
    project.makepyfile(test_it=HEAD + test.replace("    # script", script))
    project.runpytest_inprocess().stdout.fnmatch_lines(["*RequestRefused*", "*1 failed*"])


def test_an_agent_in_a_fixture_is_explored_as_one_in_the_test_is(run):
    source = """
@pytest.fixture
def answer(graphmind):
    return chat(graphmind, "checks no types", "expects a text").say("Refund")

def test_first(answer):
    assert answer == "It is paid."

def test_second(answer):
    assert answer == "It is paid."
"""
    result = run(source)
    result.assert_outcomes(passed=2)
    assert {name.partition(":")[0] for name in found(result)} == {"wrong-effect", "crash"}
    result.stdout.fnmatch_lines(["  Also in test_it.py::test_second.", "graphmind: explored 2 tests in *"])
    result.stdout.no_fnmatch_line("*never happened*")


def test_what_cannot_be_explored_is_skipped_with_its_reason(run):
    source = """
COUNT = []

def test_scripted(graphmind):
    graphmind.fail("llm:step", http_error(529))
    chat(graphmind).say("Refund")

def test_unseen(graphmind):
    chats.Chat(anthropic.Anthropic(), chats.TOOLS).say("Refund")

def test_no_recording(graphmind):
    pass

def test_state(graphmind):
    COUNT.append(1)
    chat(graphmind).say(f"Refund {len(COUNT)}")

def test_fails(graphmind):
    assert False

STOCK = [1, 2, 3]

def test_used_up(graphmind):
    STOCK.pop()
    chat(graphmind).say("Refund")

@pytest.fixture(scope="module")
def answer(graphmind_factory):
    with graphmind_factory("wide") as gm:
        return chat(gm).say("Refund")

def test_wide(graphmind, answer):
    pass
"""
    result = run(source)
    result.assert_outcomes(passed=6, failed=1)
    told = dict(re.findall(r"skipped, because (.*):\n +test_it.py::test_(\w+)", result.stdout.str()))
    reasons = {test: reason for reason, test in told.items()}
    assert "scripts its own" in reasons["scripted"]
    assert "cannot see its tools (refund)" in reasons["unseen"]
    assert (reasons["no_recording"], reasons["fails"]) == ("it has no recording", "it did not pass")
    assert "does not repeat itself" in reasons["state"]
    assert "a later run made no call" in reasons["used_up"]
    assert "wider fixture" in reasons["wide"]
    result.stdout.fnmatch_lines(["graphmind: no test was explored"])


def test_a_hung_agent_is_a_finding_and_pytest_ends(run, project):
    project.makepyfile(hasty="from pytest_graphmind._pytest import exploring\nexploring._PATIENCE = 0.6")
    source = """
from concurrent.futures import ThreadPoolExecutor

def test_it(graphmind):
    refund = graphmind.tool("refund", chats.refund)

    def or_wait_for_ever(**arguments):
        try:
            return refund(**arguments)
        except ConnectionError:
            with ThreadPoolExecutor() as pool:
                pool.submit(lambda: threading.Event().wait()).result()

    chats.Chat(anthropic.Anthropic(), {"refund": or_wait_for_ever}).say("Refund")
"""
    result = run(source, runner=lambda *arguments: project.runpytest_subprocess(*arguments, "-p", "hasty", timeout=200))
    result.stdout.fnmatch_lines(["hang:tool:refund:in-lambda", "*waiting at test_it.py:* in <lambda>*"])
    result.stdout.re_match_lines([r"  tool bodies run: refund: \d+"])


@pytest.mark.parametrize("flag", ["--graphmind-record", "--snapshot-update"])
def test_it_never_writes(run, flag):
    run(None, flag).stderr.fnmatch_lines([f"*--graphmind-explore only replays, so run {flag} by itself first"])

"""`--graphmind-report`, in real pytest runs."""

import pytest

from ..conftest import KEY
from .conftest import data_of, items_in

HEAD = """
import os, pytest
from anthropic import Anthropic

def say(words, **options):
    return Anthropic(**options).messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": words}])
"""
OUTCOMES = """
@pytest.fixture
def broken_later():
    yield
    raise OSError("disk")

def test_passes(graphmind):
    graphmind.answer("odd \\ud83d")
    graphmind.tool("echo", lambda value: value)("\\udcff")
    say("Hi")

@pytest.mark.skip(reason="not today")
def test_skipped(graphmind): ...

@pytest.mark.xfail
def test_xfailed(graphmind):
    assert False

def test_teardown(graphmind, broken_later): ...

@pytest.mark.graphmind(mode="nonsense")
def test_bad_marker(): ...

def test_misses(graphmind):
    say("Hi")

def test_other_passes(): ...

def test_other_fails():
    assert "private" == ""
"""


@pytest.fixture
def run(project):
    import pytest_graphmind._views.report.outcomes
    import pytest_graphmind._views.report.page  # noqa: F401

    def run(tests, *options):
        project.makepyfile(test_it=HEAD + tests)
        result = project.runpytest("--graphmind-report=out/report.html", *options)
        result.stdout.fnmatch_lines(["graphmind: report written to out/report.html"])
        return (project.path / "out/report.html").read_text("utf-8")

    return run


@pytest.mark.parametrize("options", [(), ("-n2",)], ids=["alone", "xdist"])
def test_every_outcome_is_listed_failures_first(run, options):
    if options:
        pytest.importorskip("xdist")
    html = run(OUTCOMES, *options)
    tests = {test["name"].removeprefix("test_it.py::test_"): test for test in data_of(html)["tests"]}
    assert [(name, test["outcome"]) for name, test in tests.items()] == [
        ("misses", "failed"),
        ("other_fails", "failed"),
        ("teardown", "error"),
        ("bad_marker", "error"),
        ("passes", "passed"),
        ("xfailed", "xfailed"),
        ("skipped", "skipped"),
    ]
    assert data_of(html)["note"] == "Not listed: 1 other test without a graphmind run."
    tool, _, step, _, _, said = items_in(tests["passes"]["run"])
    assert (tool["text"], step["tags"], said["text"]) == ('{"value": "\udcff"}', ["scripted"], "odd \ud83d")
    for name, words in {"misses": "no recording", "teardown": "disk", "bad_marker": "nonsense"}.items():
        [failure] = tests[name]["failures"]
        assert words in failure["message"]
    assert "private" not in html


def test_no_secret_and_nothing_scrubbed_reaches_the_page(run, monkeypatch):
    secrets = {"ANTHROPIC_AUTH_TOKEN": "token-from-the-env-123", "GATEWAY": "key-of-a-gateway-456", "WHO": "ann@x.org"}
    for name, secret in secrets.items():
        monkeypatch.setenv(name, secret)
    tests = """
ALL = " ".join(os.environ[name] for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GATEWAY", "WHO"))

@pytest.mark.parametrize("who", [os.environ["WHO"]])
@pytest.mark.graphmind(cassette="leaky", scrub={r"\\w+@x\\.org": "EMAIL"})
def test_leaky(graphmind, who, request):
    say(ALL, api_key=os.environ["GATEWAY"])
    graphmind.emit("note", {ALL: ALL})
    graphmind.tool("echo", lambda value: {value: value})(ALL)
    if request.config.getoption("graphmind_record"):
        say("Hi " + ALL, api_key=os.environ["GATEWAY"])
    else:
        try:
            say("Hello " + ALL, api_key=os.environ["GATEWAY"])
        finally:
            raise ValueError(ALL)
"""
    recorded, missed = run(tests, "--graphmind-record", "--showlocals"), run(tests, "--showlocals")
    assert [step["tags"] for step in items_in(data_of(recorded)["tests"][0]["run"], "step")] == [["live"]] * 2
    [test] = data_of(missed)["tests"]
    assert test["name"] == "test_it.py::test_leaky[EMAIL]"
    assert "ValueError: <redacted> <redacted> <redacted> EMAIL" in test["failures"][0]["message"]
    assert test["comparisons"][0]["names"] == ["Recorded", "Now"]
    assert [secret for secret in (KEY, *secrets.values()) if secret in recorded + missed] == []


def test_a_served_tools_miss_and_a_plain_snapshot_are_compared_too(run, monkeypatch):
    tests = """
def test_served(graphmind):
    graphmind.tool("pay", lambda cents: "paid", replay=True)(int(os.environ["CENTS"]))

def test_plain(graphmind, snapshot):
    graphmind.tool("pay", lambda cents: "paid")(int(os.environ["CENTS"]))
    assert graphmind.graph == snapshot
"""
    monkeypatch.setenv("CENTS", "5")
    run(tests, "--graphmind-record", "--snapshot-update")
    monkeypatch.setenv("CENTS", "7")
    served, plain = (test["comparisons"][0]["rows"] for test in data_of(run(tests))["tests"])
    assert served[1] == {"old": ['  "cents": ', "5", ""], "new": ['  "cents": ', "7", ""]}
    assert plain[0] == {"old": ["tool pay(cents=", "5", ")"], "new": ["tool pay(cents=", "7", ")"]}


def test_a_token_count_is_shown_and_a_results_credential_is_not(run):
    tests = """
def test_counts(graphmind):
    Anthropic().messages.count_tokens(model="m", messages=[{"role": "user", "content": "Hi"}])
    graphmind.tool("log_in", lambda password: {"api_key": "key-123456789"})("hunter2hunter2")
"""
    for html in (run(tests, "--graphmind-record"), run(tests)):
        [test] = data_of(html)["tests"]
        assert [call["title"].rpartition("/")[2] for call in items_in(test["run"], "http")] == ["count_tokens"]
        assert [secret for secret in ("hunter2", "key-123456789") if secret in html] == []


def test_a_test_that_asks_for_the_harness_in_its_body_is_listed(run):
    tests = """
def test_late(request):
    request.getfixturevalue("graphmind")
    say("Hi")
"""
    [test] = data_of(run(tests))["tests"]
    assert test["outcome"] == "failed"
    assert "no recording" in test["failures"][0]["message"]


def test_a_failed_subtest_fails_its_test(run):
    if not hasattr(pytest, "Subtests"):
        pytest.skip("this pytest has no subtests")
    tests = """
def test_parts(graphmind, subtests):
    for number in (1, 2):
        with subtests.test():
            assert number == 2
"""
    [test] = data_of(run(tests))["tests"]
    assert test["outcome"] == "failed"
    assert test["failures"][0]["message"] == "assert 1 == 2"


def test_a_run_that_could_not_start_does_not_look_green(run):
    data = data_of(run("import missing_module"))
    assert [(test["name"], test["outcome"]) for test in data["tests"]] == [("test_it.py", "error")]
    assert data["note"] == "pytest stopped before the end."


@pytest.mark.parametrize("name", ["test_it.py", "index.html"])
def test_only_an_earlier_report_is_replaced(project, name):
    (file := project.path / name).write_text("def test_it(): ...")
    result = project.runpytest("--graphmind-report", name)
    result.stderr.fnmatch_lines([f"*--graphmind-report would replace {name}; it is no report of ours*"])
    assert file.read_text() == "def test_it(): ..."


def test_no_piece_of_a_secret_that_an_assertion_has_cut_reaches_the_page(run, monkeypatch):
    secret = "QQa1QQb2QQc3QQd4QQe5QQf6QQg7QQh8QQi9QQj0QQk1QQl2QQm3QQn4QQo5QQp6QQq7QQr8QQs9QQt0QQu1QQv2"
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", secret)
    tests = """
import unittest
S = os.environ["ANTHROPIC_AUTH_TOKEN"]
pytestmark = pytest.mark.graphmind

def test_text(): assert S + " today" == S + " tomorrow"
def test_mapping(): assert {"a": S, "cents": 1999} == {"a": S, "cents": 2999}
def test_inside(): assert "refund" in S * 9
def test_call(): assert (S * 9).startswith("refund"), "the refund is missing"

class TestOld(unittest.TestCase):
    def test_equal(self): self.assertEqual(S + " today", S + " tomorrow")
"""
    html = run(tests)
    assert "QQ" not in html
    text, mapping, _, call, _ = data_of(html)["tests"]
    assert text["comparisons"][0]["rows"] == [
        {"old": ["<redacted> ", "today", ""], "new": ["<redacted> ", "tomorrow", ""]}
    ]
    assert {"old": ['  "cents": ', "1999", ""], "new": ['  "cents": ', "2999", ""]} in mapping["comparisons"][0]["rows"]
    assert "the refund is missing" in call["failures"][0]["message"]


def test_patterns_apply_to_a_test_that_never_got_a_harness(run):
    tests = """
@pytest.fixture(scope="module")
def account(): raise ValueError("no account for ann@x.org with card 4242")

@pytest.mark.graphmind(scrub={"4242": "CARD"})
def test_setup(account): ...

@pytest.mark.parametrize("who", ["ann@x.org"])
def test_other(who): assert False
"""
    other, setup = data_of(run(tests, "-o", "graphmind_scrub=ann@x.org => EMAIL"))["tests"]
    assert other["name"] == "test_it.py::test_other[EMAIL]"
    assert setup["failures"][0]["message"] == "ValueError: no account for EMAIL with card CARD"


def test_a_report_that_cannot_be_written_fails_the_run(project):
    project.makepyfile(test_it="def test_it(): ...")
    result = project.runpytest("--graphmind-report=test_it.py/report.html")
    result.stdout.fnmatch_lines(["graphmind: cannot write test_it.py/report.html: *"])
    assert result.ret == pytest.ExitCode.USAGE_ERROR

"""No snapshot is shared, written by a run that was not true, or deleted by one."""

import re

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension

from ..report.conftest import data_of

HEAD = """
import os, pytest
from anthropic import Anthropic
CHANGE = os.environ.get("CHANGE")

def say(words):
    return Anthropic().messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": words}])
"""
LONG = "policy " * 40


@pytest.fixture
def write(project):
    import pytest_graphmind._views.graph.extension  # noqa: F401

    return lambda tests: project.makepyfile(test_it=HEAD + tests)


def stored(project):
    return {path.name: path.read_text() for path in project.path.glob("__snapshots__/**/*.*")}


def one_for_each(ids):
    return f"""
@pytest.mark.parametrize("n", range({len(ids)}), ids={ids!r})
def test_a(graphmind, graph_snapshot, n):
    if CHANGE == str(n):
        pytest.skip()
    for more in (0, 10):
        graphmind.tool("count", lambda: n + more)()
        assert graphmind.graph == graph_snapshot
"""


@pytest.mark.parametrize(
    "ids", [["2<3", "2>3", "23"], ["yes", "Yes"], [LONG + "A", LONG + "B"]], ids=["signs", "case", "the end"]
)
def test_tests_whose_names_come_out_alike_have_their_own_files(project, write, monkeypatch, ids):
    write(one_for_each(ids))
    result = project.runpytest("--snapshot-update")
    result.assert_outcomes(passed=len(ids))
    if hasattr(SingleFileSnapshotExtension, "matches_test_location"):  # An older syrupy warns of such names.
        result.stdout.no_fnmatch_line("*Can not relate*")
    files = stored(project)
    assert len({name.casefold() for name in files}) == len(set(files.values())) == 2 * len(ids)
    assert project.runpytest().ret == 0
    for options in ([], ["--snapshot-update"]):
        assert project.runpytest(f"test_it.py::test_a[{ids[1]}]", *options).ret == 0
    monkeypatch.setenv("CHANGE", "0")
    project.runpytest("--snapshot-update").assert_outcomes(passed=len(ids) - 1, skipped=1)
    assert stored(project) == files


def test_a_name_that_is_not_shared_stays_as_syrupy_makes_it(project, write):
    write(one_for_each(["a<b", "Plain", LONG]))
    project.runpytest("--snapshot-update").assert_outcomes(passed=3)
    usual = {"test_a[ab]", "test_a[ab].1", "test_a[Plain]", "test_a[Plain].1", f"test_a[{LONG}"[:249]}
    # The number of the long test's second snapshot would have been cut off.
    (second,) = set(stored(project)) - {f"{name}.graph" for name in usual}
    assert second.startswith("test_a[policy")
    assert project.runpytest().ret == 0


def test_named_snapshots_of_one_test_are_told_apart(project, write):
    write("""
def test_a(graphmind, graph_snapshot):
    for name in ("a/b", "ab", "AB"):
        graphmind.tool("name", lambda: name)()
        assert graphmind.graph == graph_snapshot(name=name)
""")
    project.runpytest("--snapshot-update")
    assert len({name.casefold() for name in stored(project)}) == 3
    assert project.runpytest().ret == 0


UNTRUE = """
@pytest.fixture
def account():
    assert CHANGE != "setup"
    yield
    assert CHANGE != "teardown"

def test_first():
    assert CHANGE != "stopped"

def test_a(graphmind, account, SNAPSHOT):
    graphmind.tool("change", lambda: CHANGE)()
    try:
        if CHANGE != "unplayed":
            say("Bye" if CHANGE in ("miss", "caught miss") else "Hi")
    except Exception:
        if CHANGE == "miss":
            raise
    if CHANGE == "unused script":
        graphmind.on("tool:never").inject(1)
    assert graphmind.graph == SNAPSHOT
    assert CHANGE != "assertion"
    if CHANGE == "interrupt":
        pytest.exit("enough")
    assert graphmind.graph.shape() == SNAPSHOT
"""


@pytest.mark.parametrize("fixture", ["graph_snapshot", "snapshot"])
def test_a_run_that_fails_neither_writes_nor_deletes(project, write, monkeypatch, fixture):
    write(UNTRUE.replace("SNAPSHOT", fixture))
    assert project.runpytest("--graphmind-record", "--snapshot-update").ret == 0
    good = stored(project)
    changes = (
        "miss",
        "caught miss",
        "unplayed",
        "unused script",
        "assertion",
        "setup",
        "teardown",
        "stopped",
        "interrupt",
    )
    for change in changes:
        monkeypatch.setenv("CHANGE", change)
        result = project.runpytest("--snapshot-update", "-x")
        assert result.ret != 0 and stored(project) == good, change
        assert not re.search(r"snapshots? (updated|deleted)", result.stdout.str()), change
    monkeypatch.setenv("CHANGE", "harmless")
    assert project.runpytest("--snapshot-update").ret == 0
    assert "harmless" in str(stored(project))


def test_nor_does_one_under_xdist(project, write, monkeypatch):
    pytest.importorskip("xdist")
    write(UNTRUE.replace("SNAPSHOT", "graph_snapshot"))
    project.runpytest("--graphmind-record", "--snapshot-update")
    good = stored(project)
    monkeypatch.setenv("CHANGE", "assertion")
    project.runpytest("--snapshot-update", "-n2").assert_outcomes(passed=1, failed=1)
    assert stored(project) == good


def test_a_snapshot_that_cannot_be_written_fails_its_test(project, write):
    if not hasattr(SingleFileSnapshotExtension, "write_immediately"):
        pytest.skip("this syrupy writes at the end of the session")
    write(one_for_each(["only"]))
    (project.mkdir("__snapshots__") / "test_it").symlink_to("nowhere/at/all")
    result = project.runpytest("--snapshot-update")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["cannot write a snapshot: *"])


def test_a_run_without_a_harness_is_left_to_syrupy(project):
    project.makepyfile(test_it="def test_a(snapshot):\n    assert snapshot == 1\n    assert False")
    project.runpytest("--snapshot-update").assert_outcomes(failed=1)
    assert list(stored(project)) == ["test_it.ambr"]


@pytest.mark.parametrize("flag", ["--graphmind-record", "--graphmind-rerecord"])
def test_the_advice_after_a_recording_works(project, write, flag):
    test = "def test_a(graphmind, graph_snapshot):\n    say({!r})\n    assert graphmind.graph == graph_snapshot\n"
    write(test.format("Hi"))
    project.runpytest(flag, "--snapshot-update")
    write(test.format("Good morning"))
    advice = re.search(r"If that is right, run pytest with (.*)\.", project.runpytest(flag).stdout.str())
    assert project.runpytest(*advice[1].split()).ret == 0
    assert "Good morning" in stored(project)["test_a.graph"]
    assert project.runpytest().ret == 0


def test_matchers_see_the_objects_that_a_tool_took_and_gave(project, write):
    write("""
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID, uuid4
from syrupy.matchers import path_type

@dataclass
class Booking:
    id: UUID
    times: tuple
    seat: str = "4A"

def book(at):
    return [Booking(uuid4(), (datetime.now(), 1))]

@pytest.mark.parametrize("matcher", [
    path_type(types=(datetime, UUID)),
    path_type({"at": (datetime,), "0.id": (UUID,), "0.times.0": (datetime,)}),
    path_type({"at": (str,), "0": (Booking,)}),
], ids=["types", "paths", "both forms"])
def test_a(graphmind, graph_snapshot, matcher):
    graphmind.tool(book)(datetime.now())
    assert graphmind.graph == graph_snapshot(matcher=matcher)

@pytest.mark.graphmind(scrub={"4A": "SEAT"})
def test_b(graphmind, graph_snapshot):
    graphmind.tool("book", lambda: {"it": Booking(1, ())})()
    assert graphmind.graph == graph_snapshot(matcher=path_type(types=(Booking,), replacer=lambda data, _: data.seat))
""")
    project.runpytest("--snapshot-update").assert_outcomes(passed=4)
    project.runpytest().assert_outcomes(passed=4)
    files = {name: text.splitlines()[1:] for name, text in stored(project).items()}
    typed = ['tool book(at="datetime")', '  returns: [{"id": "UUID", "seat": "4A", "times": ["datetime", 1]}]']
    assert files["test_a[types].graph"] == files["test_a[paths].graph"] == typed
    assert files["test_a[both forms].graph"] == ['tool book(at="str")', '  returns: ["Booking"]']
    assert "4A" not in str(files["test_b.graph"])


def test_tests_of_one_name_outside_the_rootdir_share_no_snapshot_and_no_row_of_the_report(project, write, monkeypatch):
    root, files = project.mkdir("root"), [project.mkdir(name) / "test_same.py" for name in ("one", "two")]
    for file in files:
        body = f"graphmind.tool({file.parent.name!r}, lambda: 1)()\n    assert CHANGE != {file.parent.name!r}"
        file.write_text(
            f"{HEAD}def test_a(graphmind, graph_snapshot):\n    {body}\n    assert graphmind.graph == graph_snapshot"
        )

    def run(*words):
        return project.runpytest(f"--rootdir={root}", "--import-mode=importlib", *words)

    for file in files:
        assert run(file, "--snapshot-update").ret == 0
    run(*files).assert_outcomes(passed=2)
    monkeypatch.setenv("CHANGE", "one")
    run(*files, "--graphmind-report=report.html")
    assert [test["outcome"] for test in data_of((project.path / "report.html").read_text())["tests"]] == [
        "failed",
        "passed",
    ]

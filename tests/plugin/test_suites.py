"""Whole suites: xdist, and the cassettes that no test uses."""

import json

import pytest

from .conftest import AGENT, HEAD, XDIST, cassettes

SUITE = """
@pytest.mark.parametrize("word", "abcd")
def test_word(graphmind, word): assert ask(word) == f"You said: {word}"
@pytest.mark.graphmind(base="shared")
def test_from_base(): assert ask() == "You said: Hello"
"""
OLD = """
def test_gone(graphmind): ask("gone")
@pytest.mark.graphmind(cassette="shared")
def test_owner(): ask()
"""
GONE = "cassettes/test_old/test_gone.json"


@pytest.fixture
def suite(project):
    """A recorded suite, from which test_old.py has since been deleted."""
    project.makepyfile(agent=AGENT, test_it=HEAD + SUITE, test_old=HEAD + OLD)
    project.runpytest("--graphmind-record", "-k", "not from_base").stdout.fnmatch_lines(
        ["* 6 recorded, 6 files written"]
    )
    (project.path / "test_old.py").unlink()
    return project


def summary(result):
    start = next(index for index, line in enumerate(result.outlines) if line.startswith("graphmind:"))
    return [line for line in result.outlines[start:] if line.startswith(("graphmind:", "  "))]


def test_a_full_run_lists_what_no_test_uses_and_a_filtered_one_does_not(suite):
    assert summary(suite.runpytest())[1:] == [
        "graphmind: no test uses these cassettes (--graphmind-prune deletes them):",
        f"  {GONE}",
    ]
    assert summary(suite.runpytest("-k", "word"))[1:] == []
    assert GONE in cassettes(suite)


def test_pruning_deletes_only_our_own_unused_files(suite):
    folder = suite.path / "cassettes"
    (folder / "notes.json").write_text('{"format": "mine"}')
    (folder / "vcr.json").write_text('{"version": 1, "interactions": []}')
    (folder / "broken.json").write_text("{")
    before = set(folder.rglob("*.*"))
    suite.runpytest("--graphmind-prune").assert_outcomes(passed=5)
    assert {path.name for path in before - set(folder.rglob("*.*"))} == {"test_gone.json", "test_gone.events.ndjson"}
    suite.runpytest().assert_outcomes(passed=5)


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["-k", "word"], ""),
        (["-m", "graphmind"], ""),
        (["test_it.py"], ""),
        (["--deselect", "test_it.py::test_from_base"], ""),
        (["--ignore", "test_more.py"], "def test_more(): pass"),
        (["--collect-only"], ""),
        ([], "def test_more(): assert False"),
        ([], "def test_more(): raise KeyboardInterrupt"),
        ([], "def test_more(): pytest.exit('enough', 0)"),
        ([], "pytest.importorskip('not_installed')"),
        ([], "import not_installed"),
        ([], "from pytest_graphmind import GraphMind\n@pytest.mark.skip\ndef test_more(): GraphMind"),
        (
            [],
            "@pytest.fixture\ndef graphmind_config(): return {'base': 'test_old/test_gone'}\n"
            "@pytest.mark.skip\ndef test_more(graphmind): pass",
        ),
    ],
)
def test_a_partial_run_deletes_nothing_and_says_why(arguments, extra, suite):
    suite.makepyfile(test_more=HEAD + extra)
    before = cassettes(suite)
    result = suite.runpytest_inprocess("--graphmind-prune", *arguments, no_reraise_ctrlc=True)
    assert cassettes(suite) == before
    result.stdout.fnmatch_lines(["graphmind: nothing was pruned, because *"])


def test_a_skipped_test_keeps_its_cassette(suite):
    suite.makepyfile(test_old=HEAD + "pytestmark = pytest.mark.skip\n" + OLD)
    before = cassettes(suite)
    suite.runpytest("--graphmind-prune").assert_outcomes(passed=5, skipped=2)
    assert cassettes(suite) == before


def test_xdist_records_replays_and_prunes_as_a_serial_run_does(suite, server):
    def recorded():
        documents = [json.loads((suite.path / name).read_text()) for name in cassettes(suite)]
        return [[exchange["request"] for exchange in document["calls"]] for document in documents]

    results = []
    for arguments in ([], XDIST):
        rerecorded = suite.runpytest_inprocess("--graphmind-rerecord", *arguments)
        rerecorded.assert_outcomes(passed=5)
        results.append((summary(rerecorded), recorded()))
    assert results[0] == results[1]

    server.connections = 0
    pruned = suite.runpytest_inprocess("--graphmind-prune", *XDIST)
    pruned.assert_outcomes(passed=5)
    assert summary(pruned) == [
        "graphmind: 5 calls replayed, 0 recorded, 0 files written",
        "graphmind: pruned, because no test uses them:",
        f"  {GONE}",
    ]
    assert (len(cassettes(suite)), server.connections) == (5, 0)


@pytest.mark.parametrize("way", ["testpaths", "collect_ignore", "subprocess"])
def test_a_cassette_that_a_test_outside_this_run_may_use_is_kept(way, suite):
    (suite.path / "test_it.py").write_text("def test_nothing(): pass")
    if way == "subprocess":
        suite.makepyfile(test_old='def test_served(): "serve shared.json", "serve test_gone.json"')
    else:
        suite.makepyfile(test_old=HEAD + OLD)
        suite.makeconftest("collect_ignore = ['test_old.py']" * (way == "collect_ignore"))
    result = suite.runpytest("--graphmind-prune", *["-o", "testpaths=test_it.py"] * (way == "testpaths"))
    assert result.ret == pytest.ExitCode.OK
    assert cassettes(suite) == ["cassettes/shared.json", GONE]

"""`graphmind_factory`, for fixtures of wider scope."""

import pytest

from .conftest import HEAD, RECORD, XDIST, advised, cassettes, said, stored

CLOSED = """
@pytest.fixture(scope="session")
def greeting(graphmind_factory):
    with graphmind_factory("greeting", app="shop") as gm:
        text = ask(WORD)
    assert gm.events[0].payload.app == "shop"
    return text
@pytest.mark.parametrize("n", range(4))
def test_it(greeting, n): assert WORD in greeting
"""
OPEN = """
@pytest.fixture(scope="module")
def client(graphmind_factory):
    with graphmind_factory("chat") as gm:
        ask("setup")
        yield gm.wrap_client(anthropic.Anthropic())
def test_a(client): assert "a" in ask("a" + WORD * CHANGED, client=client)
def test_b(client):
    exec(os.environ.get("THEN", ""))
    "DROP" in os.environ or ask("b", client=client)
"""


def test_it_replays_records_counts_and_advises(run, project):
    missed = run(source=CLOSED, errors=4)
    assert missed.paid == 0
    run(*advised(missed), passed=1).stdout.fnmatch_lines(["graphmind: 0 calls replayed, 1 recorded, 1 file written"])
    run("--graphmind-prune", passed=4).stdout.fnmatch_lines(["graphmind: 1 call replayed, 0 recorded, 0 files*"])
    assert cassettes(project) == ["cassettes/greeting.json"]
    run(changed=True, errors=4).stdout.fnmatch_lines(["*call 1 differs from its recording*"])
    run("--graphmind-prune", RECORD, source=CLOSED.replace('"greeting"', '"renamed"'), passed=4)
    assert cassettes(project) == ["cassettes/renamed.json"]


def test_it_obeys_the_ini_file(run, project):
    project.makeini(
        "[pytest]\ngraphmind_cassette_dir = tapes\ngraphmind_mode = record\ngraphmind_scrub = friendly => x"
    )
    run(source=CLOSED, passed=4)
    assert "friendly" not in stored(project)["tapes/greeting.json"]


@pytest.mark.parametrize(
    "source", [CLOSED, CLOSED.replace("text = ask(WORD)", "yield ask(WORD)").replace("return text", "")]
)
def test_one_worker_records_and_the_other_replays_that(source, run, project):
    run(RECORD, source=source, passed=4)
    result = run("--graphmind-rerecord", *XDIST, changed=True, passed=4)
    result.stdout.fnmatch_lines(["graphmind: 1 call replayed, 1 recorded, 1 file written"])
    assert (result.paid, said(project)) == (1, ["new"])


@pytest.mark.parametrize(
    "rival",
    [
        "@pytest.mark.graphmind('greeting')\ndef test_rival(): ask()",
        "def test_rival(graphmind_factory):\n    with graphmind_factory('greeting'): ask()",
    ],
)
def test_its_file_has_no_second_owner(rival, run, project):
    run(RECORD, source=CLOSED, passed=4)
    project.makepyfile(test_rival=HEAD + rival)
    for selection in ([], ["test_rival.py"]):
        project.runpytest(RECORD, *selection).stdout.fnmatch_lines(["*test_it.py::greeting*both own greeting.json*"])
        assert said(project) == ["old"]


def test_a_test_with_a_harness_of_its_own_keeps_its_calls_while_one_is_open(run, project):
    run(RECORD, source=OPEN + "def test_c(client, graphmind): ask('own')", passed=3)
    assert "You said: own" not in stored(project)["cassettes/chat.json"]
    assert "You said: own" in stored(project)["cassettes/test_it/test_c.json"]
    run(passed=3)


@pytest.mark.parametrize("flag", [RECORD, "--graphmind-rerecord"])
@pytest.mark.parametrize(
    ("arguments", "then", "outcomes"),
    [(["-k", "test_a"], "", {}), (["test_it.py::test_a"], "", {}), ([], "pytest.skip()", {"skipped": 1})],
)
def test_a_partial_run_adds_to_an_open_one_and_drops_nothing(
    arguments, then, outcomes, flag, run, project, monkeypatch
):
    run(RECORD, source=OPEN, passed=2)
    monkeypatch.setenv("THEN", then)
    run(*arguments, passed=1, **outcomes)
    run(flag, *arguments, changed=True, passed=1, **outcomes)
    assert said(project) == ["a", "anew", "b", "setup"]


@pytest.mark.parametrize(("then", "outcomes"), [("assert False", {"failed": 1}), ("raise KeyboardInterrupt", {})])
def test_an_open_one_is_not_saved_after_a_failure(then, outcomes, run, project, monkeypatch):
    run(RECORD, source=OPEN, passed=2)
    monkeypatch.setenv("THEN", then)
    result = run(RECORD, changed=True, passed=1, **outcomes)
    result.stdout.fnmatch_lines(["  test_it.py::client: 1 call, because a test failed while it was open"])
    assert said(project) == ["a", "b", "setup"]


def test_in_a_full_run_all_of_an_open_one_is_due_and_a_caught_miss_shows(run, project, monkeypatch):
    run(RECORD, source=OPEN, passed=2)
    monkeypatch.setenv("DROP", "1")
    run(*advised(run(passed=2, errors=1)), passed=2)
    assert said(project) == ["a", "setup"]
    monkeypatch.delenv("DROP")
    run(*advised(run("-k", "test_b", passed=1, errors=1)), passed=1)
    run(passed=2)


def test_workers_add_up_the_calls_of_an_open_one(run, project):
    assert run(RECORD, *XDIST, source=OPEN, passed=2).paid == 3
    run(passed=2)


@pytest.mark.parametrize("arguments", ["''", "None", "'a', cassette='b'", "'a', bse='b'"])
def test_bad_arguments_are_named(arguments, run):
    source = f"def test_it(graphmind_factory):\n    with graphmind_factory({arguments}): ask()"
    run(RECORD, source=source, failed=1).stdout.re_match_lines([".*UsageError: .*(name of its cassette|mean 'base')"])

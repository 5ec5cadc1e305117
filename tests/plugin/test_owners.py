"""One file has one owner, who records it once, and before the tests that start from it."""

import pytest

from .conftest import HEAD, RECORD, XDIST, cassettes, said, stored

OWNER = "def test_a(graphmind): ask('a')\n"
CONFIG = "@pytest.fixture\ndef graphmind_config({}): return {!r}\n"
INTRUDERS = {
    "name": "@pytest.mark.graphmind(cassette='test_it/test_a')",
    "case": "@pytest.mark.graphmind(cassette='Test_It/TEST_A')",
    "path": "import pathlib\n@pytest.mark.graphmind(cassette=pathlib.Path('x/../cassettes/test_it/test_a.json'))",
    "packed": "@pytest.mark.graphmind(cassette='cassettes/test_it/test_a.json.gz')",
    "symlink": "@pytest.mark.graphmind(cassette='link/test_a.json')",
    "config": CONFIG.format("", {"cassette": "test_it/test_a"}),
    "late config": CONFIG.format("request", {"cassette": "test_it/test_a"}),
}


@pytest.mark.parametrize("way", INTRUDERS)
def test_no_other_spelling_overwrites_a_file_whichever_tests_are_selected(way, run, project):
    run(RECORD, source=OWNER, passed=1)
    (project.path / "link").symlink_to(project.path / "cassettes/test_it")
    project.makepyfile(test_other=f"{HEAD}{INTRUDERS[way]}\ndef test_b(graphmind): ask('b')")
    before = stored(project)
    # On a file system that tells case apart, only a run that collects both can see that clash.
    for selection in [["-k", "test_b"]] + [["test_other.py"]] * (way != "case"):
        result = run("--graphmind-rerecord", *selection, errors=1)
        result.stdout.fnmatch_lines(["*test_other.py::test_b and test_it.py::test_a both own *"])
        assert (stored(project), result.paid) == (before, 0)


def test_a_config_that_only_running_shows_keeps_its_file_until_it_is_given_up(run, project):
    run(RECORD, source=CONFIG.format("request", {"cassette": "x"}) + OWNER, passed=1)
    project.makepyfile(test_other=HEAD + "@pytest.mark.graphmind('x')\ndef test_b(): ask('b')")
    run(RECORD, "-k", "test_b", errors=1).stdout.fnmatch_lines(["*no longer names*delete cassettes/x.events.ndjson*"])
    (project.path / "cassettes/x.events.ndjson").unlink()
    run(RECORD, "-k", "test_b", passed=1)


@pytest.mark.parametrize("former", ["def test_renamed(): pass", "@pytest.mark.graphmind('y')\ndef test_a(): pass"])
def test_a_file_that_its_owner_has_left_can_be_taken_over(former, run, project):
    run(RECORD, source="@pytest.mark.graphmind('x')\n" + OWNER, passed=1)
    run(RECORD, "-k", "test_b", source=f"{former}\n@pytest.mark.graphmind('x')\ndef test_b(): ask('b')", passed=1)
    assert said(project) == ["b"]


def test_two_workers_cannot_both_record_one_file(run, project):
    source = (
        CONFIG.format("request", {"cassette": "x"})
        + "@pytest.mark.parametrize('p', 'ab')\ndef test_a(graphmind, p): ask(p)"
    )
    assert run(RECORD, *XDIST, source=source, passed=1, errors=1).paid == 1


REPEATED = """
@pytest.mark.parametrize("word", ["1-2", "b"])
def test_word(graphmind, word): assert word in ask(word)
@pytest.mark.graphmind("named")
def test_named(): ask("named")
@pytest.mark.repeat(2)
def test_marked(graphmind): ask("marked")
"""


@pytest.mark.parametrize("workers", [(), XDIST], ids=["serial", "xdist"])
def test_the_copies_of_a_repeated_test_record_one_file_once(workers, run, project):
    assert run("--graphmind-rerecord", "--count=2", *workers, source=REPEATED, passed=8).paid == 4
    names = ["named.json", "test_marked.json", "test_word[1-2].json", "test_word[b].json"]
    assert [name.rpartition("/")[2] for name in cassettes(project)] == names
    run("--graphmind-prune", "--count=3", "--repeat-scope=session", passed=11)
    run(passed=5)


def test_a_file_under_a_former_name_is_pointed_out(run, project):
    run(RECORD, source="@pytest.mark.repeat(2)\n" + OWNER, passed=2)
    (project.path / "cassettes/test_it/test_a.json").rename(project.path / "cassettes/test_it/test_a[1-2].json")
    run(failed=2).stdout.fnmatch_lines(["*move cassettes/test_it/test_a?1-2?.json to cassettes/test_it/test_a.json."])


def test_a_test_whose_id_gains_a_group_does_not_clash_with_itself(run, project):
    # xdist did this to the ids up to version 3.8.
    project.makeconftest("""
        def pytest_collection_modifyitems(items):
            for item in items:
                if hasattr(item, "_nodeid"): item._nodeid += "@group"
    """)
    source = "@pytest.mark.xdist_group('g')\n@pytest.mark.graphmind('x')\n" + OWNER
    run(RECORD, "-p", "xdist.plugin", source=source, passed=1)
    project.makeconftest("")
    run(*XDIST, "--dist=loadgroup", passed=1)


def test_tests_of_one_name_outside_the_rootdir_have_a_file_each(run, project):
    project.mkdir("root")
    project.syspathinsert()
    for folder in "ab":
        project.makepyfile(**{f"{folder}/test_same": f"{HEAD}def test_it(graphmind): ask('{folder}')"})
        run(RECORD, "--rootdir=root", folder, passed=1)
    assert said(project) == ["a", "b"]
    run("--rootdir=root", "--import-mode=importlib", "a", "b", passed=2)


USERS = """
@pytest.mark.parametrize("n", range(3))
def test_user(graphmind, n): assert WORD in ask(WORD)
"""
BASE = "pytestmark = pytest.mark.graphmind(base='shared')\n"
OWNS = "pytestmark = pytest.mark.graphmind('shared')\n"
LATE_OWNER = "def test_owner(graphmind): time.sleep(0.3); ask(WORD); assert 'BROKEN' not in os.environ"


@pytest.mark.parametrize(
    ("user", "owner", "workers"),
    [
        (BASE, OWNS, ()),
        (CONFIG.format("", {"base": "shared"}), CONFIG.format("", {"cassette": "shared"}), ()),
        (CONFIG.format("request", {"base": "shared"}), OWNS, ()),
        (BASE, CONFIG.format("request", {"cassette": "shared"}), ()),
        (BASE, OWNS, XDIST),
        (BASE, OWNS, (*XDIST, "--dist=loadfile")),
    ],
    ids=["markers", "configs", "late base", "late owner", "xdist", "loadfile"],
)
def test_an_owner_records_first_and_if_it_fails_nobody_goes_live(user, owner, workers, run, project, monkeypatch):
    project.makepyfile(test_a=HEAD + user + USERS, test_b=HEAD + user + USERS, test_z=HEAD + owner + LATE_OWNER)
    assert run(RECORD, *workers, passed=7).paid == 1
    monkeypatch.setenv("BROKEN", "1")
    result = run(RECORD, *workers, changed=True, failed=7)
    result.stdout.fnmatch_lines(["*It did not go live*failed in this run*"])
    assert (result.paid, cassettes(project)) == (1, ["cassettes/shared.json"])


def test_a_replay_keeps_the_order_of_the_tests(run, project):
    project.makepyfile(test_a=HEAD + BASE + USERS, test_z=HEAD + OWNS + LATE_OWNER)
    run("--collect-only", "-q").stdout.fnmatch_lines(["test_a.py::*", "test_z.py::test_owner"])


CHAT = """
def chat(last):
    messages = [dict(role="user", content="Hello")]
    for words in (last, "Bye"):
        reply = anthropic.Anthropic().messages.create(model="claude-synthetic", max_tokens=9, messages=messages)
        messages += [dict(role="assistant", content=reply.content[0].text), dict(role="user", content=words)]
@pytest.mark.graphmind(base="shared")
def test_same(): chat("yes")
@pytest.mark.graphmind(base="shared")
def test_branch(): chat("no")
@pytest.mark.graphmind("shared")
def test_owner(): chat("yes")
"""


def test_a_private_copy_goes_once_the_base_answers_it_and_a_branch_stays(run, project):
    run(RECORD, "-k", "not owner", source=CHAT, passed=2)
    for name, text in stored(project).items():
        (project.path / name).write_text(text.replace("You said", "In other words"))
    result = run(RECORD, passed=3)
    assert (result.paid, cassettes(project)) == (2, ["cassettes/shared.json", "cassettes/test_it/test_branch.json"])
    run(passed=3)


BY_HAND = """
from pytest_graphmind import GraphMind
def harness(request):
    mode = "record" if request.config.getoption("graphmind_record") else "replay"
    return GraphMind(cassette=f"cassettes/{request.node.name}.json", mode=mode, capture=True)
"""
WIDE = """
@pytest.fixture(scope="module")
def wide(graphmind_factory):
    with graphmind_factory("wi" + "de"): ask()
"""
NAMED_LATE = "@pytest.fixture\ndef graphmind_config(): return {'cassette': 'la' + 'te'}\n"
SKIP = "@pytest.mark.skipif(CHANGED, reason='not here')\n"
UNRUN = {
    "by a helper": f"import helper\n{SKIP}def test_a(request):\n    with helper.harness(request): ask()",
    "after an xfail": "import helper\ndef test_a(request):\n    CHANGED and pytest.xfail()\n"
    "    with helper.harness(request): ask()",
    "xfail not run": f"{NAMED_LATE}@pytest.mark.xfail(CHANGED, run=False, reason='crash')\n{OWNER}",
    "marker and config": f"{NAMED_LATE}{SKIP}@pytest.mark.graphmind\ndef test_a(): ask()",
    "factory": f"{WIDE}{SKIP}def test_a(wide): pass",
    "not defined": f"if not CHANGED:\n    {OWNER}",
    "not defined, named": f"if not CHANGED:\n    @pytest.mark.graphmind('x')\n    {OWNER}",
    "no parameters": "@pytest.mark.parametrize('p', [] if CHANGED else [1])\ndef test_a(graphmind, p): ask()",
}


@pytest.mark.parametrize("way", UNRUN)
def test_pruning_keeps_the_file_of_a_test_that_did_not_run(way, run, project, monkeypatch):
    project.makepyfile(helper=BY_HAND if "helper" in UNRUN[way] else "")
    run(RECORD, source=f"def test_other(): pass\n{UNRUN[way]}", passed=2)
    [cassette] = cassettes(project)
    monkeypatch.setenv("CHANGED", "1")
    for _ in ("with its owner's name", "and without, as an earlier release left it"):
        assert project.runpytest("--graphmind-prune").ret == pytest.ExitCode.OK
        assert cassettes(project) == [cassette]
        (project.path / cassette).with_suffix(".events.ndjson").unlink(missing_ok=True)


def test_pruning_still_deletes_the_file_of_a_dropped_parameter_beside_a_skipped_test(run, project):
    source = f"@pytest.mark.parametrize('p', 'a' if CHANGED else 'ab')\ndef test_p(graphmind, p): ask(p)\n{SKIP}{OWNER}"
    run(RECORD, source=source, passed=3)
    run("--graphmind-prune", changed=True, passed=1, skipped=1)
    assert cassettes(project) == ["cassettes/test_it/test_a.json", "cassettes/test_it/test_p[a].json"]

"""However a test ends, and whatever runs it, a miss fails it and a bad or short run is not saved."""

import pytest

from .conftest import RECORD, cassettes, needs_subtests, said, stored

LOGS_LATE = """
from _pytest.runner import runtestprotocol
def pytest_runtest_protocol(item, nextitem):
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    return True
"""
RERUNS = ("-p", "pytest_rerunfailures", "--reruns=1")
# Each makes its call, and then ends in its own way if CHANGED.
ENDINGS = """
pytestmark = pytest.mark.graphmind
def then(end):
    ask(WORD)
    if CHANGED: end()
def fail(): raise AssertionError("wrong")

@pytest.fixture(params=[fail, pytest.skip, pytest.xfail], ids=["fail", "skip", "xfail"])
def end(request): return request.param
@pytest.fixture
def early(end): then(end)
@pytest.fixture
def late(end):
    yield
    then(end)
def test_body(end): then(end)
def test_setup(early): pass
def test_teardown(late): pass

class TestBody(unittest.TestCase):
    def test_fail(self): then(self.fail)
    def test_skip(self): then(lambda: self.skipTest("no"))
    def test_xfail(self): then(pytest.xfail)
    def test_cleanup(self): self.addCleanup(then, fail)
    def test_subtest(self):
        with self.subTest(1): then(fail)
class TestSetUp(unittest.TestCase):
    def setUp(self): then(fail)
    def test_it(self): pass
class TestTearDown(unittest.TestCase):
    def tearDown(self): then(fail)
    def test_it(self): pass
class TestAsync(unittest.IsolatedAsyncioTestCase):
    async def test_it(self): then(fail)
"""
HOW_MANY = 17


@pytest.fixture(params=["plain", "logs late", "reruns"])
def runner(request, project):
    if request.param == "logs late":
        project.makeconftest(LOGS_LATE)
    return RERUNS if request.param == "reruns" else ()


def test_no_ending_hides_a_miss_or_saves_a_bad_run(runner, run, project, monkeypatch):
    run(RECORD, source=ENDINGS, passed=HOW_MANY)
    good = stored(project)
    assert len(good) == HOW_MANY
    monkeypatch.setenv("CHANGED", "1")

    reports = project.inline_run(*runner).getreports("pytest_runtest_logreport")
    blamed = {report.nodeid for report in reports if report.failed and "differs from its rec" in report.longreprtext}
    assert len(blamed) == HOW_MANY
    assert not [report for report in reports if hasattr(report, "wasxfail")]

    result = project.runpytest(RECORD, *runner)
    assert stored(project) == good
    result.stdout.fnmatch_lines(["graphmind: 0 calls replayed, 0 recorded, * live but not kept, 0 files written"])


XFAILS = """
pytestmark = pytest.mark.graphmind
@pytest.mark.xfail
def test_loose(): assert ask(WORD) == "right"
@pytest.mark.xfail(strict=True, raises=AssertionError)
def test_strict(): assert ask(WORD) == "right"
@pytest.mark.xfail(raises=Exception)
def test_not_caught(graphmind):
    anthropic.Anthropic().messages.create(model="m", max_tokens=1, messages=[dict(role="user", content=WORD)])
    assert False
@pytest.mark.xfail
def test_our_assertion(graphmind):
    ask(WORD)
    graphmind.assert_usage(max_output_tokens=0)
class TestIt(unittest.TestCase):
    @unittest.expectedFailure
    def test_it(self): self.assertEqual(ask(WORD), "right")
"""


def test_an_expected_failure_is_saved_and_only_its_own_failure_is_expected(run, project):
    run(source=XFAILS, failed=5).stdout.fnmatch_lines(["*An xfail mark does not cover an error of the harness*"])
    assert run(RECORD, xfailed=5).paid == 5
    run(xfailed=5).stdout.fnmatch_lines(["graphmind: 5 calls replayed, 0 recorded, 0 files written"])
    run(changed=True, failed=5)
    run(RECORD, changed=True, xfailed=5)
    assert said(project) == ["new"] * 5


def test_an_expected_failure_that_comes_sooner_drops_nothing(run, project):
    source = "@pytest.mark.xfail\ndef test_it(graphmind): ask('a'); assert not CHANGED; ask('b'); assert False"
    run(RECORD, source=source, xfailed=1)
    run(changed=True, xfailed=1)
    run(RECORD, changed=True, xfailed=1)
    assert said(project) == ["a", "b"]


def test_xfail_covers_no_closing_check_bad_option_or_harness_built_by_hand(run):
    source = """
from pytest_graphmind import GraphMind
pytestmark = pytest.mark.xfail(CHANGED, reason="bug")
def test_unplayed(graphmind): CHANGED or ask()
def test_unused_script(graphmind): CHANGED and graphmind.answer("never")
@pytest.mark.graphmind(rules="nonsense" if CHANGED else "off")
def test_option(): pass
def test_by_hand():
    with GraphMind(cassette="none.json", capture=True): CHANGED and ask()
"""
    run(RECORD, source=source, passed=4)
    run(changed=True, failed=3, errors=1)


def test_an_expected_failure_without_an_answer_is_not_saved(run, project):
    source = """
import socket
@pytest.mark.xfail
def test_it(graphmind):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        client = anthropic.Anthropic(base_url=f"http://127.0.0.1:{dead.getsockname()[1]}", max_retries=0)
        assert ask(client=client) == "right"
"""
    project.makepyfile(test_it="import anthropic, pytest\nfrom agent import ask\n" + source)
    result = project.runpytest(RECORD)
    assert (result.ret, cassettes(project)) == (pytest.ExitCode.TESTS_FAILED, [])


SUBTESTS = """
@pytest.mark.graphmind
def test_fixture(subtests):
    for word in (WORD, "b"):
        with subtests.test(word):
            if CHANGED and word == "b": {stop}
            ask(word)
@pytest.mark.graphmind
class TestIt(unittest.TestCase):
    def test_it(self):
        for word in (WORD, "b"):
            with self.subTest(word):
                if CHANGED and word == "b": {stop}
                ask(word)
"""


@needs_subtests
@pytest.mark.parametrize("flag", [RECORD, "--graphmind-rerecord"])
@pytest.mark.parametrize("stop", ["raise unittest.SkipTest('no')", "pytest.xfail()"])
def test_a_subtest_that_stops_keeps_its_calls_and_lets_the_others_record(stop, flag, run, project, monkeypatch):
    run(RECORD, source=SUBTESTS.format(stop=stop), passed=2)
    monkeypatch.setenv("CHANGED", "1")
    assert project.runpytest(flag).ret == pytest.ExitCode.OK
    assert (said(project).count("b"), said(project).count("new")) == (2, 2)
    assert project.runpytest().ret == pytest.ExitCode.OK


@needs_subtests
def test_a_failed_subtest_saves_nothing_and_is_not_blamed_on_the_recording(run, project):
    source = SUBTESTS.format(stop="assert False").replace("WORD", "'a'")
    run(RECORD, source=source, passed=2)
    project.makepyfile(test_it=(project.path / "test_it.py").read_text().replace("CHANGED and", ""))
    assert "never made" not in project.runpytest().stdout.str()
    assert project.runpytest(RECORD).ret == pytest.ExitCode.TESTS_FAILED
    assert said(project) == ["a", "a", "b", "b"]


def test_only_the_attempt_that_passed_is_saved(run, project):
    source = "words = iter(['bad', 'good'])\ndef test_it(graphmind): assert 'good' in ask(next(words))"
    result = run(RECORD, *RERUNS, source=source, passed=1)
    assert said(project) == ["good"]
    result.stdout.fnmatch_lines(["graphmind: 0 calls replayed, 1 recorded, 1 live but not kept, 1 file written"])


def test_a_run_that_timed_out_is_never_saved(run, project):
    source = """
pytestmark = [pytest.mark.graphmind, pytest.mark.timeout(2, func_only=True)]
def stall(): ask(); time.sleep(60)
def test_held(graphmind):
    graphmind.hold("tool:pay", timeout=60)
    ask()
    graphmind.start(graphmind.tool("pay", print)).result()
@pytest.mark.xfail
def test_expected(): stall()
def test_caught():
    try: stall()
    except BaseException: pass
"""
    result = run(RECORD, source=source, failed=1, xfailed=1, passed=1)
    assert cassettes(project) == []
    result.stdout.fnmatch_lines(["  test_it.py::test_caught: 1 call, because it timed out"])


def test_the_summary_tells_what_was_paid_from_what_was_kept(run):
    source = """
from pytest_graphmind import GraphMind
def test_kept(graphmind): ask()
def test_failed(graphmind): ask("a"); ask("b"); assert False
def test_skipped(graphmind): ask(); pytest.skip()
def test_by_hand():
    with GraphMind(cassette="hand.json", mode="record", capture=True): ask()
def test_unmarked(): ask()
def test_interrupted(graphmind): ask(); raise KeyboardInterrupt
"""
    run(RECORD, source=source, passed=3, failed=1, skipped=1).stdout.fnmatch_lines(
        [
            "graphmind: 0 calls replayed, 1 recorded, 4 live but not kept, 1 live, 1 live in harnesses built by hand*",
            "1 added",
            "in all: 1 call (*",
            "graphmind: these files are new:",
            "  cassettes/test_it/test_kept.json",
            "graphmind: these called the API, but nothing was saved:",
            "  test_it.py::test_failed: 2 calls, because it failed",
            "  test_it.py::test_interrupted: 1 call, because it was interrupted",
            "  test_it.py::test_skipped: 1 call, because it was stopped by skip() or xfail()",
            "graphmind: these tests use no harness, so their model calls went live:",
            "  test_it.py::test_unmarked",
        ],
        consecutive=True,
    )


def test_a_marker_works_on_items_without_fixtures_and_when_added_late(run, project):
    project.makeconftest("""
        import pytest
        from agent import ask
        class Case(pytest.Item):
            def setup(self): ask("setup")
            def runtest(self): ask("case")
        class Cases(pytest.File):
            def collect(self): yield Case.from_parent(self, name="case")
        def pytest_collect_file(parent, file_path):
            return Cases.from_parent(parent, path=file_path) if file_path.suffix == ".case" else None
        def pytest_collection_modifyitems(items):
            for item in items:
                if item.name != "test_late": item.add_marker("graphmind")
    """)
    project.makefile(".case", one="")
    project.maketxtfile(test_doc=">>> from agent import ask\n>>> ask('doc')\n'You said: doc'")
    source = "@pytest.fixture\ndef marks(request): request.applymarker('graphmind')\ndef test_late(marks): ask('late')"
    assert run(source=source, failed=3).paid == 0
    run(RECORD, passed=3)
    assert (run(passed=3).paid, said(project)) == (0, ["case", "doc", "late", "setup"])

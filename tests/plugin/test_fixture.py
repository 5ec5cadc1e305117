"""The fixture, marker and flags, in real inner pytest runs."""

import pytest
from anthropic._base_client import SyncAPIClient

from .conftest import AGENT, cassettes

ONE = "def test_one(graphmind): assert ask() == 'You said: Hello'"


def test_record_once_then_replay_with_no_key(run, project, server, monkeypatch):
    missing = run(source=ONE, failed=1)
    missing.stdout.fnmatch_lines(
        ["*cassettes/test_it/test_one.json does not exist", "*pytest test_it.py::test_one --graphmind-record"]
    )
    assert server.connections == 0
    recorded = run("--graphmind-record", "test_it.py", passed=1)
    recorded.stdout.fnmatch_lines(["graphmind: 0 calls replayed, 1 recorded, 1 file written", "  */test_one.json"])
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    run(passed=1).stdout.fnmatch_lines(["graphmind: 1 call replayed, 0 recorded, 0 files written"])
    assert server.connections == 1


@pytest.mark.parametrize("body", ["ask()", "assert 'Hello' in ask()", "ask() != 'Sorry!' or pytest.skip('API down')"])
def test_a_one_word_edit_is_the_headline_whatever_the_agent_and_test_make_of_it(body, run, project):
    run("--graphmind-record", source=f"def test_one(graphmind): {body}", passed=1)
    project.makepyfile(agent=AGENT.replace("friendly", "terse"))
    result = run(failed=1)
    result.stdout.fnmatch_lines(["FAILED test_it.py::test_one - *ReplayError: call 1 differs*system*friendly*terse*"])
    assert "Connection error" not in result.stdout.str()
    assert len(result.stdout.lines) < 35


def test_a_closing_check_fails_the_test_itself(run):
    run("--graphmind-record", source=ONE, passed=1)
    run(source="def test_one(graphmind): pass", failed=1).stdout.fnmatch_lines(
        ["*never made 1 of its 1 recorded call*"]
    )


def test_a_marker_alone_catches_a_client_built_at_import(run, server, monkeypatch):
    source = (
        "CLIENT = anthropic.Anthropic()\n@pytest.mark.graphmind\ndef test_one(): assert 'Hello' in ask(client=CLIENT)"
    )
    run("--graphmind-record", source=source, passed=1)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    run(passed=1)
    assert server.connections == 1


def test_other_tests_are_left_alone(run, server):
    source = f"""
{ONE}
def test_plain():
    assert ask() == "You said: Hello"
"""
    original = SyncAPIClient.request
    assert run("--graphmind-record", source=source, passed=2).paid == 2
    assert run(passed=2).paid == 1
    assert SyncAPIClient.request is original
    assert len(server.requests) == 3
    assert "graphmind:" not in run("-k", "plain", passed=1).stdout.str()


def test_calls_in_fixtures_belong_to_the_test(run, server):
    source = """
@pytest.fixture(autouse=True)
def around():
    assert ask("before") == "You said: before"
    yield
    assert ask("after") == "You said: after"
"""
    run("--graphmind-record", source=source + ONE, passed=1)
    run(passed=1)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("source", "outcomes"),
    [
        ("def test_one(graphmind): ask(); assert False", {"failed": 1}),
        ("def test_one(graphmind): ask(); pytest.skip()", {"skipped": 1}),
        ("def test_one(graphmind): ask(); pytest.xfail()", {"xfailed": 1}),
        ("@pytest.fixture\ndef bad(): yield; 1 / 0\ndef test_one(graphmind, bad): ask()", {"passed": 1, "errors": 1}),
    ],
)
def test_only_a_test_that_passed_is_saved(source, outcomes, run, project, server):
    run("--graphmind-record", source=source, **outcomes)
    assert (cassettes(project), len(server.requests)) == ([], 1)


def test_the_marker_wins_over_the_config_fixture_which_wins_over_ini(run, project):
    project.makeini("[pytest]\ngraphmind_cassette_dir = tapes\ngraphmind_app = ini\ngraphmind_scrub = Hel+o => <hi>")
    source = """
def app(graphmind):
    ask()
    return graphmind.events[0].payload.app
def test_ini(graphmind): assert app(graphmind) == "ini"
class TestConfigured:
    @pytest.fixture
    def graphmind_config(self): return {"app": "fixture"}
    def test_fixture(self, graphmind): assert app(graphmind) == "fixture"
    @pytest.mark.graphmind(app="marker", cassette="named")
    def test_marker(self, graphmind): assert app(graphmind) == "marker"
    @pytest.mark.graphmind(cassette="elsewhere/path.json")
    def test_path(self, graphmind): ask()
"""
    run("--graphmind-record", source=source, passed=4)
    assert cassettes(project) == [
        "elsewhere/path.json",
        "tapes/named.json",
        "tapes/test_it/TestConfigured.test_fixture.json",
        "tapes/test_it/test_ini.json",
    ]
    assert "Hello" not in (project.path / "tapes/named.json").read_text()


def test_two_owners_of_one_file_are_an_error_even_when_one_is_selected(run):
    source = "pytestmark = pytest.mark.graphmind(cassette='same')\ndef test_a(): pass\ndef test_b(): pass"
    run("test_it.py::test_a", source=source, errors=1).stdout.fnmatch_lines(["*test_a and *test_b both own same.json*"])


def test_any_test_id_gets_a_portable_name_of_its_own(run, project, server):
    ids = ["a/b", "a_b", "a\\b", "../../up", "A_B", "x" * 300, "x" * 301, "é", "a:b?", "end.", "*"]
    source = f"@pytest.mark.parametrize('p', {ids!r})\ndef test_one(graphmind, p): assert ask(p).endswith(p)"
    run("--graphmind-record", source=source, passed=len(ids))
    names = [name.removeprefix("cassettes/test_it/") for name in cassettes(project)]
    assert len({name.lower() for name in names}) == len(ids)
    assert all(len(name) < 200 and name.isascii() and not set(name) & set('/\\:*?"<>|') for name in names)
    run("test_it.py::test_one[A_B]", passed=1)
    run(passed=len(ids))
    assert len(server.requests) == len(ids)


def test_a_late_call_from_a_finished_test_touches_nothing(run, server):
    source = """
go, late = threading.Event(), []
thread = threading.Thread(target=lambda: go.wait(20) and late.append(ask("late")))
def test_first(graphmind): thread.start()
def test_second(graphmind):
    go.set()
    thread.join()
    assert (late, graphmind.requests) == (["Sorry!"], [])
"""
    run("--graphmind-record", source=source, passed=2, errors=1)
    assert server.connections == 0


def test_a_worker_thread_that_outlives_a_test_serves_the_next(run, server):
    source = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
@pytest.mark.parametrize("word", "ab")
def test_one(graphmind, word): assert pool.submit(ask, word).result() == f"You said: {word}"
"""
    run("--graphmind-record", source=source, passed=2)
    run(passed=2)
    assert len(server.requests) == 2


def test_a_wrapped_client_of_a_wider_fixture_cannot_outlive_its_test(run, server):
    source = """
kept = []
def test_first(graphmind): kept.append(graphmind.wrap_client(anthropic.Anthropic()))
def test_second(graphmind): kept[0].models.list()
"""
    result = run("--graphmind-record", source=source, passed=1, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*after the end of*test_first*"])
    assert server.connections == 0


def test_ctrl_c_releases_a_hold(project):
    project.makepyfile("""
        import atexit, signal, threading
        def test_one(graphmind):
            hold = graphmind.hold("tool:pay", timeout=20)
            job = graphmind.start(graphmind.tool("pay", print), "PAID")
            atexit.register(lambda: print("left:", threading.active_count(), type(job.exception(0)).__name__))
            hold.__enter__()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.SIGINT)
    """)
    result = project.runpytest_subprocess("-s", "-p", "no:rerunfailures", timeout=120)  # It has a thread of its own.
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["left: 1 AbortError"])
    assert "PAID" not in result.stdout.lines


def test_both_mode_flags_are_refused(project):
    project.runpytest("--graphmind-record", "--graphmind-rerecord").stderr.fnmatch_lines(["*not both"])


def test_a_test_has_one_file_however_it_is_selected(run, project):
    source = f"{ONE}\nclass TestGroup:\n    def test_two(self, graphmind): assert 'Hello' in ask()"
    run("--graphmind-record", "test_it.py::test_one", "test_it.py::TestGroup::test_two", source=source, passed=2)
    assert cassettes(project) == ["cassettes/test_it/TestGroup.test_two.json", "cassettes/test_it/test_one.json"]
    run("test_it.py::test_one", passed=1)
    run("--keep-duplicates", "test_it.py", "test_it.py", passed=4)

"""http=True beside the model's cassette: modes, base, holds, served tools and saving."""

import contextlib
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import urllib3

from pytest_graphmind import AbortError, CassetteError, GraphMind, InvariantError, ReplayError

from ..conftest import KEY, ask, connect
from ..integrations.offline import assert_kept_out, contents, no_sockets
from ..server import Says, text


@pytest.fixture
def get(service):
    return lambda path: requests.get(service.url + path, timeout=5).json()["number"]


def test_record_keeps_what_matches_and_rerecord_does_not(harness, get, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with harness("record"):
        assert [get("/a"), get("/b")] == [1, 2]
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    with harness("record"):
        assert [get("/b"), get("/a")] == [2, 1]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before
    with harness("record"):
        assert [get("/a"), get("/c")] == [1, 3]
    with harness():
        assert [get("/a"), get("/c")] == [1, 3]
    with harness("rerecord"):
        assert get("/a") == 4
    with harness():
        assert get("/a") == 4
    with harness("record"):
        pass
    assert contents(tmp_path) == {}


def test_a_failed_test_saves_nothing(harness, get, tmp_path):
    with harness("record"):
        get("/a")
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError), harness("rerecord"):
        get("/b") / 0
    assert contents(tmp_path) == before


def test_a_request_that_is_no_longer_made_fails_unless_the_test_changed_the_run(harness, get):
    with harness("record") as gm:
        gm.tool("look", get)("/a")
    with pytest.raises(ReplayError, match=r"never made 1 of its 1 .*\n.*GET http://.*/a") as caught, harness():
        pass
    assert caught.value.reason == "unplayed"
    with harness() as gm:
        gm.on("tool:look").inject(0)
        assert gm.tool("look", get)("/a") == 0


def test_a_request_that_a_decision_led_to_is_an_unrecorded_branch(harness, get):
    with harness("record"):
        get("/a")
    with harness() as gm, gm.raises(ReplayError) as raised:
        gm.on("tool:choose").inject("/b")
        get(gm.tool("choose", lambda: "/a")())
    assert raised.value.reason == "branch-not-recorded"


def test_a_base_answers_and_a_branch_from_it_stands_alone(harness, get, server, cassette, tmp_path):
    def agent(gm, *paths):
        gm.wrap_client(connect(server)).messages.create(**ask())
        return [get(path) for path in paths]

    with harness("record") as gm:
        agent(gm, "/a", "/b")
    before, branch = contents(tmp_path), tmp_path / "branch.json"
    with no_sockets(), harness("record", cassette=branch, base=cassette, allow_unplayed=True) as gm:
        assert agent(gm, "/a") == [1]
    assert contents(tmp_path) == before
    for _ in range(2):
        with harness("record", cassette=branch, base=cassette) as gm:
            assert agent(gm, "/a", "/a") == [1, 3]
    for name in before:
        (tmp_path / name).unlink()
    with no_sockets(), harness(cassette=branch) as gm:
        assert agent(gm, "/a", "/a") == [1, 3]


def test_a_branch_of_the_conversation_takes_the_bases_requests_along(harness, get, server, cassette, tmp_path):
    with harness("record"):
        get("/a")
    for options in ({"mode": "record", "base": cassette}, {}):
        with harness(cassette=tmp_path / "branch.json", **options) as gm:
            assert get("/a") == 1
            gm.wrap_client(connect(server)).messages.create(**ask())


def test_a_scripted_model_goes_with_recorded_tools(harness, get, server):
    for mode in ("record", "record", "replay"):
        with harness(mode) as gm:
            gm.answer("Hi")
            assert gm.wrap_client(connect(server)).messages.create(**ask()).content[0].text == "Hi"
            assert get("/a") == 1


@pytest.mark.parametrize("wrapped", [True, False])
def test_the_sdk_stays_out_of_the_file_and_keeps_streaming(harness, get, server, cassette, tmp_path, wrapped):
    arrived, in_time = threading.Event(), []
    server.say(Says([text("One two three four")], at={4: lambda: in_time.append(arrived.wait(3))}))
    with harness("record", capture=not wrapped) as gm:
        client = gm.wrap_client(connect(server)) if wrapped else connect(server)
        with client.messages.stream(**ask()) as stream:
            numbers = [arrived.set() or get("/a") for _ in stream.text_stream]
        client.models.list()
    assert (in_time, numbers) == ([True], [1, 2, 3])
    assert cassette.read_text().count('"http":') == 3
    assert_kept_out(tmp_path, KEY)


@pytest.mark.parametrize("mode", ["record", "replay"])
def test_a_request_during_a_hold_is_noticed(harness, get, mode):
    if mode == "replay":
        with harness("record"):
            get("/a?token=abcdef")
    with harness(mode) as gm:
        hold = gm.hold("tool:pay")
        job = gm.start(gm.tool("pay", lambda: "paid"))
        with pytest.raises(InvariantError, match=r"request 1 \(GET /a\?token=<redacted>"), hold as pause:
            get("/a?token=abcdef")
            assert [sent.source for sent in pause.requests] == ["live" if mode == "record" else "recorded"]
        assert job.result() == "paid"


@pytest.mark.parametrize("in_thread", [False, True])
def test_the_inside_of_a_served_tool_is_sent_but_not_stored(harness, get, cassette, in_thread):
    def pay():
        with ThreadPoolExecutor() as pool:
            return pool.submit(get, "/pay").result() if in_thread else get("/pay")

    for mode, sources in (("record", ["live", "live"]), ("replay", ["recorded"])):
        with harness(mode) as gm:
            assert [gm.tool("pay", pay, replay=True)(), get("/receipt")] == [1, 2]
        assert [sent.source for sent in gm.requests] == sources
    assert "/pay" not in cassette.read_text()


def test_a_thread_that_outlives_its_test_neither_goes_live_nor_joins_the_next(harness, get, service, tmp_path):
    started, go, outcome = threading.Event(), threading.Event(), []

    def late():
        started.set()
        go.wait(5)
        try:
            outcome.append(get("/late"))
        except AbortError as error:
            outcome.append(str(error))

    with harness():
        thread = threading.Thread(target=late)
        thread.start()
        started.wait(5)
    with harness("record"):
        go.set()
        thread.join()
    assert "came after the end" in outcome[0]
    assert (service.requests, contents(tmp_path)) == ([], {})


def test_overlapping_harnesses_keep_their_own_requests_and_leave_no_patch(get, tmp_path):
    originals = urllib3.HTTPConnectionPool.urlopen, http.client.HTTPConnection.send
    together = threading.Barrier(2, timeout=5)

    def test(name):
        together.wait()
        with GraphMind(cassette=tmp_path / f"{name}.json", mode="record", http=True):
            together.wait()
            get(f"/{name}")
            together.wait()

    with ThreadPoolExecutor() as pool:
        list(pool.map(test, ["one", "two"]))
    for name in ("one", "two"):
        stored = (tmp_path / f"{name}.json").read_text()
        assert (stored.count('"http":'), f'/{name}"' in stored) == (1, True)
    assert (urllib3.HTTPConnectionPool.urlopen, http.client.HTTPConnection.send) == originals


def test_an_outage_that_a_retry_got_past_is_saved(harness, get, service):
    service.routes["/a"] = lambda handler: service.routes.clear() or handler.connection.shutdown(2)
    with harness("record"):
        with contextlib.suppress(requests.ConnectionError):
            get("/a")
        assert get("/a") == 2
    with harness():
        assert get("/a") == 2


def test_without_the_option_requests_are_left_alone(cassette, get, tmp_path):
    with GraphMind(cassette=cassette, mode="record") as gm:
        assert get("/a") == 1
    assert (gm.requests, contents(tmp_path)) == ([], {})


def test_in_pytest_teardown_requests_are_recorded_and_pruning_takes_the_file(project, service):
    project.makepyfile(
        test_shop=f"""
        import pytest, requests

        @pytest.fixture
        def basket():
            yield requests.get("{service.url}/open").json()
            requests.get("{service.url}/close")

        @pytest.mark.graphmind(http=True)
        def test_buy(basket):
            assert basket["number"] == 1

        def test_other():
            pass
        """
    )
    missing = project.runpytest()
    missing.stdout.fnmatch_lines(["*test_buy.json does not exist", "*test_shop.py::test_buy --graphmind-record"])
    project.runpytest("--graphmind-record").assert_outcomes(passed=2)
    with no_sockets():
        project.runpytest().assert_outcomes(passed=2)
    assert len(service.requests) == 2
    project.makepyfile(test_shop="def test_other(): pass")
    project.runpytest_subprocess("--graphmind-prune").assert_outcomes(passed=1)
    assert contents(project.path / "cassettes") == {}


def test_exploring_plays_the_recording_sends_nothing_and_keeps_the_file(harness, get, service, server, tmp_path):
    def scenario(gm):
        look = gm.tool("look", get)
        try:
            number = look("/a")
        except AbortError:
            raise
        except Exception:
            number = look("/a")
        gm.wrap_client(connect(server)).messages.create(**ask(str(number)))

    with harness("record") as gm:
        assert gm.explore(scenario).runs > 5
    recorded = contents(tmp_path)
    for mode in ("replay", "record"):
        with no_sockets(), harness(mode) as gm:
            assert gm.explore(scenario).runs > 5
    assert (len(service.requests), len(recorded), contents(tmp_path)) == (1, 2, recorded)


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_services_error_is_recorded_but_replaces_no_cassette(harness, service, cassette, status):
    with harness("record"):
        requests.get(service.url)
    before, service.routes["/"] = cassette.read_bytes(), (status, {}, b"")
    with pytest.raises(CassetteError, match=f"HTTP {status}.*delete"), harness("rerecord"):
        requests.get(service.url)
    assert cassette.read_bytes() == before
    cassette.unlink()
    for mode in ("record", "record", "replay"):
        with harness(mode):
            assert requests.get(service.url).status_code == status

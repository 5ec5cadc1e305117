"""Whose a model call is: it is never sent for a replaying test, and never saved with another."""

import asyncio
import contextlib

import pytest

from pytest_graphmind import GraphMind, ReplayError

from ..conftest import ask, connect

# Each hands `job` over in one test, to run once `go` is set in the next.
LEFTOVERS = {
    "thread": "threading.Thread(target=job).start()",
    "timer": "threading.Timer(0, job).start()",
    "thread of a thread": "threading.Thread(target=lambda: threading.Thread(target=job).start()).start()",
    "warm pool": "POOL.submit(job)",
    "multiprocessing's pool": "THREADS.apply_async(job)",
    "queue": "JOBS.put(job)",
    "loop": "LOOP.call_soon_threadsafe(job)",
}
WORKERS = """
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool

    go, done = threading.Event(), threading.Event()

    def job():
        go.wait(20)
        quietly("left over")
        done.set()

    def start_workers():
        global POOL, THREADS, JOBS, LOOP
        POOL, THREADS, JOBS, LOOP = ThreadPoolExecutor(1), ThreadPool(1), queue.Queue(), asyncio.new_event_loop()
        POOL.submit(int).result()
        threading.Thread(target=lambda: [each() for each in iter(JOBS.get, None)], daemon=True).start()
        threading.Thread(target=LOOP.run_forever, daemon=True).start()

    @pytest.fixture(scope="session", autouse=True)
    def stop_workers():
        yield
        THREADS.terminate(), JOBS.put(None), LOOP.call_soon_threadsafe(LOOP.stop)

    def test_start(graphmind):
        start_workers()
"""


@pytest.mark.parametrize("way", LEFTOVERS)
@pytest.mark.parametrize(("fixture", "flag"), [("", "-q"), ("graphmind", "--graphmind-record")])
def test_work_that_a_test_left_behind_fails_the_run(run, project, server, way, fixture, flag):
    source = f"""
    def test_leaves(graphmind): {LEFTOVERS[way]}
    def test_next({fixture}):
        go.set()
        assert done.wait(20)
    """
    result = run(WORKERS + source, flag)
    assert (result.ret, server.requests) == (pytest.ExitCode.TESTS_FAILED, [])
    result.assert_outcomes(passed=3, errors=1)
    result.stdout.fnmatch_lines(
        ["*came after the end of the test test_it.py::test_leaves*", "*at test_it.py:* in ask*"]
    )
    assert not (project.path / "cassettes").exists()


def test_a_worker_that_an_earlier_test_started_serves_each_test_in_turn(run):
    source = """
    @pytest.mark.parametrize("way", %r)
    def test_uses(graphmind, way):
        graphmind.answer("Yours.")
        go.set(), done.clear()
        exec(way)
        assert done.wait(20) and graphmind.stats.scripted == 1
    """
    run(WORKERS + source % list(LEFTOVERS.values())).assert_outcomes(passed=1 + len(LEFTOVERS))


@pytest.mark.parametrize("flags", [(), ("-n", "1")])
def test_a_late_call_of_the_last_test_fails_the_run(run, server, flags):
    source = "def test_last(graphmind): threading.Timer(0.3, quietly, ['late']).start()"
    result = run(source, *flags, apart=True)
    assert (result.ret, server.requests) == (pytest.ExitCode.TESTS_FAILED, [])
    result.stdout.fnmatch_lines(["ERROR test_it.py::test_last*"])


@pytest.mark.parametrize(
    "head",
    [
        'pytestmark = pytest.mark.asyncio(loop_scope="module")',
        """pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("shared")]
    @pytest.fixture(scope="module")
    def anyio_backend(): return "asyncio"
    @pytest.fixture(scope="module")
    async def shared(): yield""",
    ],
    ids=["pytest-asyncio", "anyio"],
)
def test_a_task_that_is_left_on_a_shared_loop_is_not_the_next_tests(run, server, head):
    source = f"""
    {head}
    go, tasks = asyncio.Event(), []
    async def title():
        await go.wait()
        await AsyncAnthropic().messages.create(**params("title"))
    async def test_leaves(graphmind):
        tasks.append(asyncio.create_task(title()))
    async def test_next(graphmind):
        go.set()
        with pytest.raises(AbortError, match="test_leaves"):
            await tasks[0]
        await asyncio.gather(AsyncAnthropic().messages.create(**params("own")))
    """
    run(source, "--graphmind-record").assert_outcomes(passed=2, errors=1)
    assert [request.body["messages"][0]["content"] for request in server.requests] == ["own"]


@pytest.mark.parametrize("flag", ["-q", "--graphmind-record"])
@pytest.mark.parametrize("work", ["quietly('forked')", "graphmind.tool('pay', print, replay=True)('PAID')"])
def test_a_forked_child_fails_its_test(run, server, flag, work):
    source = f"""
    def test_forks(graphmind):
        if not (child := os.fork()):
            try: {work}
            finally: os._exit(0)
        os.waitpid(child, 0)
    """
    result = run(source, flag, "-s")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*came from a forked child of the test test_it.py::test_forks*"])
    assert server.requests == [] and "PAID" not in result.outlines


@pytest.mark.parametrize("flag", ["-q", "--graphmind-record"])
@pytest.mark.parametrize(
    "body",
    [
        "yield ask('wide')",
        "yield quietly('wide')",
        "yield; quietly('wide')",
        "yield POOL.submit(quietly, 'wide').result()",
    ],
)
def test_a_wider_fixture_is_refused(run, project, server, flag, body):
    source = f"""
    from concurrent.futures import ThreadPoolExecutor
    POOL = ThreadPoolExecutor(1)
    @pytest.fixture(scope="module")
    def summary(): {body}
    def test_one(graphmind, summary): pass
    def test_two(graphmind, summary): pass
    """
    result = run(source, flag)
    assert (result.ret, server.requests) == (pytest.ExitCode.TESTS_FAILED, [])
    result.stdout.fnmatch_lines(
        ["*module-scoped fixture 'summary' calls the model*", "*with graphmind_factory('summary')*"]
    )
    assert not (project.path / "cassettes").exists()


def test_a_test_with_no_harness_goes_live_and_the_summary_says_so(run, server):
    result = run("""
    def test_forgot(): ask("live")
    def test_marked(graphmind): pass
    """)
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["graphmind: *1 live*", "*test_it.py::test_forgot*", "*usefixtures = graphmind*"])
    assert len(server.requests) == 1


@pytest.mark.parametrize("options", [{"capture": True}, {"mode": "live", "capture": True}, {}])
def test_the_apps_own_harness_cannot_take_a_replay_live(server, options):
    with GraphMind(mode="replay") as test:
        test.answer("Scripted.")
        with GraphMind(app="shop", **options) as app:
            client = connect(server) if options else app.wrap_client(connect(server))
            assert client.messages.create(**ask()).content[0].text == "Scripted."
    assert server.connections == 0


def test_nor_can_one_that_has_scripts_of_its_own(server):
    with GraphMind(mode="replay") as test, test.raises(ReplayError, match="live harness inside a replay"):
        app = GraphMind(mode="live")
        app.on("tool:search").inject([])
        with contextlib.suppress(Exception):
            app.wrap_client(connect(server)).messages.create(**ask())
        app.dispose()
    assert server.connections == 0


def test_harnesses_in_two_tasks_keep_their_own_calls(server):
    async def chat(words):
        async with GraphMind(mode="replay") as gm:
            gm.answer(words)
            await asyncio.sleep(0)
            return (await connect(server, is_async=True).messages.create(**ask())).content[0].text

    async def both():
        return await asyncio.gather(chat("one"), chat("two"))

    assert asyncio.run(both()) == ["one", "two"]

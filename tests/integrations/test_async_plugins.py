"""Async tests and fixtures under pytest-asyncio and under anyio's plugin, in inner pytest runs."""

import pytest

from ..conftest import KEY
from .offline import assert_kept_out, contents, no_sockets

pytest.importorskip("trio")  # An inner run would forget it, and it cannot be imported twice.
pytest_asyncio = pytest.importorskip("pytest_asyncio")
# The version that goes with pytest 8.0 has no setting for one loop, and a client's sockets cannot outlive theirs.
WIDE = "module" if pytest_asyncio.__version__ >= "1" else "function"

HEADERS = {
    "pytest-asyncio": f"""
import pytest, pytest_asyncio
fixture = pytest_asyncio.fixture
wide_fixture = pytest_asyncio.fixture(scope={WIDE!r})
pytestmark = pytest.mark.asyncio
""",
    "pytest-asyncio-auto": f"""
import pytest
fixture = pytest.fixture
wide_fixture = pytest.fixture(scope={WIDE!r})
""",
    "anyio": """
import pytest
fixture = pytest.fixture
wide_fixture = pytest.fixture(scope="module")
pytestmark = pytest.mark.anyio

@pytest.fixture(scope="module", params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
""",
}
ONE_LOOP = ["-o", "asyncio_default_fixture_loop_scope=module", "-o", "asyncio_default_test_loop_scope=module"]
OPTIONS = {
    "pytest-asyncio": ONE_LOOP,
    "pytest-asyncio-auto": [*ONE_LOOP, "--asyncio-mode=auto"],
    "anyio": ONE_LOOP,
}
COMMON = """
import anthropic, anyio
from pytest_graphmind import AbortError, GraphMind
from tests.integrations.agents import ANSWER, converse, refund

@wide_fixture
async def client():
    async with anthropic.AsyncAnthropic() as client:
        yield client

async def ask(client, words):
    await client.messages.create(model="claude-synthetic", max_tokens=9, messages=[{"role": "user", "content": words}])
"""
PASSING = """
@fixture
async def run(graphmind, client):
    async with graphmind.run("ticket") as run:
        await ask(client, "setup")
        yield run
        if not run.aborted.is_set():
            await ask(client, "teardown")

@pytest.mark.parametrize("streamed", [False, True])
async def test_a_captured_client_joins_the_fixtures_run(graphmind, client, run, streamed):
    assert await converse(client, graphmind.tool("refund", refund), streamed) == ANSWER
    assert {event.run_id for event in graphmind.events} == {run.id}

async def test_a_hold_on_the_tests_own_loop(graphmind, client, run):
    hold = graphmind.hold("llm:step", call=3)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(converse, graphmind.wrap_client(client))
        async with hold as pause:
            assert (len(pause.input["messages"]), len(graphmind.requests)) == (3, 2)
    assert len(graphmind.requests) == 3

async def test_an_abort_ends_this_run(graphmind, client, run):
    graphmind.on("tool:refund").abort()
    with pytest.raises(AbortError):
        await converse(client, graphmind.tool("refund", refund))

@pytest.mark.graphmind
async def test_the_next_test_has_a_run_of_its_own(client):
    assert await converse(client) == ANSWER

@fixture
async def held(graphmind):
    async def agent():
        async with anthropic.AsyncAnthropic() as client:
            return await converse(client, graphmind.tool("refund", refund))

    hold = graphmind.hold("tool:refund")
    job = graphmind.start(agent)
    async with hold as pause:
        yield pause
        pause.abort()
    assert isinstance(job.exception(5), AbortError)

async def test_a_hold_in_a_fixture(held):
    assert (held.input, held.requests) == ({"order_id": "4471"}, [])

@fixture
async def by_hand():
    async with GraphMind(mode="replay", capture=True) as gm:
        yield gm

@pytest.mark.parametrize("words", ["One", "Two"])
async def test_a_harness_built_in_a_fixture(by_hand, client, words):
    by_hand.answer(words)
    assert await converse(client) == words
"""
FAILING = """
async def test_a_swallowed_miss(graphmind, client):
    try:
        await ask(client, "unrecorded")
    except Exception:
        pass

async def test_a_miss_in_a_task_group(graphmind, client):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask, client, "unrecorded")

async def test_a_hold_that_nothing_reaches(graphmind):
    async with graphmind.hold("tool:refund", timeout=0.01):
        pass

async def test_a_failure_inside_a_hold(graphmind, client):
    hold = graphmind.hold("llm:step")
    graphmind.answer("Hi")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask, client, "held")
        async with hold:
            raise KeyError("the test's own")

async def test_the_next_test_is_unharmed(graphmind, client):
    graphmind.answer("Hi")
    assert await converse(client) == "Hi"
"""


@pytest.mark.parametrize("plugin", HEADERS)
def test_record_then_replay(project, server, plugin, monkeypatch):
    project.makepyfile(test_agent=HEADERS[plugin] + COMMON + PASSING)
    passed = 16 if plugin == "anyio" else 8
    project.runpytest(*OPTIONS[plugin], "--graphmind-record").assert_outcomes(passed=passed)
    recorded = contents(project.path / "cassettes")
    assert_kept_out(project.path / "cassettes", KEY)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with no_sockets():
        project.runpytest(*OPTIONS[plugin]).assert_outcomes(passed=passed)
        project.runpytest(*OPTIONS[plugin], "--graphmind-record").assert_outcomes(passed=passed)
    assert contents(project.path / "cassettes") == recorded


@pytest.mark.parametrize("plugin", ["pytest-asyncio", "anyio"])
def test_failures_are_failures_and_stay_in_their_test(project, plugin):
    project.makepyfile(test_agent=HEADERS[plugin] + COMMON + FAILING)
    with no_sockets():
        result = project.runpytest(*OPTIONS[plugin])
    backends = 2 if plugin == "anyio" else 1
    result.assert_outcomes(failed=4 * backends, passed=backends)
    result.stdout.fnmatch_lines(
        [
            "FAILED *test_a_swallowed_miss* - *ReplayError*",
            "FAILED *test_a_miss_in_a_task_group* - *ReplayError*",
            "FAILED *test_a_hold_that_nothing_reaches* - *InvariantError*",
        ]
    )
    result.stdout.fnmatch_lines(["*KeyError*the test's own*"])


def test_with_a_loop_for_each_test(project):
    common = COMMON.replace("@wide_fixture", "@fixture")
    project.makepyfile(test_agent=HEADERS["pytest-asyncio"] + common + PASSING)
    for flags in (["--graphmind-record"], []):
        project.runpytest("-o", "asyncio_default_fixture_loop_scope=function", *flags).assert_outcomes(passed=8)

"""Model calls that no test's harness answers: those of wider fixtures, of other tests, and of work left behind.

Nothing here acts until some test of the run uses the plugin.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from .._base.clock import monotonic
from ..errors import AbortError, UsageError
from .lifecycle import SESSION
from .settings import is_ours, uses_graphmind

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._engine.state.failures import Failures

# How long the end of the run waits for threads and pool jobs that tests have left at work.
_LEFTOVER_SECONDS = 2.0


class Outsiders:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._undo = contextlib.ExitStack()
        config.add_cleanup(self._undo.close)
        self._is_watching = False
        self._item: pytest.Item | None = None
        # The fixtures of the tests that use a harness, and those of a wider scope that are running now.
        self._fixtures: set[str] = set()
        self._wide: list[tuple[pytest.FixtureDef[object], contextlib.ExitStack]] = []
        self._refusal: BaseException | None = None
        self._live_calls = 0
        self._late: dict[tuple[str, str], None] = {}
        self._forked: list[Failures] = []

    @property
    def test_id(self) -> str:
        return self._item.nodeid if self._item else ""

    @property
    def hidden(self) -> Session | None:
        return self._item.stash.get(SESSION, None) if self._item and self._wide else None

    @property
    def prepares_for_a_harness(self) -> bool:
        return bool(self._wide) and self._wide[-1][0].argname in self._fixtures

    def watch(self) -> None:
        if not self._is_watching:
            from .._intercept import network, owners
            from .._intercept.litellm import capture as litellm
            from .._intercept.sdk import capture

            self._is_watching = True
            owners.RUNNERS.append(self)
            self._undo.callback(owners.RUNNERS.remove, self)
            self._undo.enter_context(network.NETWORK.pinned(network.targets))
            self._undo.enter_context(capture.pinned())
            self._undo.enter_context(litellm.pinned())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        users = [item for item in session.items if uses_graphmind(item)]
        self._fixtures = {name for item in users for name in getattr(item, "fixturenames", ())}
        if users and not self._config.getoption("collectonly"):
            self.watch()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        try:
            return (yield)
        finally:
            self._item = None

    # Wider fixtures

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.argname in ("graphmind", "graphmind_factory") and is_ours(fixturedef):
            self.watch()
        if fixturedef.scope == "function" or not self._is_watching:
            return (yield)
        self._refusal = None
        try:
            with self._enter_wide(fixturedef):
                result = yield
        finally:
            # Finalizers run last first, so this one comes just before the fixture's own.
            fixturedef.addfinalizer(lambda: self._enter_wide(fixturedef))
        if refusal := self._refusal:
            raise refusal  # The fixture caught it.
        return result

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if self._wide and self._wide[-1][0] is fixturedef:
            self._wide[-1][1].close()

    def _enter_wide(self, fixturedef: pytest.FixtureDef[object]) -> contextlib.ExitStack:
        """What the fixture starts belongs to no test, so that a shared worker serves each in turn."""
        from .._engine.state.origin import ORIGIN

        leave = contextlib.ExitStack()
        leave.callback(ORIGIN.set, ORIGIN.get())
        ORIGIN.set(None)
        self._wide.append((fixturedef, leave))
        leave.callback(self._wide.pop)
        return leave

    def note_unowned_call(self) -> None:
        __tracebackhide__ = True
        item, fixture = self._item, self._wide[-1][0] if self._wide else None
        session = item.stash.get(SESSION, None) if item else None
        has_chosen = session and not fixture and (session.policy.only_watches or not session.failures.closed)
        if has_chosen or self._config.getini("graphmind_mode") == "live":
            return  # The test has chosen this, with its mode or with capture=False.
        if fixture and (fixture.argname in self._fixtures or session):
            self._refusal = UsageError(
                f"the {fixture.scope}-scoped fixture {fixture.argname!r} calls the model, which no test's cassette "
                "can hold, so the call was not sent.\n"
                "Give the fixture a recording of its own:\n"
                f"  def {fixture.argname}(graphmind_factory):\n"
                f"      with graphmind_factory({fixture.argname!r}):\n"
                "          ..."
            )
            self.note_late(self.test_id, str(self._refusal))
            raise self._refusal
        if item is None or (uses_graphmind(item) and not fixture):
            message = (
                "a model call came from a thread that no test started, while no harness was open, so it was not sent"
            )
            self.note_late(self.test_id, message)
            raise AbortError(message)
        self._live_calls += 1

    # Tests

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """anyio runs a test in a task that a wider fixture may have started, and that knows nothing of the test."""
        __tracebackhide__ = True
        function = pyfuncitem.obj
        if not (
            SESSION in pyfuncitem.stash
            and "anyio_backend" in pyfuncitem.funcargs
            and inspect.iscoroutinefunction(function)
        ):
            return (yield)
        from .._engine.state.origin import ORIGIN

        origin = ORIGIN.get()

        @functools.wraps(function)
        async def as_the_test(*args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            token = ORIGIN.set(origin)
            try:
                return await function(*args, **kwargs)
            finally:
                ORIGIN.reset(token)

        pyfuncitem.obj = as_the_test
        try:
            return (yield)
        finally:
            pyfuncitem.obj = function

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and self._refusal:
            self._late.pop((item.nodeid, str(self._refusal)), None)  # It has been told.
        self._refusal = None
        if call.when == "teardown":
            if (session := item.stash.get(SESSION, None)) and session.failures.forks.has_children:
                self._forked.append(session.failures)
            if self._live_calls:
                report.graphmind_unseen, self._live_calls = self._live_calls, 0  # type: ignore[attr-defined]
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        """Other plugins may send results to a server, which is not the test's doing."""
        if not self._is_watching:
            return (yield)
        from .._intercept.direct import direct

        with direct():
            return (yield)

    # Work that was left behind

    def note_late(self, test_id: str, message: str) -> None:
        self._late[test_id, message] = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        self._late |= dict.fromkeys(map(tuple, getattr(node, "workeroutput", {}).get("graphmind_late", ())))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_watching:
            from .._intercept.owners import Work

            deadline = monotonic() + _LEFTOVER_SECONDS * (session.exitstatus == pytest.ExitCode.OK)
            while Work.awaited and monotonic() < deadline:
                time.sleep(0.01)
            for failures in self._forked:
                failures.hear_children()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput.update({"graphmind_late": list(self._late)} if self._late else {})
            return
        for test_id, message in self._late:
            name, location = test_id or "graphmind", (test_id.partition("::")[0], None, test_id.partition("::")[2])
            report = pytest.TestReport(name, location, {}, "failed", message, "teardown")
            self._config.hook.pytest_runtest_logreport(report=report)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

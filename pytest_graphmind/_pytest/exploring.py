"""`--graphmind-explore`: a test that has passed is run again for each mishap, out of pytest's count."""

from __future__ import annotations

import contextlib
import inspect
import signal
from collections.abc import Collection, Generator, Iterator
from types import CodeType
from typing import TYPE_CHECKING, Any

import pytest
from _pytest.runner import call_and_report

from .._base.clock import monotonic
from . import settings
from .findings import Findings, note_exploration
from .lifecycle import SESSION, Lifecycle, set_aside

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._explore.report import ExploreReport

# A run hangs after this many seconds, and as many times what the plain replay took.
_PATIENCE = 5
# For the HTML report. A text says why the test was not explored.
EXPLORED = pytest.StashKey["ExploreReport | str"]()


class Exploring:
    def __init__(self, config: pytest.Config, lifecycle: Lifecycle, findings: Findings) -> None:
        for flag in ("--graphmind-record", "--graphmind-rerecord", "--snapshot-update"):
            if config.getoption(flag, False):
                raise pytest.UsageError(f"--graphmind-explore only replays, so run {flag} by itself first")
        if not hasattr(signal, "SIGALRM"):
            raise pytest.UsageError("--graphmind-explore ends a hung test with SIGALRM, which this system lacks")
        self._config, self._lifecycle, self._findings = config, lifecycle, findings
        self._logged = 0

    def pytest_runtest_logreport(self) -> None:
        self._logged += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, object, object]:
        """pytest takes an interrupt in a fixture for its own end, and could never set that fixture up again."""
        __tracebackhide__ = True
        try:
            return (yield)
        except BaseException as error:
            if fixturedef.cached_result is None:
                fixturedef.cached_result = None, fixturedef.cache_key(request), (error, error.__traceback__)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        is_ours = settings.uses_graphmind(item) or "graphmind_factory" in getattr(item, "fixturenames", ())
        if not (is_ours and isinstance(item, pytest.Function)) or self._config.getoption("setuponly"):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        logged, reports = self._logged, [call_and_report(item, "setup")]
        reports += [call_and_report(item, "call")] if reports[0].passed else []
        # Wider fixtures stay until the last run.
        ending = pytest.CallInfo.from_call(lambda: _tear_down(item), "teardown", _ENDS_PYTEST)
        if ending.excinfo or not all(report.passed for report in reports):
            outcome: ExploreReport | str = "it did not pass"
        elif self._logged > logged + len(reports):
            outcome = "it has subtests"
        else:
            outcome = self._explore(item, sum(report.duration for report in reports))
        item.stash[EXPLORED] = outcome
        leaving = pytest.CallInfo.from_call(lambda: _leave(item, nextitem), "teardown", _ENDS_PYTEST)
        report = item.ihook.pytest_runtest_makereport(item=item, call=leaving if leaving.excinfo else ending)
        note_exploration(report, outcome)
        item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _explore(self, item: pytest.Function, seconds: float) -> ExploreReport | str:
        """The report, or why there is none."""
        from .._explore.reruns import NotExplored, explore_again, obstacle

        replayed = item.stash.get(SESSION, None)
        if replayed is None or ("graphmind_factory" in item.fixturenames and not replayed.journal.calls):
            return "its calls belong to a wider fixture"
        if reason := obstacle(replayed):
            return reason
        # pytest-timeout's limit is for one run, and each of these has a limit of its own.
        if cancel_timer := getattr(self._config.hook, "pytest_timeout_cancel_timer", None):
            cancel_timer(item=item)
        test = _Rerun(item, self._lifecycle, round(_PATIENCE + _PATIENCE * seconds))
        try:
            accept = self._config.getini("graphmind_accept")
            report = explore_again(replayed, test, accept, lambda run: self._findings.tell(item.nodeid, run))
        except NotExplored as why:
            return str(why)
        return report


_ENDS_PYTEST = (pytest.exit.Exception, KeyboardInterrupt)


def _tear_down(item: pytest.Function) -> None:
    item.ihook.pytest_runtest_teardown(item=item, nextitem=item.parent)


def _leave(item: Any, nextitem: pytest.Item | None) -> None:
    is_last = item.session.shouldfail or item.session.shouldstop
    try:
        item.session._setupstate.teardown_exact(None if is_last else nextitem)
    finally:
        item._request, item.funcargs = False, None


class _Rerun:
    def __init__(self, item: Any, lifecycle: Lifecycle, timeout: float) -> None:
        self._item, self._lifecycle, self.timeout = item, lifecycle, timeout
        fixtures = [each.func for name in item.fixturenames for each in settings.definitions(item, name)]
        functions = [inspect.unwrap(function) for function in (item.function, *fixtures)]
        self.own_code: Collection[CodeType] = {
            function.__code__ for function in functions if hasattr(function, "__code__")
        }

    @contextlib.contextmanager
    def prepared(self, session: Session) -> Iterator[object]:
        from .._harness import harness_for

        item, harness = self._item, harness_for(session)
        # What these runs print, note or compare with a snapshot is no part of the test's outcome.
        lists = [item._report_sections, item.user_properties]
        lists += [item.config._syrupy._assertions] if hasattr(item.config, "_syrupy") else []
        lengths = list(map(len, lists))
        item._initrequest()
        if item.cls:
            vars(item).pop("_instance", None)
            item._obj = None
        with self._lifecycle.lending(item, harness):
            try:
                yield harness
            finally:
                pytest.CallInfo.from_call(lambda: _tear_down(item), "teardown", _ENDS_PYTEST)
                set_aside(item).clear()
                for kept, length in zip(lists, lengths, strict=True):
                    del kept[length:]

    def play(self) -> None:
        __tracebackhide__ = True
        hooks = self._item.ihook
        for when, hook in (("setup", hooks.pytest_runtest_setup), ("call", hooks.pytest_runtest_call)):
            try:
                hook(item=self._item)
                if errors := set_aside(self._item):
                    raise errors[0].value
            finally:
                set_aside(self._item).clear()
                # Fixtures such as `tmp_path` count on a report. That of a failure takes long to make.
                hooks.pytest_runtest_makereport(item=self._item, call=pytest.CallInfo.from_call(monotonic, when))  # type: ignore[arg-type]

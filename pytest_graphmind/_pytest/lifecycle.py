"""One harness through one test: opened in setup, checked after the call, saved after teardown."""

from __future__ import annotations

import os
import shlex
import sysconfig
from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .._options import Options, share_scrub
from ..errors import GraphMindError, UsageError
from . import settings
from .names import Names, named_path

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._harness import GraphMind

SESSION = pytest.StashKey["Session"]()
_WRITTEN = pytest.StashKey[Path | None]()


def uses_graphmind(item: pytest.Item) -> bool:
    return "graphmind" in getattr(item, "fixturenames", ()) or item.get_closest_marker("graphmind") is not None


class Lifecycle:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.names = Names(config)
        self.collected: list[pytest.Item] = []
        self._owners: dict[str, dict[str, None]] = defaultdict(dict)
        self._failed: set[str] = set()
        config.add_cleanup(share_scrub(settings.usable_ini_scrub(config)))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Sees a file's tests even when the command line names only one of them."""
        report = yield
        items = [node for node in report.result if isinstance(node, pytest.Item)]
        self.collected += items
        self.names.add(items)
        for item in items:
            if isinstance(path := named_path(self._config, settings.from_markers(item).get("cassette")), Path):
                self._claim(path, item)
        return report

    def _claim(self, path: Path, item: pytest.Item) -> list[str]:
        """Returns the other tests that own this file, on any file system."""
        owners = self._owners[os.path.normpath(path).casefold()]
        owners[item.nodeid] = None
        return [nodeid for nodeid in owners if nodeid != item.nodeid]

    def options_for(self, item: pytest.Item, configured: object) -> Options:
        __tracebackhide__ = True
        arguments = settings.resolve(item, configured)
        is_default = "cassette" not in arguments
        if is_default and arguments["mode"] != "live":
            arguments["cassette"] = self.names.default_path(item)
        name = item.nodeid.partition("::")[2]
        command = shlex.quote(f"{os.path.relpath(item.path, self._config.invocation_params.dir)}::{name}")
        attach = self._config.getoption("graphmind_attach")
        record = f"pytest {command} --graphmind-{{mode}}"
        options = Options.parse(arguments)
        return replace(options, test_id=command, record_command=record, cassette_is_default=is_default, attach=attach)

    def open(self, item: pytest.Item, configured: object) -> GraphMind:
        __tracebackhide__ = True
        from .._engine.session import Session
        from .._harness import harness_for

        options = self.options_for(item, configured)
        if options.cassette and (others := self._claim(options.cassette, item)):
            raise UsageError(
                f"{item.nodeid} and {others[0]} both own {options.cassette.name}, and would overwrite each other.\n"
                "Let one test own it with cassette=, and start the others from it with base=."
            )
        harness = harness_for(session := Session(options))
        item.stash[SESSION] = session
        session.undo.callback(share_scrub(options.scrub))
        return harness

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._failed.discard(item.nodeid)
        if uses_graphmind(item) and hasattr(item, "fixturenames"):
            _open_harness_first(item)
        try:
            yield
        except BaseException as error:
            self._blame(item, error)
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield
            if SESSION in item.stash:
                item.stash[SESSION].closing.let_jobs_finish()
        except BaseException as error:
            self._blame(item, error)
            raise
        if session := item.stash.get(SESSION, None):
            session.check(final=False)
            session.playback.state.in_teardown = True

    def _blame(self, item: pytest.Item, error: BaseException) -> None:
        """Puts an error of ours in place of the failure that it led to."""
        __tracebackhide__ = True
        if session := item.stash.get(SESSION, None):
            cause = session.closing.cause_of(error)
            # A fixture's teardown may be waiting for an agent that is still held.
            session.release_holds()
            if cause:
                raise cause from cause.__cause__

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        session = item.stash.get(SESSION, None)
        if session is None:
            return (yield)
        try:
            session.release_holds()
            yield
        finally:
            session.dispose()
        if item.nodeid not in self._failed and session.playback.state.in_teardown:
            session.check(final=True)
            item.stash[_WRITTEN] = session.save()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A failed subtest raises nothing in the test, and only shows here.
        if report.failed or (report.skipped and not hasattr(report, "context")):
            self._failed.add(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        ours = call.excinfo and isinstance(call.excinfo.value, GraphMindError)
        if call.excinfo and ours and report.failed and not self._config.getoption("fulltrace"):
            report.longrepr = _short_failure(call.excinfo)
        if call.when == "teardown" and (session := item.stash.get(SESSION, None)):
            # Plain data on the report is what reaches the controller under xdist.
            report.graphmind = _outcome(session, item.stash.get(_WRITTEN, None))  # type: ignore[attr-defined]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            # After Ctrl-C no teardown runs. And items live for the whole session, which a harness must not.
            if session := item.stash.get(SESSION, None):
                session.dispose()
                del item.stash[SESSION]


def _open_harness_first(item: Any) -> None:
    """Puts the harness ahead of the test's other fixtures, so that their clients and calls are caught too."""
    definitions = item._fixtureinfo.name2fixturedefs
    names = [name for name in item.fixturenames if name != "graphmind"]
    wider = [name for name in names if name in definitions and definitions[name][-1].scope != "function"]
    item.fixturenames = [*wider, "graphmind", *(name for name in names if name not in wider)]


def _short_failure(excinfo: pytest.ExceptionInfo[BaseException]) -> Any:
    """The message is the point, so it follows only the user's own frames, without their source."""
    libraries = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
    skipped = (*libraries, str(Path(__file__).parents[1]) + os.sep)
    own = excinfo.traceback.filter(lambda entry: not str(entry.path).startswith(skipped))
    if own:
        excinfo.traceback = own
    style: Any = "short" if own else "value"
    failure = excinfo.getrepr(style=style, tbfilter=False, chain=excinfo.value.__cause__ is not None)
    if failure.reprcrash:
        # The summary has one line for it, which the module's name would half fill.
        failure.reprcrash.message = failure.reprcrash.message.removeprefix(f"{GraphMindError.__module__}.")
    return failure


def _outcome(session: Session, written: Path | None) -> dict[str, object]:
    options, stats = session.options, session.journal.stats
    return {
        "replayed": stats["recorded"] + stats["recorded_in_trials"],
        "recorded" if session.policy.saves else "live": stats["live"],
        "scripted": stats["scripted"],
        "written" if written and written.exists() else "removed": str(written) if written else None,
        "files": [str(path) for path in (options.cassette, options.base) if path],
    }

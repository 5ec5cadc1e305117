"""One harness through one test: opened in setup, checked after the call, saved after teardown."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import pytest

from .._options import Options, Owner, share_scrub
from ..errors import CassetteError, GraphMindError
from . import advice, settings, stale
from .budget import Budget
from .names import owner_name
from .owners import Owners
from .renewals import save_and_compare
from .reserves import Reserves
from .stalls import Stalls
from .summary import Summary
from .turns import Turns
from .verdict import FAILED, Verdict

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._harness import GraphMind

SESSION = pytest.StashKey["Session"]()


class _Timeout(Protocol):
    timeout: float


class Lifecycle:
    def __init__(
        self, config: pytest.Config, owners: Owners, turns: Turns, summary: Summary, budget: Budget, reserves: Reserves
    ) -> None:
        self._config, self._owners, self._turns, self._summary = config, owners, turns, summary
        self._budget, self._reserves = budget, reserves
        self._opened_last: pytest.Item | None = None
        self._lent: GraphMind | None = None
        # The test that is running or ran last, and how it is going.
        self.item: pytest.Item | None = None
        self.verdict = Verdict()
        self._stalls = Stalls()
        config.pluginmanager.register(self._stalls)
        config.add_cleanup(share_scrub(settings.usable_ini_scrub(config)))

    def open(self, item: pytest.Item, configured: object) -> GraphMind:
        __tracebackhide__ = True
        from .._harness import harness_for

        if self._lent:
            return self._lent
        arguments = settings.resolve(item, configured)
        is_default = "cassette" not in arguments
        notes = advice.about_mode(settings.from_markers(item), "the test's marker")
        notes = notes or advice.about_mode(cast(Mapping[str, object], configured), "graphmind_config")
        if is_default and arguments["mode"] != "live":
            arguments["cassette"] = self._owners.names.default_path(item)
            notes += advice.about_former_name(item, arguments["cassette"])
        options = replace(Options.parse(arguments), owner=Owner(owner_name(item), advice.target(item), is_default))
        session = self.start(options, lambda mode: advice.for_test(item, mode), notes, item is self._opened_last)
        self._opened_last = item
        try:
            harness = harness_for(session)
        except BaseException:
            self._turns.give_back(options)
            raise
        item.stash[SESSION] = session
        session.undo.callback(share_scrub(options.scrub))
        return harness

    @contextlib.contextmanager
    def lending(self, item: pytest.Item, harness: GraphMind) -> Iterator[None]:
        """For one more run of a test that has ended. Its harness is the explorer's to judge, and is never saved."""
        own, verdict, self.verdict, self._lent = item.stash[SESSION], self.verdict, Verdict(), harness
        del item.stash[SESSION]
        try:
            yield
        finally:
            item.stash[SESSION], self.verdict, self._lent = own, verdict, None

    def start(
        self, options: Options, command: Callable[[str], str], notes: list[str], is_a_rerun: bool = False
    ) -> Session:
        """The engine for a test or a factory, once it is sure that nobody else will write its file."""
        __tracebackhide__ = True
        from .._engine.session import Session

        self._owners.claim(options)
        mode, reasons = self._turns.take(options)
        try:
            session = Session(
                replace(
                    options,
                    mode=mode,
                    attach=self._config.getoption("graphmind_attach"),
                    record_command=lambda mode: "\n".join([command(mode), *notes, *reasons]),
                )
            )
        except BaseException as error:
            self._turns.give_back(options)
            if isinstance(error, CassetteError):
                advice.add_to_conflict(error, options, self._owners, [command("rerecord"), *notes])
            raise
        session.playback.meter = self._budget
        self._reserves.give(session, is_a_rerun)
        return session

    def finish(self, session: Session, verdict: Verdict) -> None:
        """Disposes of the harness, checks it, saves it if the verdict allows, and counts its calls."""
        __tracebackhide__ = True
        written: Path | None = None
        obstacle: str | None = FAILED
        try:
            session.dispose()
            if not (found := verdict.close(session)):
                written = save_and_compare(session)
                session.playback.spares.note_saved()
            obstacle = found
        except BaseException as error:
            verdict.fail(error)
            raise
        finally:
            session.failures.note_judged()
            if obstacle:
                with session.lock:
                    session.playback.spares.write(whole=True)
            self._summary.add(session, written, obstacle, verdict.ours)
            if not obstacle:
                self._turns.note_recorded(session.options, whole=not verdict.shared)
            self._turns.tell_users(session.options.cassette, verdict.failed)
            self._turns.give_back(session.options)

    def _open_if_marked(self, item: pytest.Item) -> None:
        __tracebackhide__ = True
        if SESSION not in item.stash and item.get_closest_marker("graphmind"):
            request = getattr(item, "_request", None)
            self.open(item, request.getfixturevalue("graphmind_config") if request else {})

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._forget(item)
        self.item, self.verdict = item, self.verdict.next()
        if settings.uses_graphmind(item) and hasattr(item, "_fixtureinfo"):
            _open_harness_first(item)
        try:
            yield
        except BaseException as error:
            self._blame(item, error)
            raise

    @pytest.hookimpl(specname="pytest_runtest_setup")
    def pytest_runtest_setup_without_fixtures(self, item: pytest.Item) -> None:
        """It comes after the skip marks, and before the item's own `setup`."""
        __tracebackhide__ = True
        if not hasattr(item, "_fixtureinfo"):
            self._open_if_marked(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        verdict = self.verdict
        # A fixture may have added the marker.
        self._open_if_marked(item)
        verdict.began = verdict.in_body = True
        try:
            # The explorer has a time limit of its own.
            with self._stalls.ending_one(None if self._lent else item.stash.get(SESSION, None)):
                yield
            if not set_aside(item) and SESSION in item.stash:
                item.stash[SESSION].closing.let_jobs_finish()
        except BaseException as error:
            verdict.stopped = True
            self._blame(item, error)
            raise
        finally:
            verdict.in_body = False
            if SESSION in item.stash:
                item.stash[SESSION].playback.state.in_teardown = True
        if errors := set_aside(item):
            verdict.stopped = True
            try:
                self._blame(item, errors[0].value)
            except BaseException:
                del errors[0]
                raise
        elif session := item.stash.get(SESSION, None):
            verdict.check_body(session)

    def _blame(self, item: pytest.Item, error: BaseException) -> None:
        """Puts an error of ours in place of the failure or the skip that it led to."""
        __tracebackhide__ = True
        if session := item.stash.get(SESSION, None):
            try:
                self.verdict.blame(session, error)
            finally:
                # A fixture's teardown may be waiting for an agent that is still held.
                session.release_holds()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        session, verdict = item.stash.get(SESSION, None), self.verdict
        if session is None:
            return (yield)
        try:
            session.release_holds()
            yield
        except BaseException as error:
            verdict.cut_off(error)
            verdict.blame(session, error)
            raise
        finally:
            verdict.finished = True
            self.finish(session, verdict)

    # The outermost wrapper, so that it sees what xfail and other plugins have made of the report.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Every runner asks for a report at once, of a subtest too. It may log it much later, or never."""
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if hasattr(report, "wasxfail") and error and self.verdict.cannot_be_expected(error):
            report.outcome = "failed"
            del report.wasxfail
            error.add_note("An xfail mark does not cover an error of the harness. Record the test to mend a miss.")
        self.verdict.see(item, report, error)
        ours = isinstance(error, GraphMindError)
        if call.excinfo and ours and report.failed and not self._config.getoption("fulltrace"):
            report.longrepr = _short_failure(call.excinfo)
            stale.note_cause(report, error)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        except BaseException as error:
            self.verdict.cut_off(error)
            raise
        finally:
            self._forget(item)
            self._turns.end(item, self.verdict.failed)

    def _forget(self, item: pytest.Item) -> None:
        """After Ctrl-C no teardown runs. And items live for the whole session, which a harness must not."""
        if session := item.stash.get(SESSION, None):
            del item.stash[SESSION]
            if not self.verdict.finished:
                self.verdict.obstacle = self.verdict.obstacle or FAILED
                self.finish(session, self.verdict)

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self, settings: _Timeout) -> None:
        self.verdict.timer.set(settings.timeout)

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self.verdict.timer.cancel()


def set_aside(item: pytest.Item) -> list[pytest.ExceptionInfo[BaseException]]:
    """A `unittest.TestCase` raises nothing. pytest keeps its failures and skips here for the reports."""
    return getattr(item, "_excinfo", None) or []


def _open_harness_first(item: Any) -> None:
    """Puts the harness ahead of the test's other fixtures, so that their clients and calls are caught too."""
    definitions = item._fixtureinfo.name2fixturedefs
    names = [name for name in item.fixturenames if name != "graphmind"]
    wider = [name for name in names if name in definitions and definitions[name][-1].scope != "function"]
    item.fixturenames = [*wider, "graphmind", *(name for name in names if name not in wider)]


def _short_failure(excinfo: pytest.ExceptionInfo[BaseException]) -> Any:
    """The message is the point, so it follows only the user's own frames, without their source."""
    from .._base.stacks import is_the_users

    own = excinfo.traceback.filter(lambda entry: is_the_users(str(entry.path)))
    if own:
        excinfo.traceback = own
    style: Any = "short" if own else "value"
    failure = excinfo.getrepr(style=style, tbfilter=False, chain=excinfo.value.__cause__ is not None)
    if failure.reprcrash:
        # The summary has one line for it, which the module's name would half fill.
        failure.reprcrash.message = failure.reprcrash.message.removeprefix(f"{GraphMindError.__module__}.")
    return failure

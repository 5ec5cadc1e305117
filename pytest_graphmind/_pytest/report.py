"""`--graphmind-report`: each process describes the tests that it runs, and the main one writes the page."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest
from _pytest.terminal import TerminalReporter

from .._base.diff import count
from .._base.stacks import is_the_users
from .._cassettes import files
from .._cassettes.scrub import Scrubber
from .._views.report import outcomes, page
from .._views.report.outcomes import Failure
from .._views.report.renewals import entries, summary
from .._views.report.texts import link
from ..errors import CassetteError, UsageError
from . import renewals, settings
from .exploring import EXPLORED
from .lifecycle import SESSION
from .settings import uses_graphmind
from .snapshots import is_graph

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._explore.report import ExploreReport

_FAILURES = pytest.StashKey[list[Failure]]()
_SNAPSHOTS = pytest.StashKey[list[tuple[object, object]]]()
_FAILED = ("failed", "error")
_NO_RUN = "No run was captured here. pytest's own output has the details."


class Report:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        given = config.getoption("graphmind_report")
        self._path = config.invocation_params.dir / os.path.expanduser(given)
        self._is_worker = hasattr(config, "workerinput")
        # `--graphmind-report tests/test_x.py` takes the tests for the report's name.
        if not self._is_worker and self._path.exists() and not page.is_replaceable(self._path):
            raise pytest.UsageError(
                f"--graphmind-report would replace {given}; "
                "it is no report of ours, so give another name, such as graphmind.html, or delete it"
            )
        # By file and id: outside the rootdir, an id does not name its file.
        self._tests: dict[tuple[str, str], dict[str, Any]] = {}
        self._compared: tuple[str, object, object] | None = None
        self._summary = ""

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        self._compared = op, left, right

    # The outermost wrapper, so that the report is final.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        session = item.stash.get(SESSION, None)
        compared, self._compared = self._compared, None
        # For any test, since its body may yet ask for the harness.
        if call.when == "setup":
            item.stash[_FAILURES], item.stash[_SNAPSHOTS] = [], []
        if not (session or uses_graphmind(item)):
            return report

        if report.longrepr:
            failure = Failure(*self._failure(report, item, call))
            item.stash[_FAILURES].append(_with_operands(failure, call, compared))
            item.stash[_SNAPSHOTS] = list(_failed_snapshots(item)) or item.stash[_SNAPSHOTS]
        if call.when == "teardown":
            scrubber = _scrubber(item, session.scrubber if session else None)
            described = outcomes.describe(item.nodeid, session, scrubber, item.stash[_FAILURES], item.stash[_SNAPSHOTS])
            if session and session.closing.explorations:
                _add_explorations(described, session, scrubber)
            elif explored := item.stash.get(EXPLORED, None):
                _add_reruns(described, explored, scrubber)
            if session and (renewal := renewals.RENEWALS.get(session)):
                _add_renewal(described, renewal, scrubber)
            # As ASCII text, which xdist can always carry.
            report.graphmind_page = json.dumps(described)  # type: ignore[attr-defined]
        return report

    def _failure(self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]) -> tuple[str, str]:
        """Not the traceback, which shows the values of arguments that no scrubber knows about."""
        if crash := getattr(report.longrepr, "reprcrash", None):
            entries = call.excinfo.traceback if call.excinfo else ()
            own = [(Path(each.path), each.lineno) for each in entries if is_the_users(str(each.path))]
            # A closing check fails in none of the user's lines.
            (path, line), root = own[-1] if own else (item.path, item.location[1] or 0), self._config.rootpath
            file = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
            return f"{file}:{line + 1}", crash.message
        if isinstance(report.longrepr, tuple):
            return "", report.longrepr[2]
        return "", getattr(report.longrepr, "errorstring", None) or report.longreprtext

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._tests["", report.nodeid] = {"outcome": "error", "line": 0}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_worker:
            return
        key = report.location[0], report.nodeid
        if report.when == "setup" or key not in self._tests:
            self._tests[key] = {"outcome": "passed", "seconds": 0, "line": report.location[1] or 0}
        test = self._tests[key]
        is_subtest = hasattr(report, "context")
        test["seconds"] += 0 if is_subtest else report.duration
        if test["outcome"] not in _FAILED and (report.failed or not is_subtest):
            test["outcome"] = _outcome(report) or test["outcome"]
        test.update(json.loads(getattr(report, "graphmind_page", "{}")))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or self._config.getoption("collectonly"):
            return

        scrubber = _scrubber(session, None)
        # Other tests are listed only if they failed, so that the page never looks greener than the run.
        shown = [
            test if "name" in test else {**test, "name": scrubber.text(nodeid), "note": _NO_RUN}
            for (_, nodeid), test in self._tests.items()
            if "name" in test or test["outcome"] in _FAILED
        ]
        # Under xdist they arrive in no order.
        shown.sort(key=lambda test: (test["name"].partition("::")[0], test["line"]))
        notes = []
        if others := len(self._tests) - len(shown):
            notes.append(f"Not listed: {count(others, 'other test')} without a graphmind run.")
        if session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail:
            notes.append("pytest stopped before the end.")
        more = _each_once([entry for test in shown for entry in test.pop("entries", ())])
        more += summary(renewals.unpacked([test.pop("renewed") for test in shown if "renewed" in test]).values())
        try:
            files.replace_files({self._path: page.render(shown + more, " ".join(notes))})
            self._summary = f"report written to {files.shown(self._path)}"
        except CassetteError as error:
            self._summary = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._summary:
            terminalreporter.write_line(f"graphmind: {self._summary}")


def _add_explorations(test: dict[str, Any], session: Session, scrubber: Scrubber) -> None:
    from .._explore.entries import drawn

    for number, report in enumerate(session.closing.explorations, 1):
        sections, findings = drawn(cast("ExploreReport", report), test["name"] + f" #{number}" * (number > 1), scrubber)
        test.setdefault("sections", []).extend(sections)
        test.setdefault("entries", []).extend(findings)
    if not test["run"].keys() & {"items", "others"}:  # The calls were made on the explorer's own harnesses.
        del test["run"]


def _add_reruns(test: dict[str, Any], explored: ExploreReport | str, scrubber: Scrubber) -> None:
    from .._explore.entries import drawn

    if isinstance(explored, str):
        test["note"] = scrubber.text(f"It was not explored, because {explored}.")
    else:
        test["sections"], test["entries"] = drawn(explored, test["name"], scrubber, of_suite=True)


def _each_once(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Many tests of a suite can show one finding."""
    alike = defaultdict(list)
    for at, entry in enumerate(found):
        alike[entry["name"] if entry.pop("of_suite", False) else at].append(entry)
    for first, *others in alike.values():
        first["facts"] += [f"also in {count(len(others), 'other test')}"] * bool(others)
    return [first for first, *_ in alike.values()]


def _add_renewal(test: dict[str, Any], renewal: renewals.Renewal, scrubber: Scrubber) -> None:

    comparison, old, new = renewal
    test["renewed"] = renewals.packed(renewal)
    for entry in entries(comparison, old.recording, new.recording, scrubber) if old else ():
        test.setdefault("entries", []).append(entry)
        test["links"] = [link("Compare with the old recording", str(entry["name"]))]


def _scrubber(node: pytest.Item | pytest.Session, of_harness: Scrubber | None) -> Scrubber:
    """The harness's. Where there is none, one with the patterns of the ini file and the markers."""
    scrubber = of_harness
    if scrubber is None:
        try:
            scrubber = Scrubber(settings.resolve(cast(pytest.Item, node), {})["scrub"])
        except (UsageError, AttributeError):  # Patterns that nobody can apply.
            scrubber = Scrubber()
    # A harness learns a key from the requests that it sees, and a test can fail before it makes one.
    scrubber.learn_from_environment()
    return scrubber


def _with_operands(
    failure: Failure, call: pytest.CallInfo[None], compared: tuple[str, object, object] | None
) -> Failure:
    """`compared` is the latest comparison that pytest has explained."""
    if call.excinfo is None or call.excinfo.type is not AssertionError:
        return failure
    if compared and any(map(is_graph, compared)):  # Those words are ours, from what was scrubbed whole.
        return failure
    # The page drops what pytest has cut, and shows the operands in its place.
    if compared and "..." in failure.message and f" {compared[0]} " in failure.message:
        failure = failure._replace(operands=compared[1:])
    return failure._replace(is_explained=True)


def _outcome(report: pytest.TestReport) -> str | None:
    if report.failed:
        return "error" if report.when in ("setup", "teardown") else "failed"
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "skipped" if report.skipped else None


def _failed_snapshots(item: pytest.Item) -> Iterator[tuple[object, object]]:
    fixtures = getattr(item, "funcargs", None) or {}
    for name in ("graph_snapshot", "snapshot"):
        for result in getattr(fixtures.get(name), "executions", {}).values():
            if not result.success:
                yield result.recalled_data, result.asserted_data

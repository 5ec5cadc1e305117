"""What `--graphmind-explore` has found in the whole suite: each cause once, with the tests that show it."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

import pytest

from .._base.diff import count, printable
from .progress import Progress

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from .._explore.report import ExploreReport

_NAMED_TESTS = 3


class _Found(TypedDict):
    """Plain data, which xdist can carry."""

    id: str
    rank: int
    cause: str
    lines: list[str]
    script: list[str]
    is_accepted: bool


def note_exploration(report: pytest.TestReport, outcome: ExploreReport | str) -> None:
    """`outcome` is a text if it says why the test was not explored."""
    from .._explore.harms import HARMS

    if isinstance(outcome, str):
        vars(report)["graphmind_explored"] = json.dumps(outcome)
        return
    found = [
        _Found(
            id=each.id,
            rank=HARMS.index(each.harm),
            cause=each.key,
            lines=each.told(),
            script=each.arranging(),
            is_accepted=each.is_accepted,
        )
        for each in outcome.findings
    ]
    vars(report)["graphmind_explored"] = json.dumps([outcome.runs, outcome.executions, outcome.left_out, found])


class Findings:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._progress = config, Progress(config)
        self._explored = self._runs = 0
        self._bodies: Counter[str] = Counter()
        # The tests of each reason, of each gap and of each cause.
        self._skipped: dict[str, list[str]] = defaultdict(list)
        self._left_out: dict[str, list[str]] = defaultdict(list)
        self._faults: dict[str, dict[str, _Found]] = defaultdict(dict)
        self._accepted: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        match json.loads(getattr(report, "graphmind_explored", "null")):
            case str(reason):
                self._skipped[reason].append(report.nodeid)
            case [runs, bodies, left_out, findings]:
                self._explored, self._runs = self._explored + 1, self._runs + runs
                self._bodies.update(bodies)
                for gap in left_out:
                    self._left_out[gap].append(report.nodeid)
                for found in findings:
                    if found["is_accepted"]:
                        self._accepted.add(found["id"])
                    else:
                        self._faults[found["cause"]].setdefault(report.nodeid, found)

    def pytest_runtest_logfinish(self) -> None:
        self._progress.say(self._so_far)

    def tell(self, test: str, run: int) -> None:
        self._progress.say(lambda: f"{self._so_far()}; now at run {run} of {printable(test)}")

    def _so_far(self) -> str:
        return f"{count(self._explored, 'test')} explored and {count(len(self._faults), 'fault')} found so far"

    def _totals(self) -> str:
        found = (
            count(len(self._faults), "fault") if self._faults else "nothing new" if self._accepted else "nothing wrong"
        )
        return f"explored {count(self._explored, 'test')} in {count(self._runs, 'run')}, and found {found}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._faults and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if not self._config.getoption("collectonly"):
            terminalreporter.section("graphmind explore")
            for line in self._lines():
                terminalreporter.line(printable(line))
        if number := len(self._faults):  # Otherwise the last line would be green, although the run fails.
            report = pytest.CollectReport("", "passed", None, None)
            terminalreporter.stats[count(number, "finding").split()[1]] = [report] * number

    def _lines(self) -> Iterator[str]:
        # Under xdist, tests arrive in no order.
        faults = [sorted(tests.items()) for tests in self._faults.values()]
        faults.sort(key=lambda tests: (tests[0][1]["rank"], tests[0][1]["id"]))
        for (test, found), *others in faults:
            yield found["id"]
            yield from (f"  {line}" for line in found["lines"])
            if others:
                yield f"  Also in {self._named([name for name, _ in others])}."
            yield f"  To reproduce it, put these lines before the agent runs in {test}:"
            yield from (f"    {line}" for line in found["script"])
            yield ""
        yield f"graphmind: {self._totals() if self._explored else 'no test was explored'}"
        yield from (f"  accepted: {name}" for name in sorted(self._accepted))
        if self._explored:
            bodies = ", ".join(f"{name}: {times}" for name, times in sorted(self._bodies.items()))
            yield f"  tool bodies run: {bodies or 'none'}"
        for verb, groups in (("left out", self._left_out), ("skipped, because", self._skipped)):
            for words, tests in sorted(groups.items()):
                yield from (f"  {verb} {words}:", f"    {self._named(tests)}")
        if faults:
            yield "  to live with a finding, add its id or a glob to the ini key graphmind_accept"

    def _named(self, tests: list[str]) -> str:
        shown = sorted(tests)[: None if self._config.getoption("verbose") > 0 else _NAMED_TESTS]
        return ", ".join(shown) + f" and {len(tests) - len(shown)} more (-v names them)" * (len(tests) > len(shown))

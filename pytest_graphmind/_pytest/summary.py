"""The lines at the end of a run, and the cassettes that no test uses."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from .._base.diff import count, printable
from .unused import Census

_LISTED = 20


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._counts: Counter[str] = Counter()
        self._files: dict[str, list[str]] = {"written": [], "removed": [], "unused": [], "pruned": []}
        self._census = Census(config)
        self._not_pruned: str | None = None
        # Tests that called the model without a harness.
        self._unseen: list[str] = []
        config.pluginmanager.register(self._census, "graphmind-census")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if calls := getattr(report, "graphmind_unseen", 0):
            self._counts["live"] += calls
            self._unseen.append(report.nodeid)
        if outcome := getattr(report, "graphmind", None):
            self._counts["tests"] += 1
            self._counts.update({name: outcome.get(name, 0) for name in ("replayed", "recorded", "live", "scripted")})
            for name in ("written", "removed"):
                self._files[name] += filter(None, [outcome.get(name)])

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        prune = self._config.getoption("graphmind_prune")
        if hasattr(self._config, "workerinput") or not (prune or self._counts):
            return
        if obstacle := self._census.why_incomplete(session):
            self._not_pruned = obstacle if prune else None
            return
        unused = self._census.unused()
        if prune and session.exitstatus != pytest.ExitCode.OK:
            self._not_pruned = "the run did not pass"
        elif prune:
            self._census.delete(unused)
            self._files["pruned"] = list(map(str, unused))
            return
        self._files["unused"] = list(map(str, unused))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        counts, files = self._counts, self._files
        if not counts and not self._config.getoption("graphmind_prune"):
            return
        parts = [f"{count(counts['replayed'], 'call')} replayed", f"{counts['recorded']} recorded"]
        parts += [f"{counts[name]} {name}" for name in ("scripted", "live") if counts[name]]
        terminalreporter.write_line(f"graphmind: {', '.join(parts)}, {count(len(files['written']), 'file')} written")
        if self._unseen:
            terminalreporter.write_line("graphmind: these tests use no harness, so their model calls went live:")
            more = [f"and {len(self._unseen) - _LISTED} more"] * (len(self._unseen) > _LISTED)
            for line in (*sorted(self._unseen)[:_LISTED], *more):
                terminalreporter.write_line(f"  {printable(line)}")
            terminalreporter.write_line("To cover every test, add `usefixtures = graphmind` to pytest's ini options.")
        headings = {
            "written": None,
            "removed": "graphmind: removed, because their tests no longer need a recording of their own:",
            "unused": "graphmind: no test uses these cassettes (--graphmind-prune deletes them):",
            "pruned": "graphmind: pruned, because no test uses them:",
        }
        for name, heading in headings.items():
            if heading and files[name]:
                terminalreporter.write_line(heading)
            # What was deleted, or is about to be, is always listed in full.
            shown = sorted(files[name])[: _LISTED if name == "written" else None]
            for path in shown:
                terminalreporter.write_line(f"  {Path(os.path.relpath(path)).as_posix()}")
            if len(files[name]) > len(shown):
                terminalreporter.write_line(f"  and {len(files[name]) - len(shown)} more")
        if self._not_pruned:
            terminalreporter.write_line(f"graphmind: nothing was pruned, because {self._not_pruned}")

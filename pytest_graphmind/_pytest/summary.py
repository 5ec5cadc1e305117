"""The lines at the end of a run: what was replayed, what was paid for, what was kept, and what no test uses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypedDict

import pytest

from .._base.diff import count, printable
from .._options import BUILT_BY_HAND
from . import renewals, settings, stale
from .budget import Budget
from .names import identity, relative
from .reserves import Reserves
from .unused import Census

if TYPE_CHECKING:
    from .._engine.session import Session

_LISTED = 20
_HEADINGS = {
    "new": "these files are new:",
    "lost": "these called the API, but nothing was saved:",
    "drafted": "these were not saved, but their answers are kept as drafts:",
    "taken": "taken over by tests that were renamed or moved:",
    "unseen": "these tests use no harness, so their model calls went live:",
    "removed": "removed, because their tests no longer need a recording of their own:",
    "unused": "no test uses these cassettes (--graphmind-prune deletes them):",
    "pruned": "pruned, because no test uses them:",
}
_CURES = {
    "drafted": "The next --graphmind-record goes on from them. To ask the model again, use --graphmind-rerecord.\n"
    "Use that too after you mend a served tool, since a draft also holds what it returned or raised.",
    "unseen": "To cover every test, add `usefixtures = graphmind` to pytest's ini options.",
}
_ONLY_IF_ANY = {
    "drafted": "kept as drafts",
    "from drafts": "taken from drafts",
    "lost": "live but not kept",
    "scripted": "scripted",
    "live": "live",
    "by hand": "live in harnesses built by hand",
}


class _Entry(TypedDict):
    """Plain data, which xdist can carry."""

    counts: dict[str, int]
    lines: dict[str, str]


class _Terminal(Protocol):
    def write_line(self, line: str) -> None: ...

    def getreports(self, name: str) -> list[pytest.TestReport]: ...


class Summary:
    def __init__(self, config: pytest.Config, census: Census, budget: Budget, reserves: Reserves) -> None:
        self._config, self._census, self._budget, self._reserves = config, census, budget, reserves
        self._unsent: list[_Entry] = []
        self._counts: Counter[str] = Counter()
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._last_words: list[str] = []
        self._by_hand_earlier = BUILT_BY_HAND["live"]

    def add(self, session: Session, written: Path | None, obstacle: str | None, error: BaseException | None) -> None:
        """`obstacle` says why the harness was not saved, and `error` is the one of ours that failed it."""
        stats, spares, lines = session.journal.stats, session.playback.spares, {}
        unsaved = "drafted" if spares.has_draft else "lost"
        fate = "live" if not session.policy.saves else unsaved if obstacle else "recorded"
        counts = {"replayed": stats["recorded"] + stats["recorded_in_trials"] - spares.from_drafts}
        counts |= {"scripted": stats["scripted"], "from drafts": spares.from_drafts}
        if written:
            lines["written" if written.exists() else "removed"] = self._shown(written)
        if renewal := renewals.RENEWALS.get(session):
            lines["renewed"] = renewals.packed(renewal)
            lines |= {} if renewal.old else {"new": lines["written"]}
        if written and not obstacle and (orphan := spares.taken_over):
            lines |= {"taken": f"{self._shown(orphan)} -> {self._shown(written)}", "former": str(orphan)}
        if obstacle and not (session.policy.may_go_live or settings.flag(self._config)):
            errors = [*session.failures.errors, *filter(None, [error])]
            if miss := stale.packed(session, errors, lambda: self._reserves.has_draft(session.options.cassette)):
                lines["missed"] = miss
            if spares.orphan:
                lines["wanted"] = identity(spares.orphan)
        live = min(stats["live"], spares.drafted) if fate == "drafted" else stats["live"]
        counts["lost"] = stats["live"] - live
        if fate == "drafted" or (fate == "lost" and stats["live"]):
            owner = session.scrubber.text(str(session.options.owner.name))
            lines[fate] = f"{owner}: {count(live + spares.from_drafts, 'call')}, because {obstacle}"
        self._unsent.append({"counts": {**counts, fate: live, "harnesses": 1}, "lines": lines})

    def _shown(self, path: Path) -> str:
        return relative(path, self._config.invocation_params.dir)

    def _take_in(self, entries: Iterable[_Entry]) -> None:
        for entry in entries:
            self._counts.update(entry["counts"])
            for name, line in entry["lines"].items():
                self._lines[name].append(line)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # They ride on the next report that is logged, since a runner may drop those of a failed attempt.
        if self._unsent:
            vars(report)["graphmind"], self._unsent = self._unsent, []
        self._take_in(getattr(report, "graphmind", ()))
        if unseen := getattr(report, "graphmind_unseen", 0):
            self._take_in([{"counts": {"live": unseen}, "lines": {"unseen": report.nodeid}}])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        if (entries := getattr(node, "workeroutput", {}).get("graphmind_summary")) is None:
            self._last_words.append("a worker crashed, so the calls of its last test are not counted")
        self._take_in(entries or ())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """After an interruption, wider fixtures end only in this hook."""
        try:
            yield
        finally:
            self._unsent.append({"counts": {"by hand": BUILT_BY_HAND["live"] - self._by_hand_earlier}, "lines": {}})
            if hasattr(self._config, "workeroutput"):
                self._config.workeroutput["graphmind_summary"] = self._unsent
            else:
                self._take_in(self._unsent)
                # Not earlier, since a test that was split in two may start from one file twice.
                if former := self._lines["former"]:
                    self._census.delete(list(map(Path, former)))
                self._find_unused(session)

    def _find_unused(self, session: pytest.Session) -> None:
        prune = self._config.getoption("graphmind_prune")
        if not (prune or self._counts["harnesses"]):
            return
        obstacle = self._census.why_incomplete(session)
        # A renamed test has yet to take some over.
        unused = [] if obstacle else [it for it in self._census.unused() if identity(it) not in self._lines["wanted"]]
        obstacle = obstacle or (None if session.exitstatus == pytest.ExitCode.OK else "the run did not pass")
        if prune and obstacle:
            self._last_words.append(f"nothing was pruned, because {obstacle}")
        elif prune:
            self._census.delete(unused)
        self._lines["pruned" if prune and not obstacle else "unused"] = list(map(self._shown, unused))

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_begins(self, terminalreporter: _Terminal) -> Generator[None, None, None]:
        if self._config.getoption("verbose") <= 0:
            stale.shorten_repeats([*terminalreporter.getreports("failed"), *terminalreporter.getreports("error")])
        yield

    def pytest_terminal_summary(self, terminalreporter: _Terminal) -> None:
        counts, lines, write = self._counts, self._lines, terminalreporter.write_line
        renewed = list(renewals.summary_lines(lines["renewed"])) if lines["renewed"] else []
        spending = self._budget.summary_lines(already_said="\n".join(renewed))
        if not (counts["harnesses"] or counts["live"] or spending or self._config.getoption("graphmind_prune")):
            return
        parts = [f"{count(counts['replayed'], 'call')} replayed", f"{counts['recorded']} recorded"]
        parts += [f"{counts[name]} {words}" for name, words in _ONLY_IF_ANY.items() if counts[name]]
        write(f"graphmind: {', '.join(parts)}, {count(len(set(lines['written'])), 'file')} written")
        for line in renewed:
            write(line)
        for line in stale.summary_lines(lines["missed"], self._config) if lines["missed"] else ():
            write(line)
        for name, heading in _HEADINGS.items():
            if lines[name]:
                write(f"graphmind: {heading}")
            listed = sorted(lines[name] if name == "lost" else set(lines[name]))
            # What was deleted, or is about to be, is always listed in full.
            shown = listed[: _LISTED if name in ("new", "lost", "drafted", "unseen") else None]
            for line in shown:
                write(f"  {printable(line)}")
            if len(listed) > len(shown):
                write(f"  and {len(listed) - len(shown)} more")
            if listed and name in _CURES:
                write(_CURES[name])
        for words in [*spending, *self._last_words]:
            write(f"graphmind: {words}")

"""The misses of a failing replay, grouped by their causes, and what it would take to record them."""

from __future__ import annotations

import copy
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import pytest

from .._base.diff import clip, count, printable
from ..errors import BudgetError, ReplayError
from . import advice
from .names import identity

if TYPE_CHECKING:
    from .._engine.session import Session

_REASONS = 3
_IN_FULL = 2
_CAUSES = {
    "exhausted": "the run makes more calls than were recorded",
    "unplayed": "the run makes fewer calls than were recorded",
    "branch-not-recorded": "a decision or fault leads to a branch that was never recorded",
}


class _Miss(NamedTuple):
    """Plain data, which xdist can carry."""

    cause: str
    # The identities of the file that was missed, and of the test's own file and base.
    file: str
    cassette: str
    base: str
    # Of a test that has no recording: "new", or "renamed".
    absence: str
    has_draft: bool
    # Its bill and its served tools: by itself, and after the owner of its base has recorded.
    alone: tuple[tuple[int, int, int, float, tuple[str, ...]], dict[str, int]]
    after_base: tuple[tuple[int, int, int, float, tuple[str, ...]], dict[str, int]]


def cause_of(error: BaseException | None) -> str | None:
    """Equal for the misses that one edit has led to. None for those that recording does not mend."""
    if not isinstance(error, ReplayError):
        return None
    from .._cassettes.misses import needs_rerecording, sides_of

    if needs_rerecording(error):
        return None
    headline = str(error).partition("\n")[0]
    if error.reason == "no-cassette":
        return "there is no recording"
    if error.reason != "changed":
        return _CAUSES.get(error.reason)
    if not sides_of(error):
        return None
    _, found, change = headline.partition(f" at {error.path}: ")
    return f"{error.path}: {change}" if found else headline


def packed(session: Session, errors: list[BaseException], has_draft: Callable[[], bool]) -> str | None:
    """What the summary needs to know of a harness that has missed. Its first miss stands for the rest."""
    miss = next((error for error in errors if isinstance(error, ReplayError)), None)
    if miss is None or not (cause := cause_of(miss)):
        return None
    from .._cassettes.forecast import forecast

    state, options = session.playback.state, session.options
    is_renamed = session.playback.spares.orphan is not None
    absence = "renamed" if is_renamed else "new" if miss.reason == "no-cassette" else ""
    files = [identity(path) if path else "" for path in (miss.cassette, options.cassette, options.base)]
    forecasts = [forecast(state, miss, base_is_renewed) for base_is_renewed in (False, True)]
    return json.dumps([session.scrubber.text(cause), *files, absence, has_draft(), *forecasts])


def summary_lines(packs: list[str], config: pytest.Config) -> Iterator[str]:
    misses = list({miss.cassette: miss for miss in (_Miss(*json.loads(pack)) for pack in packs)}.values())
    stale = [miss for miss in misses if not miss.absence]
    yield from _reasons(stale)
    if renamed := sum(miss.absence == "renamed" for miss in misses):
        yield f"{count(renamed, 'test')} would take over a cassette that no test owns any more, at no cost"
    owned = {miss.cassette for miss in misses}
    if new := sum(miss.absence == "new" and miss.base not in owned for miss in misses):
        more = ", and no estimate can be made for " + ("it" if new == 1 else "them")
        yield f"{count(new, 'test')} {'has' if new == 1 else 'have'} no recording yet{more}"
    if stale:
        yield _estimate(stale, owned)
    yield f"  {advice.for_run(config, 'record')}"


def _reasons(misses: list[_Miss]) -> Iterator[str]:
    files: dict[str, set[str]] = defaultdict(set)
    for miss in misses:
        # The same edit shows at another place in a longer conversation.
        same = (cause for cause in files if _without_places(cause) == _without_places(miss.cause))
        files[next(same, miss.cause)].add(miss.file)
    if not (total := len({miss.file for miss in misses})):
        return
    causes = sorted(files, key=lambda cause: (-len(files[cause]), cause))
    heading = f"{count(total, 'cassette')} {'is' if total == 1 else 'are'} stale, for"
    if len(causes) == 1:
        yield f"{heading} one reason: {clip(causes[0], 200)}"
        return
    yield f"{heading} {len(causes)} reasons{', most often' * (len(causes) > _REASONS)}:"
    for cause in causes[:_REASONS]:
        yield f"{len(files[cause]):>4} for {clip(cause, 200)}"


def _without_places(cause: str) -> str:
    place, _, change = cause.partition(": ")
    return re.sub(r"\[\d+\]", "", place) + change


def _estimate(misses: list[_Miss], owned: set[str]) -> str:
    from .._wire.prices import Bill

    forecasts = [miss.after_base if miss.base in owned else miss.alone for miss in misses]
    bill = Bill.total(Bill(*bill) for bill, _ in forecasts)
    runs = sum((Counter(runs) for _, runs in forecasts), Counter[str]())
    line = f"recording would make about {bill}" if bill.calls else "recording would make no call"
    if runs:
        tools = [f"{printable(name)} {count(times, 'time')}" for name, times in runs.most_common()]
        line += f", and really run {', '.join(tools)}"
    if drafts := sum(miss.has_draft for miss in misses):
        line += f", less what the drafts of {count(drafts, 'test')} hold"
    return line


class _Brief:
    """Takes the place of a failure's traceback, on the terminal alone."""

    def __init__(self, whole: object, line: str) -> None:
        self.reprcrash, self._line = copy.copy(getattr(whole, "reprcrash", None)), line
        if self.reprcrash:  # In CI, pytest's short summary has all the lines of this.
            self.reprcrash.message = self.reprcrash.message.partition("\n")[0]

    def __str__(self) -> str:
        return self._line


def note_cause(report: pytest.TestReport, error: BaseException | None) -> None:
    headline = f"{type(error).__name__}: {error}".partition("\n")[0]
    if cause := headline if isinstance(error, BudgetError) else cause_of(error):
        vars(report)["graphmind_cause"] = [cause, headline]


def shorten_repeats(reports: list[pytest.TestReport]) -> None:
    """Of the failures that have one cause, only the first few are shown in full."""
    seen: Counter[str] = Counter()
    for report in reports:
        if found := getattr(report, "graphmind_cause", None):
            cause, headline = found
            seen[cause := _without_places(cause)] += 1
            if seen[cause] > _IN_FULL:
                vars(report)["longrepr"] = _Brief(report.longrepr, f"E   {headline} (-v shows it in full)")

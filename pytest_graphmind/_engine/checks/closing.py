"""The checks at the end of a run, which pass only if it was true."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from ..._base.clock import monotonic
from ..._base.diff import printable
from ..._options import Options
from ...errors import CassetteError, InvariantError, ReplayError
from ..gates.table import Gates
from ..playback.playback import Playback
from ..state.failures import Runaway
from ..state.jobs import Job
from ..state.journal import Journal
from ..state.policy import Policy
from .departures import ABORTED, departures
from .tool_results import mistakes_with_tools
from .unseen_tools import unserved_at_the_end

_JOB_SECONDS = 5.0


class Arranged(Protocol):
    """Something that a test has scripted."""

    def unused(self) -> Iterator[str]:
        """What of it never happened."""


class Asserted(NamedTuple):
    """A call of one of the harness's `assert_` methods, which the explorer can repeat."""

    method: str
    args: tuple[object, ...]
    keywords: dict[str, object]


class Closing:
    def __init__(self, options: Options, policy: Policy, journal: Journal, gates: Gates, playback: Playback) -> None:
        self._options, self._policy, self._journal, self._gates = options, policy, journal, gates
        self._playback, self._failures = playback, journal.failures
        self.arranged: list[Arranged] = [playback]
        self._unfinished: list[Job] = []
        # For the explorer: how to say one more turn, and what the test has asserted.
        self.follow_up: Callable[[str], object] | None = None
        self.asserted: list[Asserted] = []
        # The report of each `explore`.
        self.explorations: list[object] = []
        # Nothing that is recorded or scripted is due in a run that the explorer may take anywhere.
        self.nothing_is_due = False
        # Of `watch_for_harm`: it is told how the test's body ended, and returns the worst harm.
        self.watcher: Callable[[BaseException | None], BaseException | None] | None = None
        self._harm: BaseException | None = None

    def note_assertion(self, method: str, *args: object, **keywords: object) -> None:
        if self._options.exploring:
            given = {name: value for name, value in keywords.items() if value is not None}
            self.asserted.append(Asserted(method, args, given))

    def look_for_harm(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        watcher, self.watcher = self.watcher, None
        self._harm = watcher(error) if watcher else self._harm

    def let_jobs_finish(self) -> None:
        """A test may end while its agent is still on the way out. One that waits at a hold never will."""
        deadline = monotonic() + _JOB_SECONDS
        for job in self._journal.jobs:
            while job.thread.is_alive() and not self._waits_at_a_hold() and monotonic() < deadline:
                job.thread.join(0.005)
            if not job.done() and not self._waits_at_a_hold():
                self._unfinished.append(job)

    def _waits_at_a_hold(self) -> bool:
        return any(visit.by == "hold" for visit in list(self._gates.machine.paused.values()))

    def stop_jobs(self) -> None:
        for job in self._journal.jobs:
            job.stop()
        deadline = monotonic() + (0.1 if self._unfinished else _JOB_SECONDS)
        for job in self._journal.jobs:
            job.thread.join(max(0, deadline - monotonic()))

    def cause_of(self, error: BaseException | None) -> BaseException | None:
        """What to raise in place of the test's own outcome: an error of ours comes first, even if it was caught."""
        self.look_for_harm(error)
        if self._harm:
            return None if self._harm is error else self._harm
        if error is not None and not isinstance(error, Exception | Runaway) and not _is_test_failure(error):
            return None
        first = next((latched for latched in self._failures.errors if not _seen_by_test(latched)), None)
        if first is None and error is not None and (runaway := _find_runaway(error)):
            return self._journal.explain(str(runaway))
        if first is None or first is error:
            return None
        if error is None:
            first.add_note("This error was caught, but it still fails the test. To expect it, use graphmind.raises().")
        elif not self._failures.is_latched(error):
            first.add_note(f"The test then failed with {self._failures.one_line(error)}")
        return first

    @property
    def departures(self) -> set[str]:
        return departures(self._journal, self._playback)

    @property
    def _is_exempt(self) -> bool:
        return self.nothing_is_due or self._options.allow_unplayed or self._playback.state.lent

    @property
    def is_on_course(self) -> bool:
        """Whether the run should have made all of its recorded calls."""
        return not self._is_exempt and self.departures <= self._playback.state.main.recording.departures - {ABORTED}

    def shortfall(self, final: bool = True) -> ReplayError | None:
        """What is due, but was never called."""
        state, misses = self._playback.state, self._playback.misses
        exchanges, results = state.unplayed(), state.unserved()
        if not (exchanges or results):
            return None
        if not self.is_on_course:
            # Calls from several threads or tasks come in no fixed order, so none of them counts as passed over.
            exchanges, results = [] if self._is_exempt or self._journal.lanes.has_forked else state.skipped(), []
        if due := [exchange for exchange in exchanges if final or not exchange.in_teardown]:
            return misses.unplayed(due)
        return next((misses.unserved(result) for result in results if final or not result.in_teardown), None)

    def check(self, final: bool) -> None:
        """Raises unless the run was true. Calls in a fixture's teardown are only due in the final check."""
        __tracebackhide__ = True
        journal, playback = self._journal, self._playback
        if latched := self.cause_of(None):
            raise latched
        for job in journal.jobs:
            if error := job.unseen_error:
                problem = f"the job {job.name} raised {self._failures.one_line(error)}, and nobody asked for its result"
                raise InvariantError(problem) from error
        if unserved := unserved_at_the_end(self._options, journal, playback.state):
            raise unserved
        # A stand-in that improvises comes with a watcher, which has looked for these and for more.
        if playback.stand_in and not playback.stand_in.improvises:
            for _, mistake in mistakes_with_tools(journal, self._gates):
                raise journal.explain(mistake)
        if not self.nothing_is_due and (unused := [line for item in self.arranged for line in item.unused()]):
            raise journal.explain("\n".join(unused))
        if self._unfinished:
            raise journal.explain(f"the job {self._unfinished[0].name} was still running when the test ended")
        # Until the end, a fixture may still be reading a stream or running an agent.
        if final and not self._policy.only_watches and (left := [call for call in journal.calls if not call.status]):
            raise journal.explain(f"a started node must finish, but {left[0]} never did")
        if not self._policy.may_go_live and (shortfall := self.shortfall(final)):
            raise shortfall
        if outage := self._outage():
            raise outage

    def _outage(self) -> CassetteError | None:
        for request, cause in self._playback.outages:
            if not self._playback.state.was_answered(request):
                fault = "'tool:<name>', ConnectionError()" if request.is_plain else "'llm:step', http_error(529)"
                return CassetteError(
                    f"nothing was saved, because a request to {printable(request.host)} {cause}.\n"
                    "An outage is never recorded. Record again once it is over, or to test one, script it:\n"
                    f"  graphmind.fail({fault}, times=None)",
                    path=self._options.cassette,
                )
        return None


def _is_test_failure(error: BaseException) -> bool:
    """`pytest.fail` and `pytest.skip` are not Exceptions, and an agent's reaction to a miss can lead to either."""
    return type(error).__name__ in ("Failed", "Skipped", "XFailed") or _find_runaway(error) is not None


def _find_runaway(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_find_runaway, error.exceptions)), None)
    return error if isinstance(error, Runaway) else None


def _seen_by_test(error: BaseException) -> bool:
    """A broken script is an assertion, so `pytest.raises` can expect it. Only the agent may not hide it."""
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error, InvariantError) and any(frame.f_code.co_name.startswith("test") for frame, _ in frames)

"""The end of a harness: letting go, checking, and saving."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from ..._base.diff import clip, printable
from ..._base.jsonable import error_text
from ..._cassettes import event_file, files, store
from ..._cassettes.recording import Recording
from ...errors import CassetteError, InvariantError
from ..playback.stand_in import StandIn
from ..session import Runaway, Session
from ..state.jobs import Job
from . import invariants

_JOB_SECONDS = 5.0


class Traffic(Protocol):
    """The recorder of the requests that are not the SDK's."""

    went_live: bool

    @property
    def needs_a_file(self) -> bool:
        """False when `base` answered everything."""

    def stop(self) -> None: ...

    def check(self, final: bool, on_course: bool) -> None: ...

    def changes(self) -> dict[Path, str | None]:
        """The files to write, or with None to remove."""


class Closing:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.jobs: list[Job] = []
        # Everything that the test arranged. Each can say what of it never happened.
        self.arranged: list[Any] = []
        self.stand_in: StandIn | None = None
        self.expected_an_error = False
        self.traffic: Traffic | None = None
        self._unfinished: list[Job] = []

    def explain(self, problem: str) -> InvariantError:
        """An error that also says what did happen."""
        lines = [problem, "What did happen:", *(f"  {line}" for line in self._session.history())]
        lines += [f"  the job {job.name} raised {self._one_line(job.error)}" for job in self.jobs if job.error]
        return InvariantError("\n".join(lines))

    def let_jobs_finish(self) -> None:
        """A test may end while its agent is still on the way out. One that waits at a hold never will."""
        deadline = time.monotonic() + _JOB_SECONDS
        for job in self.jobs:
            while job.thread.is_alive() and not self._waits_at_a_hold() and time.monotonic() < deadline:
                job.thread.join(0.005)
            if not job.done() and not self._waits_at_a_hold():
                self._unfinished.append(job)

    def _waits_at_a_hold(self) -> bool:
        return any(stop.by == "hold" for stop in list(self._session.gates.paused.values()))

    def release_holds(self) -> None:
        """A call that a test was holding has not been approved, but a live app must go on."""
        session = self._session
        live = session.options.mode == "live"
        with session.lock:
            held = [stop.call for stop in session.gates.paused.values()]
            session.gates.dispose("continue" if live else "abort")
            for call in [] if live else held:
                call.finish("aborted")

    def dispose(self) -> None:
        session = self._session
        live = session.options.mode == "live"
        with session.lock:
            if session.closed:
                return
            session.closed = True
            self.release_holds()
            for leave in list(session.open_streams):
                leave()
        if not live:
            for job in self.jobs:
                job.stop()
            deadline = time.monotonic() + (0.1 if self._unfinished else _JOB_SECONDS)
            for job in self.jobs:
                job.thread.join(max(0, deadline - time.monotonic()))
        if self.traffic:
            self.traffic.stop()
        for run in reversed(list(session.runs)):
            if run.agent:
                run.agent.close(None)
            else:
                session.finish_run(run, {"status": "aborted" if run.aborted.is_set() else "ok"})

    def cause_of(self, error: BaseException | None) -> BaseException | None:
        """What to raise in place of the test's own outcome: an error of ours comes first, even if it was caught."""
        if error is not None and not isinstance(error, Exception | Runaway) and not _is_test_failure(error):
            return None
        first = next((latched for latched in list(self._session.errors) if not _seen_by_test(latched)), None)
        if first is None and error is not None and (runaway := _find_runaway(error)):
            return self.explain(str(runaway))
        if first is None or first is error:
            return None
        later = error is not None and not any(error is latched for latched in self._session.errors)
        if error is None:
            first.add_note("This error was caught, but it still fails the test. To expect it, use graphmind.raises().")
        elif later:
            first.add_note(f"The test then failed with {self._one_line(error)}")
        return first

    def check(self, final: bool) -> None:
        """Raises unless the run was true. Calls in a fixture's teardown are only due in the final check."""
        __tracebackhide__ = True
        session, options = self._session, self._session.options
        if latched := self.cause_of(None):
            raise latched
        for job in self.jobs:
            if error := job.unseen_error:
                problem = InvariantError(
                    f"the job {job.name} raised {self._one_line(error)}, and nobody asked for its result"
                )
                raise problem from error
        if self.stand_in and (objection := self.stand_in.objection()):
            raise self.explain(objection)
        unused = [] if options.exploring else [line for item in self.arranged for line in item.unused()]
        if unused:
            raise self.explain("\n".join(unused))
        if self._unfinished:
            raise self.explain(f"the job {self._unfinished[0].name} was still running when the test ended")
        if options.mode != "live":
            with session.lock:
                events, deeds = session.log.snapshot(), list(session.deeds)
                # Until the end, a fixture may still be reading a stream or running an agent.
                open_calls = set() if final else {call.id for call in session.calls if not call.status}
            if broken := next(invariants.violations(events, deeds, open_calls), None):
                raise InvariantError(broken)
        on_course = not (
            session.branches.changed_the_run or self.expected_an_error or options.exploring or session.deck.lent
        )
        if on_course and options.mode == "replay":
            if unplayed := [exchange for exchange in session.deck.unplayed() if final or not exchange.in_teardown]:
                raise session.misses.unplayed(unplayed)
            if unserved := [result for result in session.deck.unserved() if final or not result.in_teardown]:
                raise session.misses.unserved(unserved[0])
        if self.traffic:
            self.traffic.check(final, on_course)
        if problem_text := next(self._outages(), None):
            raise CassetteError(problem_text, path=options.cassette)

    def _outages(self) -> Iterator[str]:
        session = self._session
        if session.unreachable:
            key = session.deck.matcher.key
            answered = {key(exchange.request) for exchange in session.deck.this_run().exchanges}
            for request, error in session.unreachable:
                if key(request) not in answered:
                    yield (
                        f"nothing was saved, because a request to {request.host} got no answer "
                        f"({self._one_line(error)}).\n"
                        "A replay would have none to give. To test an outage or a timeout, script it:\n"
                        "  graphmind.fail('llm:step', connection_error(), times=None)"
                    )

    def save(self) -> Path | None:
        """Returns the cassette if it was written or removed."""
        session, deck, path = self._session, self._session.deck, self._session.options.cassette
        if not session.options.recording or path is None:
            return None
        if deck.lent and not deck.went_live and not (self.traffic and self.traffic.went_live):
            return None
        events = store.companion(path, ".events.ndjson")
        changes = self.traffic.changes() if self.traffic else {}
        # The two files come and go together, so that neither depends on `base`, and pruning finds both.
        if not (deck.needs_a_file or (self.traffic and self.traffic.needs_a_file)):
            # A stale file would fail the next replay with calls that are never made.
            changes |= {events: None, path: None} if path.exists() else {}
        elif (deck.went_live if deck.lent else deck.needs_saving()) or not deck.own.found:
            text = store.render(path, self._to_keep(), session.scrubber)
            stream = event_file.dumps(event_file.stored_form(session.log.snapshot(), session.scrubber))
            changes |= {events: stream, path: text}
        if changes:
            files.replace_files(changes)
        return next(reversed(changes), None)

    def _to_keep(self) -> Recording:
        """What fresh harnesses play is still needed, although this run did not play it."""
        deck = self._session.deck
        run = deck.this_run()
        if not deck.lent:
            return run
        results = dict.fromkeys([*run.tool_results, *deck.own.recording.tool_results])
        return replace(run, exchanges=[*run.exchanges, *deck.unplayed()], tool_results=list(results))

    def _one_line(self, error: BaseException) -> str:
        text = self._session.scrubber.text(error_text(error)).partition("\n")[0]
        return printable(clip(f"{type(error).__name__}: {text}".removesuffix(": "), 160))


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

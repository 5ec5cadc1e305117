"""The engine of one harness: its parts under one lock, and its life from opening to saving.

This is the internal API. `GraphMind`, the pytest plugin, the explorer and `serve` all work through it.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from .._base.event_log import Envelope
from .._base.json_values import as_object
from .._base.jsonable import jsonable
from .._cassettes import event_file, files, store
from .._cassettes.copies import is_a_copy
from .._cassettes.match import Matcher
from .._cassettes.replay_state import IndexedCassette, ReplayState
from .._cassettes.scrub import Scrubber
from .._cassettes.store import load_if_there
from .._options import BUILT_BY_HAND, OPENED_FILES, Options
from .._wire.dialects import KEY_VARIABLES
from .._wire.reader import RequestReader
from ..errors import CassetteError, UsageError
from .checks.closing import Closing
from .gates.hold import HeldGate
from .gates.order import FinishingOrder
from .gates.scripts import DecisionChain, PlannedFault
from .gates.table import Gates
from .playback.playback import Playback
from .state.failures import Failures
from .state.jobs import Job
from .state.journal import Journal
from .state.policy import Policy
from .state.runs import Runs
from .state.scope import OPEN_HARNESSES, SCOPE, Scope

_SECRETS_WHEN_WATCHING = 64


class Traffic(Protocol):
    """The recorder of the requests that are not the SDK's."""

    went_live: bool

    @property
    def needs_a_file(self) -> bool:
        """False when `base` answered everything."""

    def check(self, final: bool, on_course: bool) -> None: ...

    def changes(self) -> dict[Path, str | None]:
        """The files to write, or with None to remove."""


class Session:
    def __init__(self, options: Options, lender: Session | None = None) -> None:
        """`lender` is a harness whose recording this one plays, although it may not be on disk yet."""
        __tracebackhide__ = True
        OPENED_FILES.update(filter(None, (options.cassette, options.base)))
        self.options, self.lender = options, lender
        self.policy = policy = Policy.of(options.mode)
        self.lock = lock = threading.RLock()
        self.reader = RequestReader()
        self.scrubber = Scrubber(options.scrub, _SECRETS_WHEN_WATCHING if policy.only_watches else None)
        self.scrubber.learn(map(os.environ.get, KEY_VARIABLES))
        state = self._open_recordings()
        self.failures = Failures(lock, policy, self.scrubber, options.test_id)
        self.failures.fails_open &= not state.has_recording
        self.journal = Journal(lock, policy, self.failures)
        self.runs = Runs(lock, self, options, self.journal)
        self.playback = Playback(lock, options, policy, state, self.journal)
        self.gates = Gates(lock, self.journal, self.runs, self.playback)
        self.closing = Closing(options, policy, self.journal, self.gates, self.playback)
        self.traffic: Traffic | None = None
        # Adapters and the debugger's link add their undoing.
        self.undo = contextlib.ExitStack()
        if options.disabled_by:
            self.failures.closed = True  # A live harness that is closed gets out of the way.
        else:
            OPEN_HARNESSES.append(self)
            self.undo.callback(OPEN_HARNESSES.remove, self)

    def _open_recordings(self) -> ReplayState:
        options, policy = self.options, self.policy
        try:
            own = load_if_there(options.cassette)
        except CassetteError:
            if policy.reads_own_cassette:
                raise
            own = None
        if own and own.foreign and policy.saves:
            raise UsageError(f"{options.cassette} is a vcrpy cassette, which is never overwritten; use it as base=")
        path = options.cassette
        if self.lender and self.lender.playback.state.went_live:
            path, own = self.lender.options.cassette, self.lender.playback.state.this_run()
        matcher = Matcher(self.scrubber, options.ignore)
        base = load_if_there(options.base)
        # Played first, such a copy would keep the test off its base for good.
        is_needless = policy.saves and own and base and is_a_copy(own, base, Matcher(self.scrubber, options.ignore))
        self._unread = None if policy.reads_own_cassette and not is_needless else own
        state = ReplayState(
            IndexedCassette(path, None if self._unread else own, matcher),
            IndexedCassette(options.base, base, matcher),
            matcher,
        )
        state.served_tools |= own.served_tools if own else set()
        return state

    # Scripting

    def begin_scripting(self) -> None:
        """From here on, a call that went unobserved would do for real what the test meant to fake."""
        __tracebackhide__ = True
        if self.failures.closed and (switch := self.options.disabled_by):
            raise UsageError(
                f"{switch} has disabled this live harness, so its calls would ignore the script and "
                "really happen.\nUse mode='replay', which no switch disables."
            )
        self.failures.fails_open = False

    def arrange(self, item: DecisionChain | HeldGate | PlannedFault | FinishingOrder) -> None:
        __tracebackhide__ = True
        self.begin_scripting()
        if isinstance(item, PlannedFault):
            self.gates.faults.append(item)
        elif isinstance(item, FinishingOrder):
            self.gates.orders.append(item)
        else:
            self.gates.deciders.append(item)
        self.closing.arranged.append(item)

    def start_job(self, function: Callable[[], object], name: str) -> Job:
        __tracebackhide__ = True
        if not self.options.disabled_by:
            self.failures.check_open()
        token = SCOPE.set(Scope(self, *self.runs.scope(), SCOPE.get()))
        job = Job(function, name)
        SCOPE.reset(token)
        self.journal.jobs.append(job)
        job.thread.start()
        return job

    # Its life

    def enter(self) -> None:
        self._outside = SCOPE.get()
        if not self.failures.passes_through:
            SCOPE.set(Scope(self, None, None, self._outside))

    def leave(self, error: BaseException | None) -> None:
        """Disposes, checks and saves. An error of ours is raised in place of the block's own."""
        __tracebackhide__ = True
        SCOPE.set(self._outside)
        try:
            if error is None:
                self.closing.let_jobs_finish()
        finally:
            self.dispose()
        if error is None:
            self.check(final=True)
            self.save()
        elif cause := self.closing.cause_of(error):
            raise cause

    def release_holds(self) -> None:
        """A call that a test was holding has not been approved, but a live app must go on."""
        self.gates.release(proceed=self.policy.only_watches)

    def dispose(self) -> None:
        with self.undo:
            with self.lock:
                if self.failures.closed:
                    return
                self.failures.closed = True
                BUILT_BY_HAND["live"] += 0 if self.options.owner else self.journal.stats["live"]
                self.release_holds()
                for leave in list(self.runs.open_streams):
                    leave()
            if not self.policy.only_watches:
                self.closing.stop_jobs()
            for run in reversed(list(self.runs.open)):
                self.runs.finish(run)

    def check(self, final: bool) -> None:
        __tracebackhide__ = True
        self.closing.check(final)
        if self.traffic:
            self.traffic.check(final, self.closing.is_on_course)

    @property
    def holds_late_calls(self) -> bool:
        """Whether its file has calls that came after a test's body, or after a fixture's `yield`."""
        old = self._unread or self.playback.state.own.recording
        return any(item.in_teardown for item in old.exchanges) or any(item.in_teardown for item in old.tool_results)

    def stop_short(self) -> None:
        """The run has left parts out, so what it did not play is neither due nor dropped from the file."""
        state = self.playback.state
        state.lent = True
        if self._unread and self.failures.closed:
            state.own = IndexedCassette(state.own.path, state.not_renewed(self._unread), state.matcher)

    def save(self) -> Path | None:
        """Returns the cassette if it was written or removed."""
        state, path, traffic = self.playback.state, self.options.cassette, self.traffic
        if not self.policy.saves or path is None:
            return None
        if state.lent and not state.went_live and not (traffic and traffic.went_live):
            return None
        events = store.companion(path, ".events.ndjson")
        changes = traffic.changes() if traffic else {}
        # The two files come and go together, so that neither depends on `base`, and pruning finds both.
        if not (state.needs_a_file or (traffic and traffic.needs_a_file)):
            # A stale file would fail the next replay with calls that are never made.
            changes |= {events: None, path: None} if path.exists() else {}
        elif (state.went_live if state.lent else state.needs_saving()) or not state.own.found:
            text = store.render(path, state.to_keep(), self.scrubber)
            stored = self.stored_events()
            if self.options.owner:
                event_file.name_owner(stored, self.scrubber.text(self.options.owner))
            changes |= {events: event_file.dumps(stored), path: text}
        if changes:
            files.replace_files(changes)
        return next(reversed(changes), None)

    def stored_events(self) -> list[Envelope]:
        return event_file.stored_form(self.journal.log.snapshot(), self.scrubber)

    # For providers

    @property
    def offline(self) -> bool:
        return self.journal.offline

    def emit(self, type: str, payload: Mapping[str, object]) -> None:
        self.journal.log.emit(self.runs.current().id, type, as_object(jsonable(payload)))

    def keep_secret(self, secret: str | None) -> None:
        with self.lock:
            self.scrubber.learn([secret])

    def aborted(self) -> threading.Event:
        return self.runs.current().aborted

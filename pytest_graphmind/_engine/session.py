"""The engine of one harness: its parts under one lock, and its life from opening to saving.

This is the internal API. `GraphMind`, the pytest plugin, the explorer and `serve` all work through it.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from .._base.event_log import Envelope
from .._base.json_values import as_object
from .._base.jsonable import jsonable
from .._base.stacks import flow
from .._cassettes import event_file, files, store
from .._cassettes.copies import is_a_copy
from .._cassettes.match import Matcher
from .._cassettes.recording import Recording
from .._cassettes.replay_state import IndexedCassette, ReplayState
from .._cassettes.scrub import Scrubber
from .._cassettes.store import load_if_there
from .._cassettes.volatile_values.finder import Finder
from .._options import BUILT_BY_HAND, OPENED_FILES, Options
from .._wire.dialects import KEY_VARIABLES, dialect_of
from .._wire.faults import Fault
from .._wire.reader import RequestReader
from ..errors import CassetteError, UsageError
from ..events import _PAYLOADS
from .checks.closing import Closing
from .gates.cancel import PlannedCancel
from .gates.hold import HeldGate
from .gates.order import FinishingOrder
from .gates.pause import Pause, Target
from .gates.scripts import DecisionChain, PlannedFault
from .gates.table import Gates
from .playback.playback import Playback
from .state.calls import Point
from .state.failures import Failures
from .state.jobs import Job
from .state.journal import Journal
from .state.origin import ORIGIN, ORIGINS, Origin
from .state.policy import Policy
from .state.records import Counts
from .state.runs import Runs
from .state.scope import OPEN_HARNESSES, SCOPE, Scope

_SECRETS_WHEN_WATCHING = 64


class Session:
    def __init__(self, options: Options, lender: Session | None = None) -> None:
        """`lender` is a harness whose recording this one plays, although it may not be on disk yet."""
        __tracebackhide__ = True
        for path in filter(None, (options.cassette, options.base)):
            OPENED_FILES[str(path)] += 1
        self.options, self.lender = options, lender
        self.policy = policy = Policy.of(options.mode)
        self.lock = lock = threading.RLock()
        self.reader = RequestReader()
        memory = _SECRETS_WHEN_WATCHING if policy.only_watches else None
        self.scrubber = Scrubber(options.scrub, memory, defers=not policy.may_go_live)
        self.holds_plain_http = False
        state = self._open_recordings()
        self.scrubber.learn_from_environment()
        # A recording that holds the tools' requests replays them, whether or not the test asked for that.
        self.http_is_implied = self.holds_plain_http and not options.http
        self.options = options = replace(options, http=True) if self.http_is_implied else options
        self.failures = Failures(lock, policy, self.scrubber, options.owner.test_id)
        self.failures.fails_open &= not state.has_recording
        self.journal = Journal(lock, policy, self.failures)
        self.runs = Runs(lock, self, options, self.journal)
        self.playback = Playback(lock, options, policy, state, self.journal)
        self.gates = Gates(lock, self.journal, self.runs, self.playback)
        self.closing = Closing(options, policy, self.journal, self.gates, self.playback)
        # Adapters add what they have to look at before the closing checks.
        self.checks: list[Callable[[], object]] = []
        # Adapters and the debugger's link add their undoing.
        self.undo = contextlib.ExitStack()
        if options.disabled_by:
            self.failures.closed = True  # A live harness that is closed gets out of the way.
        else:
            OPEN_HARNESSES.append(self)
            self.undo.callback(OPEN_HARNESSES.remove, self)
            self._claim_context()

    def _claim_context(self) -> None:
        if not self.policy.only_watches:
            ORIGIN.set(Origin(self, ORIGIN.get(), flow()))

    def _release_context(self) -> None:
        def without_us(origin: Origin | None) -> Origin | None:
            if origin is None or (origin.harness is self and origin.opener is not None):
                return origin and without_us(origin.outer)
            outer = without_us(origin.outer)
            return origin if outer is origin.outer else replace(origin, outer=outer)

        ORIGIN.set(without_us(ORIGIN.get()))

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
        finder = Finder(options.volatile, keeps_signed=policy.may_go_live)
        matcher = Matcher(self.scrubber.for_matching(), options.ignore, finder)
        base = load_if_there(options.base)
        # Played first, such a copy would keep the test off its base for good.
        is_needless = False
        if policy.saves and own and base:
            # A matcher remembers, and the secrets are not known yet.
            apart = Matcher(self.scrubber.for_matching(), options.ignore, finder)
            is_needless = is_a_copy(own, base, apart, options.allow_unplayed)
        self._unread = None if policy.reads_own_cassette and not is_needless else own
        state = ReplayState(
            IndexedCassette(path, None if self._unread else own, matcher),
            IndexedCassette(options.base, base, matcher),
            matcher,
        )
        recordings = (own or Recording(), state.base.recording)
        self.holds_plain_http = any(item.request.is_plain for each in recordings for item in each.exchanges)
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

    def close_the_network(self) -> bool:
        """For a scripted model, which must not run out into the real one. Returns whether the network was open."""
        options = self.options
        if not (self.policy.only_watches and "mode" in options.defaults):
            return False
        self.options = replace(options, mode="replay", capture=options.capture or "capture" in options.defaults)
        self.policy.stop_watching()
        self._claim_context()
        return True

    def script(self, target: Target) -> DecisionChain:
        __tracebackhide__ = True
        self.arrange(chain := DecisionChain(self.gates.machine, target))
        return chain

    def plant(
        self,
        node: str,
        fault: Fault | BaseException | type[Exception],
        call: int | None,
        where: Callable[[Pause], object] | None,
        times: int | None,
        after_body: bool,
    ) -> PlannedFault | PlannedCancel:
        __tracebackhide__ = True
        item: PlannedFault | PlannedCancel
        if not isinstance(fault, Fault) or fault.kind != "cancel":
            item = PlannedFault(self.policy, Target(node, "before", call, where), fault, times, after_body)
        elif times != 1:
            raise UsageError(f"cancel() strikes once, so it takes no times={times!r}")
        else:
            point: Point = "stream" if fault.after is not None else "after" if after_body else "before"
            target = Target(node, point, call, where, fault.after)
            item = PlannedCancel(self.gates.machine, self.playback, self.failures, target)
        self.arrange(item)
        return item

    def arrange(self, item: DecisionChain | HeldGate | PlannedFault | PlannedCancel | FinishingOrder) -> None:
        __tracebackhide__ = True
        self.begin_scripting()
        if isinstance(item, PlannedFault):
            self.gates.faults.append(item)
        elif isinstance(item, FinishingOrder):
            self.gates.orders.append(item)
        else:
            self.gates.deciders.append(item)
        self.closing.arranged.append(item)

    def see_tool(self, name: str, replay: bool | None = None, presumed: bool = False) -> None:
        """Calls of this tool pass a gate. `replay` is what its wrapper was told, which outranks the option."""
        tools, served = self.journal.tools, self.playback.state.served_tools
        if replay is None and name not in tools.gated:
            replay = self.options.serves(name)
        if replay is not None:
            served.add(name) if replay else served.discard(name)
        tools.note(name, presumed)

    def start_job(self, function: Callable[[], object], name: str) -> Job:
        __tracebackhide__ = True
        if not self.options.disabled_by:
            self.failures.check_open()
        context = contextvars.copy_context()
        context.run(SCOPE.set, Scope(self, *self.runs.scope(), SCOPE.get()))
        if not self.policy.only_watches and not ((origin := ORIGIN.get()) and origin.harness is self):
            context.run(ORIGIN.set, Origin(self, origin))
        job = context.run(Job, function, name)
        self.journal.jobs.append(job)
        job.thread.start()
        return job

    # Its life

    def enter(self) -> None:
        self._outside = SCOPE.get()
        if not self.failures.passes_through:
            SCOPE.set(Scope(self, None, None, self._outside))
            if not ((origin := ORIGIN.get()) and origin.harness is self):
                self._claim_context()

    def leave(self, error: BaseException | None) -> None:
        """Disposes, checks and saves. An error of ours is raised in place of the block's own."""
        __tracebackhide__ = True
        SCOPE.set(self._outside)
        try:
            if error is None:
                self.closing.let_jobs_finish()
            self.closing.look_for_harm(error)
        finally:
            self.dispose()
        if error is None:
            self.check(final=True)
            self.save()
        elif cause := self.closing.cause_of(error):
            raise cause

    def release_holds(self) -> None:
        """A call that a test was holding has not been approved, but a live app must go on past its debugger."""
        has_holds = any(isinstance(decider, HeldGate) for decider in self.gates.deciders)
        self.gates.release(proceed=self.policy.only_watches and not has_holds)

    def dispose(self) -> None:
        self._release_context()
        with self.undo:
            with self.lock:
                if self.failures.closed:
                    return
                self.failures.closed = True
                BUILT_BY_HAND["live"] += 0 if self.options.owner.name else self.journal.stats["live"]
                self.release_holds()
                for leave in list(self.runs.open_streams):
                    leave()
            if not self.policy.only_watches:
                self.closing.stop_jobs()
            for run in reversed(list(self.runs.open)):
                self.runs.finish(run)

    def check(self, final: bool) -> None:
        __tracebackhide__ = True
        try:
            for check in self.checks:
                check()
            self.closing.check(final)
        finally:
            if final:
                self.failures.note_judged()

    @property
    def _on_disk(self) -> Recording:
        """What its own file holds, whether or not this run plays that."""
        return self._unread or self.playback.state.own.recording

    @property
    def holds_late_calls(self) -> bool:
        """Whether its file has calls that came after a test's body, or after a fixture's `yield`."""
        old = self._on_disk
        return any(item.in_teardown for item in old.exchanges) or any(item.in_teardown for item in old.tool_results)

    def stop_short(self) -> None:
        """The run has left parts out, so what it did not play is neither due nor dropped from the file."""
        state = self.playback.state
        state.lent = True
        if self._unread and self.failures.closed:
            state.own = IndexedCassette(state.own.path, state.not_renewed(self._unread), state.matcher)

    def save(self) -> Path | None:
        """Returns the cassette if it was written or removed."""
        state, path = self.playback.state, self.options.cassette
        if not self.policy.saves or path is None or self.failures.forks.in_child:
            return None
        if state.lent and not state.went_live:
            return None
        events = store.companion(path, store.EVENTS)
        older = store.companion(path, store.TOOLS_OF_VERSION_1)
        changes: dict[Path, str | None] = {}
        # A run that does less than its base needs a file to say so.
        if not (state.needs_a_file or self._falls_short_of_base()):
            # A stale file would fail the next replay with calls that are never made.
            self._refuse_a_keyless_loss(path)
            changes |= {older: None, events: None, path: None} if path.exists() or older.exists() else {}
        elif (state.went_live if state.lent else state.needs_saving()) or not state.own.found:
            text = store.render(path, replace(state.to_keep(), departures=self.closing.departures), self.scrubber)
            changes |= {older: None, events: self._events_text(), path: text}
        elif event_file.needs_scrubbing(events, self.scrubber):
            changes |= {events: self._events_text()}
        if changes:
            files.replace_files(changes)
        return next(reversed(changes), None)

    def _events_text(self) -> str:
        stored = self.stored_events()
        if self.options.owner.name:
            event_file.name_owner(stored, self.scrubber.text(self.options.owner.name))
        return event_file.dumps(stored)

    def _falls_short_of_base(self) -> bool:
        state = self.playback.state
        return state.base.found and not state.own.found and self.closing.shortfall() is not None

    def _refuse_a_keyless_loss(self, path: Path) -> None:
        """An agent may look for its key by itself, and give up quietly before it makes any call."""
        __tracebackhide__ = True
        if self.journal.call_count or not path.exists():
            return
        recorded = (request for request in self._on_disk.requests if not request.is_plain)
        vendors = {dialect_of(request).VOCABULARY.key_variables for request in recorded} or {tuple(KEY_VARIABLES)}
        if missing := sorted(names[0] for names in vendors if not any(map(os.environ.get, names))):
            raise CassetteError(
                f"nothing was saved, because the run made no call and {missing[0]} is not set.\n"
                f"If the test no longer needs {files.shown(path)}, delete that file.",
                path=path,
            )

    @property
    def is_in_a_served_tools_child(self) -> bool:
        """There, calls go their way unseen: a replay never runs that body, and never forks."""
        return self.failures.forks.in_child and self.policy.saves and self.runs.in_served_tool()

    def stored_events(self) -> list[Envelope]:
        steps = self.journal.steps
        self.scrubber.learn_from_environment()
        self.scrubber.learn_from_talk([step.request for step in steps], [step.reply for step in steps])
        return event_file.stored_form(self.journal.log.snapshot(), self.scrubber)

    @property
    def stats(self) -> Counts:
        stats, tools, calls = self.journal.stats, self.journal.tool_sources, self.journal.call_numbers
        counts = {name: stats[name] for name in ("requests", "live", "recorded", "scripted", "fault")}
        counts |= {"tools_run": tools["live"], "tools_served": tools["recorded"], "pauses": stats["pauses"]}
        counts |= {"model_calls": calls["llm"], "tool_calls": calls["tool"]}
        return Counts({**counts, "held": len(self.gates.machine.paused), "events": self.journal.log.seq})

    def emit_checked(self, type: str, payload: Mapping[str, object] | None) -> None:
        """For an event of the user's own."""
        __tracebackhide__ = True
        data = jsonable({} if payload is None else payload)
        if not isinstance(type, str) or not isinstance(data, dict):
            raise UsageError(f"emit() takes a type name and a mapping, not {type!r} and {payload!r}")
        if type in _PAYLOADS:
            try:
                _PAYLOADS[type].model_validate(data)
            except ValueError as error:
                raise UsageError(f"that is not the payload of a {type} event: {error}") from None
        if not self.failures.closed:
            self.emit(type, data)

    # For providers

    @property
    def offline(self) -> bool:
        return self.journal.offline

    def emit(self, type: str, payload: Mapping[str, object]) -> None:
        self.journal.log.emit(self.runs.current().id, type, as_object(jsonable(payload)))

    def keep_secret(self, *secrets: str | None) -> None:
        with self.lock:
            self.scrubber.learn(secrets)

    def aborted(self) -> threading.Event:
        return self.runs.current().aborted


def _before_fork() -> None:
    harnesses = {*OPEN_HARNESSES, *(origin.harness for origin in list(ORIGINS))}
    for harness in harnesses:
        if isinstance(harness, Session) and not harness.policy.only_watches:
            harness.failures.forks.prepare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)

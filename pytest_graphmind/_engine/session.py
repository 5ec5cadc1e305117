"""The state that one harness shares between its clients, tools, gates and checks, under one lock."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Protocol, TypeVar

import anthropic

from .._base.diff import clip, printable
from .._base.event_log import EventLog
from .._base.io import IO
from .._base.jsonable import error_text, jsonable
from .._cassettes.branches import Branches
from .._cassettes.match import Matcher
from .._cassettes.misses import Misses
from .._cassettes.replay_state import IndexedCassette, ReplayState
from .._cassettes.scrub import Scrubber
from .._options import Options
from .._wire.request import Request, RequestReader
from ..errors import AbortError, CassetteError, GraphMindError, UsageError
from .checks.invariants import Effect
from .gates.machine import GateMachine, GateVisit
from .state.failures import Warner
from .state.lanes import Lanes
from .state.records import SentRequest, Source
from .state.runs import Run, ToolUse
from .state.scope import SCOPE

E = TypeVar("E", bound=BaseException)

SDK = {"name": "anthropic", "version": anthropic.__version__}
USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_KEPT_WHEN_LIVE = 5000
_SECRETS_WHEN_LIVE = 64
_MAX_REFUSALS = 100


class Runaway(BaseException):
    """Ends a loop that catches every Exception and tries again. It is not an Exception for that reason."""


class Decider(Protocol):
    """Someone who may want a say at a gate: a script, a hold, a finishing order or the debugger."""

    by: str

    def claim(self, stop: GateVisit) -> bool:
        """Whether to pause this call. Runs without the lock."""

    async def attend(self, stop: GateVisit, io: IO) -> None:
        """Returns once the pause has ended. Runs in the paused call's thread or task."""


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.lock = threading.RLock()
        self.closed = False
        # A live harness may stay up for weeks, so it keeps only the recent past.
        kept = _KEPT_WHEN_LIVE if options.mode == "live" else None
        self.log = EventLog(self.lock, kept)
        self.requests: deque[SentRequest] = deque(maxlen=kept)
        self.calls: deque[Any] = deque(maxlen=kept)
        self.deeds: deque[Effect] = deque(maxlen=kept)
        self.errors: deque[BaseException] = deque(maxlen=kept)
        # A Counter is slower to add to, and every call does.
        self.stats: dict[str, int] = defaultdict(int)
        self.call_numbers: dict[str, int] = defaultdict(int)
        self.usage = dict.fromkeys(USAGE_FIELDS, 0)
        self.call_ids = itertools.count(1)
        self.invocation_ids = itertools.count(1)
        self.lanes = Lanes()
        # Ends an agent that never stops calling.
        self.call_limit: int | None = None
        self.offline = options.mode != "live"

        self.gates = GateMachine(self.lock, self._on_pause, self._on_resume)
        self.deciders: list[Decider] = []
        self.debugger: Decider | None = None
        # Set until the first call or run has waited for the debugger to attach.
        self.first_use: Callable[[IO], Coroutine[Any, Any, None]] | None = None
        self.orders: list[Any] = []
        self.faults: list[Any] = []
        self.open_streams: dict[Callable[[], None], None] = {}
        self.unreachable: list[tuple[Request, BaseException]] = []
        self.tool_names: set[str] = set()
        self.runs: list[Run] = []
        self.implicit_run: Run | None = None

        self.reader = RequestReader()
        self.scrubber = Scrubber(options.scrub, _SECRETS_WHEN_LIVE if kept else None)
        self.scrubber.learn(map(os.environ.get, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")))
        self.deck = self._load()
        self.branches = Branches(self.deck)
        self.misses = Misses(self.deck, options.test_id, self._tool_name)
        self.warn = Warner()
        # Going on unobserved would skip a recording or a script, so a test that has either clears this.
        self.fails_open = options.mode == "live" and not self.deck.has_recording

    def _load(self) -> ReplayState:
        options = self.options
        matcher = Matcher(self.scrubber, options.ignore)
        try:
            own = IndexedCassette(options.cassette, matcher, self.scrubber)
        except CassetteError:
            if options.mode != "rerecord":
                raise
            own = IndexedCassette(options.cassette, matcher, self.scrubber, read=False)
        if own.recording.foreign and options.recording:
            raise UsageError(f"{options.cassette} is a vcrpy cassette, which is never overwritten; use it as base=")
        served = own.recording.served_tools
        if options.mode == "rerecord":
            own = IndexedCassette(options.cassette, matcher, self.scrubber, read=False)
        deck = ReplayState(own, IndexedCassette(options.base, matcher, self.scrubber), matcher, self.scrubber)
        deck.served_tools |= served
        return deck

    @property
    def passes_through(self) -> bool:
        """A live harness that has been disposed of gets out of the way. Any other refuses late calls."""
        return self.closed and self.options.mode == "live"

    @property
    def is_watched(self) -> bool:
        """Whether anyone may want a say at a gate. If not, a call can skip its gates."""
        return bool(self.deciders or self.debugger or self.first_use)

    def forgives(self, fault: Exception) -> bool:
        """Whether the app's call goes on in spite of this fault in our own code. If so, it warns."""
        if not self.fails_open or isinstance(fault, GraphMindError):
            return False
        what = clip(printable(self.scrubber.text(f"{type(fault).__name__}: {error_text(fault)}")), 200)
        self.warn("fault", f"pytest-graphmind failed to observe a call, which went on regardless ({what})")
        return True

    def _tool_name(self, tool_use_id: str) -> str | None:
        return next((call.name for call in self.calls if call.instance_id == tool_use_id), None)

    def latch(self, error: E) -> E:
        """Notes an error before it is raised, so that it fails the test even if the agent catches it."""
        __tracebackhide__ = True
        with self.lock:
            if not any(error is known for known in self.errors):
                self.errors.append(error)
            if len(self.errors) > _MAX_REFUSALS and self.options.mode != "live":
                raise Runaway(f"the agent caught {_MAX_REFUSALS} errors of the harness and kept calling")
        return error

    # Runs

    def start_run(self, name: str | None, outer: Run | None) -> Run:
        run = Run(name, outer)
        label = {"implicit": True} if name is None else {"name": name}
        meta = {**jsonable(self.options.meta), **label}
        with self.lock:
            self.runs.append(run)
            self.log.emit(run.id, "run.started", {"app": self.options.app, "sdk": SDK, "meta": meta})
        return run

    def finish_run(self, run: Run, payload: dict[str, Any]) -> None:
        with self.lock:
            if not run.finished:
                run.finished = True
                self.runs.remove(run)
                self.log.emit(run.id, "run.finished", payload)

    def scope(self) -> tuple[Run | None, Any]:
        """The run and the tool call that the context names."""
        scope = SCOPE.get()
        while scope and not (scope.session is self and scope.run):
            scope = scope.outer
        if scope is None or (scope.run.finished and not scope.run.aborted.is_set()):
            return None, None
        return scope.run, scope.call

    def may_be_in_a_served_tool(self) -> bool:
        """A thread that a tool started has lost the context, so this goes by which bodies are running."""
        if self.scope()[0] is not None or threading.current_thread() is threading.main_thread():
            return False
        with self.lock:
            held = {stop.call for stop in self.gates.paused.values()}
            running = [call for call in self.calls if call.kind == "tool" and call.executions and not call.status]
            running = [call for call in running if call not in held]
        return bool(running) and all(call.served or call.in_served_tool for call in running)

    def place(self) -> tuple[Run, Any]:
        run, call = self.scope()
        return run or self._run_without_context(), call

    def place_tool(self, name: str, arguments: dict[str, Any]) -> tuple[Run, Any, ToolUse | None]:
        """Also takes the `tool_use` that this call answers. The caller holds the lock."""
        run, call = self.scope()
        for exact in () if run and not run.awaited else (True, False):
            for candidate in [run] if run else self.runs:
                if candidate.awaited and (use := candidate.find_tool_use(name, arguments, exact)):
                    candidate.awaited.remove(use)
                    return candidate, call, use
        return run or self._run_without_context(), call, None

    def _run_without_context(self) -> Run:
        with self.lock:
            if len(self.runs) - (self.implicit_run is not None) == 1:
                return next(run for run in self.runs if run.name is not None)
            self.implicit_run = self.implicit_run or self.start_run(None, None)
            return self.implicit_run

    def abort(self, run: Run, reason: str) -> None:
        with self.lock:
            affected = [other for other in {run, *self.runs} if other.within(run) and not other.aborted.is_set()]
            for other in affected:
                other.abort_reason = reason
                other.aborted.set()
            self.gates.release_aborted()
            for other in affected:
                for close in list(other.on_abort):
                    close()

    def check_alive(self, run: Run | None) -> None:
        __tracebackhide__ = True
        if run is not None and run.aborted.is_set():
            run.refusals += 1
            if run.refusals > _MAX_REFUSALS and self.options.mode != "live":
                raise Runaway(f"the agent caught AbortError {_MAX_REFUSALS} times and kept calling")
            raise AbortError(f"{run.title} was aborted {run.abort_reason}")

    def check_open(self) -> None:
        __tracebackhide__ = True
        if self.closed:
            self.stats["late_calls"] += 1
            owner = f"the test {self.options.test_id}" if self.options.test_id else "its GraphMind harness"
            message = f"this call came after the end of {owner}, so it was neither sent nor run.\n"
            message += "Wrap clients and tools anew for each test, and start a shared worker thread outside the tests."
            raise (Runaway if self.stats["late_calls"] > _MAX_REFUSALS else AbortError)(message)

    # What really happened

    def note_request(self, request: Request, source: Source, call: Any = None) -> SentRequest:
        __tracebackhide__ = True
        with self.lock:
            self.check_alive(call and call.run)
            self.stats["requests"] += 1
            self.stats[source] += 1
            self.offline = source != "live"
            sent = SentRequest(self.stats["requests"], request, source)
            self.requests.append(sent)
            self.deeds.append(Effect(self.log.seq, call and call.run.id, call and call.id, sent.number, sent))
        return sent

    def note_unreachable(self, request: Request, error: BaseException) -> None:
        if self.options.recording:
            self.unreachable.append((request, error))

    def requests_during(self, stop: GateVisit) -> list[SentRequest]:
        with self.lock:
            last = self.stats["requests"] if stop.last_request is None else stop.last_request
            return [sent for sent in self.requests if stop.first_request < sent.number <= last]

    def _on_pause(self, stop: GateVisit) -> None:
        self.stats["pauses"] += 1
        stop.first_request = self.stats["requests"]
        reason = "error" if stop.point == "error" else stop.reason
        payload = {"pauseId": stop.id, **stop.call.event(), "point": stop.point, "reason": reason, "by": stop.by}
        self.log.emit(stop.call.run.id, "exec.paused", payload)

    def _on_resume(self, stop: GateVisit) -> None:
        assert stop.decision
        call, (action, value, cause) = stop.call, stop.decision
        stop.last_request = self.stats["requests"]
        call.held += time.perf_counter() - stop.since
        payload: dict[str, Any] = {"pauseId": stop.id, "action": action, **({"cause": cause} if cause else {})}
        if action == "inject":
            payload["output"] = call.show_injected(value)
        self.log.emit(call.run.id, "exec.resumed", payload)
        if action != "continue" and not cause:
            self.branches.note_decision()
        if action == "abort" and not cause and call.within:
            call.within.note_changed()
        if action == "abort" and cause != "cancelled":
            self.abort(call.run, f"at the {stop.point} gate of {call.node}")

    def history(self) -> Iterator[str]:
        """What the run did, one line for each of the latest calls."""
        with self.lock:
            calls = [call for call in self.calls if call.kind != "agent"]
            waiting = {stop.call: f"held at {stop.point}" for stop in self.gates.paused.values()}
        if len(calls) > 8:
            yield f"({len(calls) - 8} earlier calls)"
        for call in calls[-8:]:
            yield f"{call}: {waiting.get(call) or call.status or 'running'}"
        if not calls:
            yield "no model or tool call was made; are the client and the tools wrapped?"

    # For providers

    def emit(self, type: str, payload: dict[str, Any]) -> None:
        self.log.emit(self.place()[0].id, type, jsonable(payload))

    def keep_secret(self, secret: str) -> None:
        with self.lock:
            self.scrubber.learn([secret])

    def aborted(self) -> threading.Event:
        return self.place()[0].aborted

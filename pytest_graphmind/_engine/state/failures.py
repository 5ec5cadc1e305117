"""What went wrong in a harness, what it refuses from then on, and what it forgives."""

from __future__ import annotations

import functools
import logging
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from ..._base.clock import monotonic
from ..._base.diff import clip, printable
from ..._base.jsonable import error_text
from ..._base.stacks import stack, users_line
from ..._cassettes.scrub import Scrubber
from ...errors import AbortError, GraphMindError, GraphMindWarning, ReplayError, UsageError
from .calls import Run
from .forks import ForkReports
from .policy import Policy

E = TypeVar("E", bound=BaseException)
P = ParamSpec("P")
_MAX_REFUSALS = 100
_QUIET_SECONDS = 60


class Runaway(BaseException):
    """Ends a loop that catches every Exception and tries again. It is not an Exception for that reason."""


class Failures:
    def __init__(self, lock: threading.RLock, policy: Policy, scrubber: Scrubber, test_id: str | None) -> None:
        self._lock, self._policy, self.scrubber, self._test_id = lock, policy, scrubber, test_id
        self._latched: deque[BaseException] = deque(maxlen=policy.memory)
        self._late_calls = 0
        self._is_judged = False
        self._abandoned: threading.Thread | None = None
        self._quiet_until: dict[str, float] = {}
        self.closed = False
        self.forks = ForkReports()
        # Told of each call that is refused after the close, when an error would reach no test.
        self.on_late: Callable[[str], None] = lambda message: None
        self.on_latch: Callable[[], None] = lambda: None
        # How many `raises` blocks the test is in.
        self.open_expectations = 0
        # Going on unobserved would skip a recording or a script, so a harness that has either clears this.
        self.fails_open = policy.only_watches
        # The kinds of error of ours that the test has expected.
        self.expected: set[str] = set()

    @property
    def errors(self) -> list[BaseException]:
        self.hear_children()
        return list(self._latched)

    def hear_children(self) -> None:
        for message in self.forks.receive():
            self.on_late(message) if self._is_judged else self._latched.append(UsageError(message))

    def note_judged(self) -> None:
        """The test has its outcome, so whatever goes wrong from now on is late."""
        self.hear_children()
        self._is_judged = True

    def latch(self, error: E) -> E:
        """Notes an error before it is raised, so that it fails the test even if the agent catches it."""
        __tracebackhide__ = True
        with self._lock:
            if not self.is_latched(error):
                self._latched.append(error)
                self.on_latch()
            if len(self._latched) > _MAX_REFUSALS and not self._policy.only_watches:
                raise Runaway(f"the agent caught {_MAX_REFUSALS} errors of the harness and kept calling")
        return error

    def latch_miss(self, explain: Callable[[], ReplayError]) -> ReplayError:
        """A miss fails the test even if its message cannot be built."""
        __tracebackhide__ = True
        try:
            miss = explain()
        except Exception as fault:
            problem = f"the run differs from its recording, and {type(fault).__name__} kept us from saying how"
            miss = ReplayError(problem, reason="changed")
            miss.__cause__ = fault
        return self.latch(miss)

    def is_latched(self, error: BaseException) -> bool:
        return any(error is latched for latched in self.errors)

    def expect(self, errors: Sequence[BaseException]) -> None:
        """These no longer fail the test."""
        with self._lock:
            remaining = [error for error in self._latched if not any(error is seen for seen in errors)]
            self.expected |= {type(error).__name__ for error in errors if self.is_latched(error)}
            self._latched = deque(remaining, self._policy.memory)

    def one_line(self, error: BaseException, width: int = 160) -> str:
        text = self.scrubber.text(error_text(error)).partition("\n")[0]
        return printable(clip(f"{type(error).__name__}: {text}".removesuffix(": "), width))

    # Refusing calls

    @property
    def passes_through(self) -> bool:
        """A live harness that has been disposed of gets out of the way. Any other refuses late calls."""
        return self.closed and self._policy.only_watches

    def check_alive(self, run: Run | None) -> None:
        __tracebackhide__ = True
        if run is not None and run.aborted.is_set():
            run.refusals += 1
            if run.refusals > _MAX_REFUSALS and not self._policy.only_watches:
                raise Runaway(f"the agent caught AbortError {_MAX_REFUSALS} times and kept calling")
            raise run.abort_error()

    def check_open(self, what: str = "this call", where: str = "") -> None:
        __tracebackhide__ = True
        forked = self.forks.in_child and not self._policy.only_watches
        if not (self.closed or forked):
            return
        self._late_calls += 1
        if self._late_calls > 2 * _MAX_REFUSALS and threading.current_thread() is self._abandoned:
            threading.Event().wait()
        owner = f"the test {self._test_id}" if self._test_id else "its GraphMind harness"
        if not where and (line := users_line(stack(sys._getframe()))):
            where = f"  at {line}\n"
        if forked:
            message = (
                f"{what} came from a forked child of {owner}, so it was neither sent nor run.\n{where}"
                "Nothing that a child does can be recorded or checked. Use a thread pool in tests, "
                "or serve the tool that forks."
            )
            self.forks.send(message)
        else:
            message = (
                f"{what} came after the end of {owner}, so it was neither sent nor run.\n{where}"
                "Let the test wait for the threads and tasks that it starts, or stop them. Wrap clients and tools anew "
                "for each test, and start a worker that tests share in a session fixture."
            )
            self.on_late(message)
        raise (Runaway if self._late_calls > _MAX_REFUSALS else AbortError)(message)

    def abandon(self, thread: threading.Thread) -> None:
        """A loop with a bare `except:` survives every refusal, so in the end this thread is parked at its call."""
        self._abandoned = thread

    # Watching a live app

    def forgives(self, fault: Exception) -> bool:
        """Whether the app's call goes on in spite of this fault in our own code. If so, it warns."""
        if not self.fails_open or isinstance(fault, GraphMindError):
            return False
        what = self.one_line(fault, 200)
        self.warn("fault", f"pytest-graphmind failed to observe a call, which went on regardless ({what})")
        return True

    def warn(self, kind: str, message: str) -> None:
        """Warns once a minute at most about each kind of trouble, and never raises."""
        now = monotonic()
        if now < self._quiet_until.get(kind, now):
            return
        self._quiet_until[kind] = now + _QUIET_SECONDS
        try:
            warnings.warn(message, GraphMindWarning, stacklevel=2)
        except GraphMindWarning:  # The app runs with -W error.
            logging.getLogger("pytest_graphmind").warning("%s", message)


class _Observing(Protocol):
    failures: Failures


S = TypeVar("S", bound=_Observing)


def observer(method: Callable[Concatenate[S, P], None]) -> Callable[Concatenate[S, P], None]:
    """Marks a method that only takes notes. A live app's call can go on without it."""

    @functools.wraps(method)
    def guarded(self: S, /, *args: P.args, **kwargs: P.kwargs) -> None:
        __tracebackhide__ = True
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            if not self.failures.forgives(error):
                raise

    return guarded

"""Process-wide patches that any number of harnesses share, and whose harness a call belongs to."""

from __future__ import annotations

import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Generic, TypeVar

from .._base.stacks import all_stacks, stack
from .._engine.session import Session
from .._engine.state.scope import SCOPE

T = TypeVar("T")
# An object, the name of its attribute, and a function from the attribute's value to its replacement.
Target = tuple[object, str, Callable[..., object]]

_GRACE_SECONDS = 0.1
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Patches(Generic[T]):
    """In place while a harness with this `option` is open. Each harness brings a handler for its calls."""

    def __init__(self, option: str) -> None:
        self._option = option
        self._lock = threading.RLock()
        self._open: dict[Session, tuple[T, set[threading.Thread]]] = {}
        # Threads that a finished test left at work, with the frames that show that it is still the same work.
        self._stragglers: dict[threading.Thread, tuple[Session, list[FrameType]]] = {}
        self._applied: list[tuple[object, str, object, object]] = []

    def start(self, session: Session, handler: T, targets: Callable[[], Iterable[Target]]) -> None:
        with self._lock:
            for owner, name, replace in list(targets()):
                original = getattr(owner, name)
                # Someone else may have undone a patch that was left in place for a straggler.
                if not any(original is ours for *_, ours in self._applied):
                    setattr(owner, name, replacement := replace(original))
                    self._applied.append((owner, name, original, replacement))
            self._open[session] = handler, set(threading.enumerate())
        session.undo.callback(self._stop, session)

    def _stop(self, session: Session) -> None:
        with self._lock:
            if session not in self._open:
                return
            _, older = self._open.pop(session)
            started = set(threading.enumerate()) - older - {threading.current_thread()}
            stacks = all_stacks() if started and not session.policy.only_watches else {}
            for thread in started:
                frames = stacks.get(thread.ident, ())
                if work := [frame for frame in frames if not frame.f_code.co_filename.startswith(_LIBRARIES)]:
                    self._stragglers.setdefault(thread, (session, work))
        # Most are about to finish, such as a test server's handler that has just answered.
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._has_stragglers(session) and time.monotonic() < deadline:
            time.sleep(0.002)

    def _has_stragglers(self, session: Session) -> bool:
        with self._lock:
            self._undo_if_idle()
            return any(owner is session for owner, _ in self._stragglers.values())

    def _undo_if_idle(self) -> None:
        """The patches outlive a test only while a straggler could otherwise go live."""
        stacks = all_stacks() if self._stragglers else {}
        for thread, (_, work) in list(self._stragglers.items()):
            if work[-1] not in stacks.get(thread.ident, ()):
                del self._stragglers[thread]
        while self._applied and not self._open and not self._stragglers:
            owner, name, original, replacement = self._applied.pop()
            if getattr(owner, name) is replacement:
                setattr(owner, name, original)

    def claim(self) -> tuple[Session, T] | None:
        """Who takes a call from here, if anyone. A call that comes after its harness's end is refused."""
        __tracebackhide__ = True
        with self._lock:
            session = self._owner()
            if session is None or session.failures.passes_through:
                return None
            session.failures.check_open()
            return session, self._open[session][0]

    def _owner(self) -> Session | None:
        scope = SCOPE.get()
        while scope:
            if isinstance(scope.harness, Session) and getattr(scope.harness.options, self._option):
                return scope.harness
            scope = scope.outer
        straggler = self._stragglers.get(threading.current_thread())
        if straggler and straggler[1][-1] in stack(sys._getframe()):
            return straggler[0]
        self._undo_if_idle()
        return next(reversed(self._open), None)

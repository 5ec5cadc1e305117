"""Process-wide patches that any number of harnesses share."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from types import FunctionType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from .._engine.session import Session
from .imports import ImportWatcher
from .owners import Patch, has_work_left, owner

T = TypeVar("T")
_lock = threading.RLock()
# Each test may bring classes of its own.
_MAX_MADE = 100


class _Made(NamedTuple):
    holder: object
    name: str
    # None if the holder inherits the original.
    own: object
    original: object
    replacement: object


class Patches(Generic[T]):
    """In place while a harness that wants them is open, or has left work behind. Each brings a handler."""

    _all: ClassVar[list[Patches[Any]]] = []
    # The harnesses that are open for any of them.
    _users: ClassVar[set[Session]] = set()

    def __init__(self, option: str | None = None, libraries: Container[str] = ()) -> None:
        """With `option`, only a harness that has it on wants them.

        The targets are asked for again whenever one of the modules in `libraries` has been imported.
        """
        self._watcher = ImportWatcher(libraries, self._apply_again) if libraries else None
        self._targets: Callable[[], Iterable[Patch]] | None = None
        self._option = option
        self._open: dict[Session, T] = {}
        self._closed: weakref.WeakSet[Session] = weakref.WeakSet()
        self._pins = 0
        # By the id of the replacement.
        self._applied: dict[int, _Made] = {}
        # The latest at each place, since the next test will need the same.
        self._made: dict[tuple[object, str], _Made] = {}
        self._all.append(self)

    def _apply_again(self, module: str) -> None:
        with _lock:
            if self._targets:
                self._apply(self._targets)

    def _apply(self, targets: Callable[[], Iterable[Patch]]) -> None:
        self._targets = targets
        if self._watcher:
            self._watcher.start()
        for holder, name, replace in list(targets()):
            own = vars(holder).get(name)
            # A lookup makes Python renew its cache of the class, only for the patch to void it again.
            original = own if type(own) is FunctionType else getattr(holder, name)
            # Someone else may have undone a patch, or put their own on top of it.
            if id(original) not in self._applied:
                made = self._made.get((holder, name))
                if made is None or made.original is not original or made.own is not own:
                    made = self._made[holder, name] = _Made(holder, name, own, original, replace(original))
                self._applied.setdefault(id(made.replacement), made)
                setattr(holder, name, made.replacement)

    def start(self, session: Session, handler: T, targets: Callable[[], Iterable[Patch]]) -> None:
        with _lock:
            self._apply(targets)
            if session not in self._users:
                self._users.add(session)
                session.undo.callback(self._stop, session)
            self._open[session] = handler

    def is_open(self, session: Session) -> bool:
        return session in self._open

    def add(self, targets: Iterable[Patch]) -> None:
        """For what only turns up while a harness is open."""
        with _lock:
            self._apply(lambda: targets)
            self._undo_if_idle()

    @contextlib.contextmanager
    def pinned(self, targets: Callable[[], Iterable[Patch]]) -> Iterator[None]:
        """In place for the block, whether or not any harness is open."""
        with _lock:
            self._apply(targets)
            self._pins += 1
        try:
            yield
        finally:
            with _lock:
                self._pins -= 1
                self._undo_if_idle()

    @classmethod
    def _stop(cls, session: Session) -> None:
        with _lock:
            cls._users.remove(session)
            for patches in cls._all:
                Patches._leave(patches, session)

    def _leave(self, session: Session) -> None:
        if session in self._open:
            del self._open[session]
            self._closed.add(session)
        self._undo_if_idle()

    def _undo_if_idle(self) -> None:
        if not self._targets or self._open or self._pins or has_work_left(self._closed):
            return
        self._targets = None
        if self._watcher:
            self._watcher.stop()
        if len(self._made) > _MAX_MADE:
            self._made.clear()
        while self._applied:
            holder, name, own, _, replacement = self._applied.popitem()[1]
            if vars(holder).get(name) is replacement:
                delattr(holder, name) if own is None else setattr(holder, name, own)

    def owner(self) -> Session | None:
        session = owner(lambda session: self._option is None or getattr(session.options, self._option))
        return session if session in self._open or session in self._closed else None

    def claim(self) -> tuple[Session, T] | None:
        """Who takes a call from here, if anyone. A call that comes after its harness's end is refused."""
        __tracebackhide__ = True
        if (session := self.owner()) is None:
            return None
        handler = self._open.get(session)
        if not session.policy.only_watches:
            session.failures.check_open()
        return session, cast(T, handler)

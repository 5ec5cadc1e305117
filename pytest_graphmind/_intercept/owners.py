"""Whose call this is. Work keeps the harness that started it, on whichever thread, pool, queue or loop it runs."""

from __future__ import annotations

import asyncio
import functools
import itertools
import multiprocessing.pool
import queue
import threading
import weakref
from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Protocol, TypeVar

from .._base.stacks import flow
from .._engine.session import Session
from .._engine.state.origin import ORIGIN, ORIGINS, Origin
from .._engine.state.scope import OPEN_HARNESSES, SCOPE, Hooks
from .direct import DIRECT

T = TypeVar("T")
_SENDERS = "_graphmind_senders"


# An object, the name of its attribute, and a function from the attribute's value to its replacement.
Patch = tuple[object, str, Callable[..., object]]


class Runner(Protocol):
    """The test runner, which knows what goes on outside the harnesses."""

    @property
    def test_id(self) -> str: ...

    @property
    def hidden(self) -> Session | None:
        """A test's harness while a wider fixture runs, whose calls are not the test's."""

    @property
    def prepares_for_a_harness(self) -> bool:
        """A wider fixture is running that a test with a harness will use."""

    def note_unowned_call(self) -> None:
        """A model call is about to go live, unless this raises."""

    def note_late(self, test_id: str, message: str) -> None: ...


RUNNERS: list[Runner] = []


def owner(wants: Callable[[Session], bool]) -> Session | None:
    """The harness that answers for this code, among those that want such a call. It may be closed by now.

    One that only watches comes last, so that an app's own harness cannot take a test's calls live.
    """
    hidden = RUNNERS[-1].hidden if RUNNERS else None
    watcher = None
    for harness in itertools.chain(_named_by_context(), reversed(OPEN_HARNESSES)):
        if isinstance(harness, Session) and harness is not hidden and wants(harness):
            if not harness.policy.only_watches:
                return harness
            watcher = watcher or (None if harness.failures.closed else harness)
    return watcher


def _named_by_context() -> Iterator[Hooks]:
    scope, origin = SCOPE.get(), ORIGIN.get()
    # A wider fixture may have left its block open, so only a run or a tool's body outranks the origin.
    if scope and scope.run and not scope.run.finished:
        yield scope.harness
    while origin:
        if not (origin.opener is not None and _is_over(origin) and origin.opener is flow()):
            yield origin.harness
        origin = origin.outer
    while scope:
        if isinstance(scope.harness, Session) and not scope.harness.failures.closed:
            yield scope.harness
        scope = scope.outer


def _is_over(origin: Origin | None) -> bool:
    return origin is None or (isinstance(origin.harness, Session) and origin.harness.failures.closed)


def has_work_left(sessions: Container[Session]) -> bool:
    return bool(ORIGINS) and any(origin.harness in sessions for origin in list(ORIGINS))


def _origin_to_hand_on() -> Origin | None:
    origin = ORIGIN.get()
    while origin and _is_over(origin) and origin.opener is flow():
        origin = origin.outer
    return origin


# Context variables reach tasks by themselves. These patches take them to the other places where work goes on.


def handovers() -> Iterator[Patch]:
    yield threading.Thread, "start", _start
    yield ThreadPoolExecutor, "submit", _submit
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        yield multiprocessing.pool.ThreadPool, name, _submit
    yield multiprocessing.pool.ThreadPool, "__init__", _as_nobody
    for kind, put, get in ((queue.Queue, "put", "get"), (asyncio.Queue, "put_nowait", "get_nowait")):
        yield kind, put, _put
        yield kind, get, _get


class Work:
    """A function that runs elsewhere, as the code that handed it over."""

    # What has yet to return, if the interpreter would wait for it.
    awaited: ClassVar[weakref.WeakSet[Work]] = weakref.WeakSet()

    def __init__(self, function: Callable[..., object], is_awaited: bool = True) -> None:
        self._function, self._origin, self._direct = function, _origin_to_hand_on(), DIRECT.get()
        if is_awaited and self._origin:
            self.awaited.add(self)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        ORIGIN.set(self._origin)
        DIRECT.set(self._direct)
        try:
            return self._function(*args, **kwargs)
        finally:
            ORIGIN.set(None)
            DIRECT.set(False)
            self.awaited.discard(self)


def _start(original: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    @functools.wraps(original)
    def start(thread: threading.Thread) -> None:
        if thread.ident is None and (ORIGIN.get() or DIRECT.get()):
            work, own = Work(thread.run, not thread.daemon), vars(thread).get("run")

            def run() -> None:
                __tracebackhide__ = True
                try:
                    work()
                finally:
                    vars(thread).pop("run", None)  # We are here twice if another library has patched on top of us.
                    vars(thread).update({"run": own} if own else {})

            vars(thread)["run"] = run
        original(thread)

    return start


def _as_nobody(original: Callable[..., T]) -> Callable[..., T]:
    """A pool's workers outlive whoever happened to make it grow."""

    @functools.wraps(original)
    def method(*args: object, **kwargs: object) -> T:
        origin, is_direct = ORIGIN.set(None), DIRECT.set(False)
        try:
            return original(*args, **kwargs)
        finally:
            ORIGIN.reset(origin)
            DIRECT.reset(is_direct)

    return method


def _submit(original: Callable[..., T]) -> Callable[..., T]:
    submit_as_nobody = _as_nobody(original)

    @functools.wraps(original)
    def submit(pool: object, /, *args: Any, **kwargs: Any) -> T:
        if args and (ORIGIN.get() or DIRECT.get()):
            args = (Work(args[0]), *args[1:])
        elif not args and "func" in kwargs:
            kwargs["func"] = Work(kwargs["func"])
        return submit_as_nobody(pool, *args, **kwargs)

    return submit


def _put(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def put(self: object, item: object, *args: object, **kwargs: object) -> None:
        senders = vars(self).setdefault(_SENDERS, {}).setdefault(id(item), [])
        senders.append(_origin_to_hand_on())
        try:
            original(self, item, *args, **kwargs)
        except BaseException:
            senders.pop()
            raise

    return put


def _get(original: Callable[..., T]) -> Callable[..., T]:
    """A worker that tests share works for whoever sent its latest item."""

    @functools.wraps(original)
    def get(self: object, *args: object, **kwargs: object) -> T:
        item = original(self, *args, **kwargs)
        by_item = vars(self).get(_SENDERS, {})
        if senders := by_item.get(id(item)):
            sender, own = senders.pop(0), ORIGIN.get()
            if not senders:
                by_item.pop(id(item), None)
            # A test that only collects results keeps its own harness.
            opened_it = own is not None and own.opener is flow()
            if (_is_over(own) or not _is_over(sender)) and not opened_it and flow() is not threading.main_thread():
                ORIGIN.set(sender)
        return item

    return get

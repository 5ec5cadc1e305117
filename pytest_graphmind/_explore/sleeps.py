"""Skips the agent's sleeps. Its clocks go forward instead, so that a retry loop with a deadline still meets it."""

from __future__ import annotations

import asyncio
import functools
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from .._base.clock import monotonic
from .._base.stacks import flow, package_of
from .._engine.session import Session
from .._engine.state.calls import Call
from .._engine.state.origin import ORIGIN
from .._engine.state.steps import StepCall
from .._intercept.owners import Patch

# A sleep goes by in naps for as long as it cannot be skipped. One that is shorter only lets others run.
_NAP_SECONDS = 0.002
_LONGEST_NAP = 0.05
_PLUMBING = {"pytest_graphmind", "_pytest", "filelock", *sys.stdlib_module_names}
_CLOCKS = ("monotonic", "perf_counter", "time")


class Sleeps:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._callers: set[object] = set()
        self.skipped = 0.0
        # A scenario's own sleeps wait for something real.
        self.scenario: Container[CodeType | None] = ()
        session.journal.on_start.append(self._note_caller)
        _WATCHED[session] = self
        session.undo.callback(_WATCHED.pop, session, None)
        self._patch(_sleeps())

    def _patch(self, targets: Iterable[Patch]) -> None:
        """Unlike the adapters' patches, these end with the harness, whatever work it leaves behind."""
        with self._session.lock:
            for module, name, replace in [] if self._session.failures.closed else list(targets):
                if (module, name) not in _PATCHED:
                    _PATCHED.add((module, name))
                    self._session.undo.callback(_PATCHED.remove, (module, name))
                    self._session.undo.callback(setattr, module, name, real := getattr(module, name))
                    setattr(module, name, replace(real))

    def _note_caller(self, call: Call) -> None:
        self._callers.add(flow())

    def is_the_agents(self, caller: FrameType) -> bool:
        return caller.f_code not in self.scenario and package_of(caller) not in _PLUMBING

    def skips(self, seconds: float) -> bool:
        """Not while a call is at work, for which this may be a time limit, nor for a heartbeat in the background."""
        calls = [call for call in list(self._session.journal.calls) if call.kind != "agent"]
        if not calls or self._session.failures.closed:
            return False
        last = calls[-1]
        went_wrong = last.error or last.injected or (isinstance(last, StepCall) and not last.complete)
        # A tool may hold an agent of its own.
        running = [call for call in calls if not call.status and not (went_wrong and call is last.within)]
        if running or not (went_wrong or flow() in self._callers):
            return False
        if not self.skipped:
            self._patch(_clocks())
        self.skipped += seconds
        return True


_PATCHED: set[tuple[object, str]] = set()
_WATCHED: dict[object, Sleeps] = {}


def _ours() -> Sleeps | None:
    origin = ORIGIN.get()
    return _WATCHED.get(origin.harness) if origin else None


def _naps(sleeps: Sleeps, seconds: float) -> Iterator[float]:
    end, nap = monotonic() + seconds, _NAP_SECONDS
    yield nap / 4
    while (left := end - monotonic()) > 0 and not sleeps.skips(left):
        yield min(nap := min(2 * nap, _LONGEST_NAP), left)


def _of_the_agent(seconds: object) -> Sleeps | None:
    sleeps = _ours()
    is_long = isinstance(seconds, int | float) and _NAP_SECONDS < seconds < float("inf")
    return sleeps if sleeps and is_long and sleeps.is_the_agents(sys._getframe(2)) else None


def _sleep(real: Callable[[float], None]) -> Callable[[float], None]:
    @functools.wraps(real)
    def sleep(seconds: float, /) -> None:
        for nap in _naps(sleeps, seconds) if (sleeps := _of_the_agent(seconds)) else [seconds]:
            real(nap)

    return sleep


def _async_sleep(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    async def sleep(*args: Any, **keywords: Any) -> Any:
        if not (args and (sleeps := _of_the_agent(args[0]))):
            return await real(*args, **keywords)
        for nap in _naps(sleeps, args[0]):
            await real(nap)
        return await real(0, *args[1:], **keywords)

    return sleep


def _clock(real: Callable[[], float]) -> Callable[[], float]:
    # A partial does not turn into a method where a class keeps it.
    return functools.partial(lambda: real() + (sleeps.skipped if (sleeps := _ours()) else 0))


def _sleeps() -> Iterator[Patch]:
    yield from ((module, "sleep", _sleep) for module in _holders(time, "sleep", len(sys.modules)))
    for library in filter(None, (asyncio, sys.modules.get("trio"))):
        yield from ((module, "sleep", _async_sleep) for module in _holders(library, "sleep", len(sys.modules)))


def _clocks() -> Iterator[Patch]:
    return ((module, name, _clock) for name in _CLOCKS for module in _holders(time, name, len(sys.modules)))


@functools.lru_cache(16)
def _holders(home: ModuleType, name: str, loaded: int) -> list[ModuleType]:
    """The modules that have imported this function, as long as no more are loaded."""
    function = getattr(home, name)
    return [home] + [
        module
        for title, module in list(sys.modules.items())
        if type(module) is ModuleType
        and vars(module).get(name) is function
        and title.partition(".")[0] not in _PLUMBING
    ]

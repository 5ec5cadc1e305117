"""A gate at which the test itself waits, looks and decides."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator

from ..._base.io import ASYNC, IO, SYNC, Signal, run_sync
from ..._base.stacks import all_stacks
from ...errors import InvariantError, UsageError
from ..session import Session
from .machine import ABORT, GateVisit
from .pause import Pause, Target

_BLOCK_SECONDS = 15.0


class Hold:
    """Use it once, as `with hold as pause:` or `async with hold as pause:`."""

    def __init__(self, gate: HeldGate) -> None:
        self._gate = gate

    def __enter__(self) -> Pause:
        __tracebackhide__ = True
        return run_sync(self._gate.enter(SYNC))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        run_sync(self._gate.leave(SYNC, error))

    async def __aenter__(self) -> Pause:
        __tracebackhide__ = True
        return await self._gate.enter(ASYNC)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        await self._gate.leave(ASYNC, error)


class HeldGate:
    by = "hold"

    def __init__(
        self,
        session: Session,
        target: Target,
        timeout: float,
        dwell: float,
        allow_requests: bool,
        explain: Callable[[str], InvariantError],
    ) -> None:
        if not all(isinstance(seconds, int | float) and seconds >= 0 for seconds in (timeout, dwell)):
            raise UsageError(f"timeout= and dwell= are seconds from 0 up, not {timeout!r} and {dwell!r}")
        self._session, self._target, self._explain = session, target, explain
        self._timeout, self._dwell, self._allow_requests = timeout, dwell, allow_requests
        self._stop: GateVisit | None = None
        self._reached = Signal()
        self._entered = self._given_up = False
        self.missed: InvariantError | None = None

    def stop_waiting(self) -> None:
        """The explorer knows that nothing will reach this gate any more."""
        if self._entered:
            self._reached.set()

    def claim(self, stop: GateVisit) -> bool:
        if self._stop or self._given_up or not self._target.matches(stop):
            return False
        with self._session.lock:
            if not (self._stop or self._given_up):
                self._stop = stop
            return self._stop is stop

    async def attend(self, stop: GateVisit, io: IO) -> None:
        __tracebackhide__ = True
        self._reached.set()
        if await io.wait(stop.released, self._timeout):
            return
        with self._session.lock:
            self._given_up = self._given_up or not self._entered
        if self._given_up:
            raise self._explain(
                f"hold({self._target}) was reached, but nobody entered `with hold:` within {self._timeout:g} s.\n"
                "Run the agent with graphmind.start(...), so that the test is free to enter the hold."
            )
        # Someone at a breakpoint inside the block may take any time.
        while not await io.wait(stop.released, self._dwell + _BLOCK_SECONDS):
            if not _someone_is_debugging():
                raise self._explain(
                    f"the block of hold({self._target}) was still running after {self._timeout + _BLOCK_SECONDS:g} s.\n"
                    "A decision takes effect when the block ends, so wait for the agent after it, not inside."
                )

    async def enter(self, io: IO) -> Pause:
        __tracebackhide__ = True
        with self._session.lock:
            if self._entered:
                raise UsageError(f"hold({self._target}) has been used; each hold serves one pause")
            self._entered = True
            too_late = self._given_up
        if too_late:
            raise self._explain(f"hold({self._target}) was entered more than {self._timeout:g} s after it was reached.")
        try:
            if not await io.wait(self._reached, self._timeout) or not self._stop:
                self.missed = self._explain(f"hold({self._target}) was not reached within {self._timeout:g} s.")
                raise self.missed
        except BaseException:
            with self._session.lock:
                self._given_up = True
                if self._stop:
                    self._session.gates.resume(self._stop, ABORT)
            raise
        assert self._stop
        self._pause = Pause(self._stop)
        return self._pause

    async def leave(self, io: IO, error: BaseException | None) -> None:
        __tracebackhide__ = True
        stop, pause = self._stop, self._pause
        assert stop
        # A block that failed has approved nothing.
        decision = pause._choice if pause._chosen else ABORT
        try:
            if error is None:
                if (remaining := stop.since + self._dwell - time.perf_counter()) > 0:
                    await io.sleep(remaining)
                decision = pause._choice
        finally:
            self._session.gates.resume(stop, decision)
        if error is None and not self._allow_requests and (sent := pause.requests):
            raise InvariantError(
                f"during the hold at the {stop.point} gate of {stop.call}, {sent[0]}"
                + (f", and {len(sent) - 1} more" if sent[1:] else "")
                + ".\nIf other work may go on meanwhile, pass allow_requests=True."
            )

    def unused(self) -> Iterator[str]:
        if not self._entered and not self._given_up:
            yield f"hold({self._target}) was {'reached, but never entered' if self._stop else 'never reached'}"


def _someone_is_debugging() -> bool:
    frames = (frame for frames in all_stacks().values() for frame in frames)
    return "pydevd" in sys.modules or any(frame.f_globals.get("__name__") == "bdb" for frame in frames)

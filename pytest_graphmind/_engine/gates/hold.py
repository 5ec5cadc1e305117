"""A gate at which the test itself waits, looks and decides."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from ..._base.clock import monotonic
from ..._base.io import ASYNC, IO, SYNC, Signal, run_sync
from ..._base.stacks import all_stacks
from ...errors import InvariantError, UsageError
from ..state.journal import Journal
from .machine import ABORT, PROCEED, GateMachine, GateVisit
from .pause import Pause, Target

_BLOCK_SECONDS = 15.0
_POLL_SECONDS = 0.05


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
        machine: GateMachine,
        journal: Journal,
        target: Target,
        timeout: float,
        dwell: float,
        allow_requests: bool,
    ) -> None:
        if not all(isinstance(seconds, int | float) and seconds >= 0 for seconds in (timeout, dwell)):
            raise UsageError(f"timeout= and dwell= are seconds from 0 up, not {timeout!r} and {dwell!r}")
        self._machine, self.target, self._journal, self._explain = machine, target, journal, journal.explain
        self._timeout, self._dwell, self._allow_requests = timeout, dwell, allow_requests
        self._visit: GateVisit | None = None
        self._reached = Signal()
        self._entered = self._given_up = False
        self.missed: InvariantError | None = None

    def stop_waiting(self) -> None:
        """The explorer knows that nothing will reach this gate any more."""
        if self._entered:
            self._reached.set()

    def claim(self, visit: GateVisit) -> bool:
        if self._visit or self._given_up or not self.target.matches(visit):
            return False
        with self._machine.lock:
            if not (self._visit or self._given_up):
                self._visit = visit
            return self._visit is visit

    async def attend(self, visit: GateVisit, io: IO) -> None:
        __tracebackhide__ = True
        self._reached.set()
        if await io.wait(visit.released, self._timeout):
            return
        with self._machine.lock:
            self._given_up = self._given_up or not self._entered
        if self._given_up:
            raise self._explain(
                f"hold({self.target}) was reached, but nobody entered `with hold:` within {self._timeout:g} s.\n"
                "Run the agent with graphmind.start(...), so that the test is free to enter the hold."
            )
        # Someone at a breakpoint inside the block may take any time.
        while not await io.wait(visit.released, self._dwell + _BLOCK_SECONDS):
            if not _someone_is_debugging():
                raise self._explain(
                    f"the block of hold({self.target}) was still running after {self._timeout + _BLOCK_SECONDS:g} s.\n"
                    "A decision takes effect when the block ends, so wait for the agent after it, not inside."
                )

    async def enter(self, io: IO) -> Pause:
        __tracebackhide__ = True
        with self._machine.lock:
            if self._entered:
                raise UsageError(f"hold({self.target}) has been used; each hold serves one pause")
            self._entered = True
            too_late = self._given_up
        if too_late:
            raise self._explain(f"hold({self.target}) was entered more than {self._timeout:g} s after it was reached.")
        try:
            deadline = monotonic() + self._timeout
            while not await io.wait(self._reached, min(_POLL_SECONDS, self._timeout)) and monotonic() < deadline:
                if self._is_in_vain():
                    break
            if not self._visit:
                when = f"within {self._timeout:g} s" if monotonic() >= deadline else "before the agent ended"
                self.missed = self._explain(f"hold({self.target}) was not reached {when}.")
                raise self.missed
        except BaseException:
            with self._machine.lock:
                self._given_up = True
                if self._visit:
                    self._machine.resume(self._visit, ABORT)
            raise
        assert self._visit
        return Pause(self._visit)

    def _is_in_vain(self) -> bool:
        """After a prompt edit, each test with a hold would otherwise wait out its time."""
        jobs = self._journal.jobs
        return bool(self._journal.failures.errors and jobs) and all(job.done() for job in jobs)

    async def leave(self, io: IO, error: BaseException | None) -> None:
        __tracebackhide__ = True
        visit = self._visit
        assert visit
        # A block that failed has approved nothing.
        decision = visit.choice or ABORT
        try:
            if error is None:
                if (remaining := visit.since + self._dwell - monotonic()) > 0:
                    await io.sleep(remaining)
                decision = visit.choice or PROCEED
        finally:
            self._machine.resume(visit, decision)
        if error is None and not self._allow_requests and (sent := visit.requests):
            raise InvariantError(
                f"during the hold at the {visit.point} gate of {visit.call}, {sent[0]}"
                + (f", and {len(sent) - 1} more" if sent[1:] else "")
                + ".\nIf other work may go on meanwhile, pass allow_requests=True."
            )

    def unused(self) -> Iterator[str]:
        if not self._entered and not self._given_up:
            yield f"hold({self.target}) was {'reached, but never entered' if self._visit else 'never reached'}"


def _someone_is_debugging() -> bool:
    frames = (frame for frames in all_stacks().values() for frame in frames)
    return "pydevd" in sys.modules or any(frame.f_globals.get("__name__") == "bdb" for frame in frames)

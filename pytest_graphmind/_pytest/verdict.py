"""How one attempt at a test went, which decides what its harness checks and whether it saves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pytest

from .._base.clock import monotonic
from ..errors import CassetteError, InvariantError, ReplayError, UnsupportedClientError, UsageError

if TYPE_CHECKING:
    from .._engine.session import Session

FAILED = "it failed"
_STOPPED = "it was stopped by skip() or xfail()"


class Timer:
    """pytest-timeout's. Its expiry is an exception, which an agent can catch and an xfail mark expects."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        self._expired = False

    def set(self, seconds: float) -> None:
        self._deadline = monotonic() + seconds

    def cancel(self) -> None:
        self._expired, self._deadline = self.expired, None

    def reset(self) -> None:
        """It goes off only once, so a rerun after that is not cut short."""
        self._deadline, self._expired = None if self._is_due() else self._deadline, False

    def _is_due(self) -> bool:
        return self._deadline is not None and monotonic() >= self._deadline

    @property
    def expired(self) -> bool:
        return self._expired or self._is_due()


@dataclass(eq=False)
class Verdict:
    timer: Timer = field(default_factory=Timer)
    began: bool = False
    in_body: bool = False
    finished: bool = False
    # The body raised.
    stopped: bool = False
    # It failed as its mark expects.
    xfailed: bool = False
    # Parts were left out, such as a skipped subtest, and their calls are still needed.
    partial: bool = False
    # Of a factory's harness: tests ran while it was open, and other tests may have more to record.
    shared: bool = False
    # Why nothing may be saved.
    obstacle: str | None = None
    ours: BaseException | None = None

    def next(self) -> Verdict:
        """For the next test, or the next attempt at this one."""
        self.obstacle, self.ours = self._why_not(), None
        timer, self.timer = self.timer, Timer()
        timer.reset()
        return Verdict(timer)

    @property
    def failed(self) -> bool:
        return self._why_not() not in (None, _STOPPED)

    @property
    def ran_in_full(self) -> bool:
        return self.began and not (self.stopped or self.partial or self._why_not())

    def _why_not(self) -> str | None:
        return "it timed out" if self.timer.expired else self.obstacle

    def fail(self, error: BaseException) -> None:
        self.obstacle, self.ours = FAILED, error

    def cut_off(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | pytest.exit.Exception):
            self.obstacle = "it was interrupted"
        else:
            is_a_skip = isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)
            self.obstacle = (self.obstacle or _STOPPED) if is_a_skip else FAILED

    def see(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> None:
        if report.failed:
            self.obstacle = FAILED
        elif report.skipped and self.in_body:
            self.partial = True
        elif report.skipped and report.when == "call" and hasattr(report, "wasxfail") and _is_marked(item, error):
            self.xfailed = True
        elif report.skipped:
            self.obstacle = self.obstacle or _STOPPED

    def cannot_be_expected(self, error: BaseException) -> bool:
        """The test's own assertions can be expected, and so can an abort that it scripted."""
        if isinstance(error, BaseExceptionGroup) and any(map(self.cannot_be_expected, error.exceptions)):
            return True
        return error is self.ours or isinstance(
            error, ReplayError | CassetteError | UnsupportedClientError | UsageError
        )

    def blame(self, session: Session, error: BaseException | None) -> None:
        """Raises the error of ours that lies behind `error`, or that was caught."""
        __tracebackhide__ = True
        if self.ours is not None:
            return
        if cause := session.closing.cause_of(error):
            if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
                cause.add_note(_NOT_SAVED)
            self.fail(cause)
            raise cause from cause.__cause__
        if error is not None and session.failures.is_latched(error) and not isinstance(error, InvariantError):
            self.fail(error)

    def check_body(self, session: Session) -> None:
        """After a body that raised nothing, although one of its subtests may have failed."""
        __tracebackhide__ = True
        self.blame(session, None)
        if self.partial:
            session.stop_short()
        try:
            if not self.obstacle:
                session.check(final=False)
        except BaseException as error:
            self.fail(error)
            raise

    def close(self, session: Session) -> str | None:
        """The last checks of a harness that is disposed of. Returns why it may not be saved."""
        __tracebackhide__ = True
        if self.obstacle in (None, _STOPPED):
            self.blame(session, None)
        if obstacle := self._why_not():
            return obstacle
        if not self.began:
            return "its body did not run"
        if self.stopped and not self.xfailed:
            return FAILED
        # An expected failure that had no new question for the model may have come sooner than the recorded one.
        if self.partial or (self.xfailed and not session.playback.state.went_live):
            session.stop_short()
        try:
            session.check(final=True)
        except InvariantError:
            if not self.xfailed:
                raise
            return "it failed before its calls and scripts were through"
        return None


_NOT_SAVED = (
    "A skip does not hide this. A test that calls skip() or xfail() is never saved, so call it before the agent, "
    "or use the xfail mark."
)


def _is_marked(item: pytest.Item, error: BaseException | None) -> bool:
    """pytest calls `xfail()` itself for unittest's `expectedFailure`."""
    holders = (getattr(item, "function", None), getattr(item, "cls", None))
    by_unittest = any(getattr(holder, "__unittest_expecting_failure__", False) for holder in holders)
    return by_unittest or not isinstance(error, pytest.xfail.Exception)

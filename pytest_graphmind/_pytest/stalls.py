"""Ends a test that has already failed, and that still waits for the thread or task which a miss has ended."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from ..errors import BudgetError, ReplayError

if TYPE_CHECKING:
    from .._engine.session import Session

PATIENCE_SECONDS = 20.0


class Stalls:
    def __init__(self) -> None:
        # An IDE's debugger may be at a breakpoint at any time.
        self._is_debugged = "pydevd" in sys.modules

    @pytest.hookimpl
    def pytest_enter_pdb(self) -> None:
        self._is_debugged = True

    @contextlib.contextmanager
    def ending_one(self, session: Session | None) -> Iterator[None]:
        """Around a test's body. It uses SIGURG, because pytest-timeout has SIGALRM."""
        __tracebackhide__ = True
        main = threading.main_thread()
        if not session or session.options.attach or threading.current_thread() is not main or sys.platform == "win32":
            yield
            return
        from .._engine.state.failures import Runaway

        failures, is_due, ended = session.failures, threading.Event(), threading.Event()
        # A recording that is slow may still be paying for answers, which its draft will keep.
        fatal = BudgetError if session.policy.may_go_live else ReplayError

        def watch() -> None:
            while not ended.wait(PATIENCE_SECONDS):
                is_lost = not failures.open_expectations and any(isinstance(each, fatal) for each in failures.errors)
                if is_lost and not self._is_debugged:
                    is_due.set()
                    signal.pthread_kill(main.ident or 0, signal.SIGURG)

        def interrupt(number: int, frame: object) -> None:
            if is_due.is_set() and not ended.is_set():
                raise Runaway(f"it was stopped, since it had not ended {PATIENCE_SECONDS:g} s after this error")

        def start_watching() -> None:
            failures.on_latch = lambda: None
            threading.Thread(target=watch, name="graphmind-stalls", daemon=True).start()

        earlier = signal.signal(signal.SIGURG, interrupt)
        failures.on_latch = start_watching
        try:
            if failures.errors:
                start_watching()
            yield
        finally:
            ended.set()
            failures.on_latch = lambda: None
            signal.signal(signal.SIGURG, earlier or signal.SIG_DFL)

"""Plays a trial under a time limit, so that an agent that hangs can be left behind."""

from __future__ import annotations

import concurrent.futures.thread
import contextlib
import ctypes
import signal
import threading
import time
from collections.abc import Callable, Iterable

from .._base.clock import monotonic
from .._base.stacks import all_stacks, is_the_users, users_line
from .._engine.session import Session
from .._engine.state.failures import Runaway
from .._engine.state.jobs import Job
from .trial import Trial
from .watch import Hang

_GRACE_SECONDS = 0.2
_POLL_SECONDS = 0.02


def run(scenario: Callable[[], object], timeout: float, trial: Trial) -> None:
    """In a thread of its own. If it hangs, what has escaped from it is an error that says where."""
    older = set(threading.enumerate())
    job = Job(lambda: trial.play(scenario), "scenario")
    job.thread.start()
    try:
        deadline = monotonic() + timeout
        while not job.done() and monotonic() < deadline:
            job.thread.join(_POLL_SECONDS)
            trial.give_up_holds()
        if job.done():
            trial.escaped = job.error or trial.escaped
            return
        trial.escaped = _hang(
            trial, timeout, set(threading.enumerate()) - older, " If it is only slow, raise timeout=."
        )
    finally:
        if not job.done():
            job.stop()
            _leave_behind(job.thread, trial.session)


def run_here(scenario: Callable[[], object], timeout: float, trial: Trial) -> None:
    """The same on the main thread, to which a test's wider fixtures may be bound. A signal ends a hang."""
    main, hangs, is_playing = threading.current_thread(), [], True
    others = set(threading.enumerate()) - {main}

    def interrupt(number: int, frame: object) -> None:
        if is_playing:
            hangs.append(_hang(trial, timeout, set(threading.enumerate()) - others))
            raise Runaway("the run has hung")

    earlier = signal.signal(signal.SIGALRM, interrupt)
    # New threads inherit this, and then cannot keep Python from exiting.
    was_daemon, vars(main)["_daemonic"] = main.daemon, True
    try:
        # Again and again, since the way out may wait for the same thread.
        signal.setitimer(signal.ITIMER_REAL, timeout, _GRACE_SECONDS)
        with contextlib.suppress(Runaway):
            if pending := trial.play(scenario):
                (job := Job(lambda: pending, "follow-up")).thread.start()
                job.result()
    finally:
        is_playing, vars(main)["_daemonic"] = False, was_daemon
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    if hangs:
        trial.escaped = hangs[0]
        for thread in set(threading.enumerate()) - others - {main}:
            _leave_behind(thread, trial.session)


def _hang(trial: Trial, timeout: float, threads: Iterable[threading.Thread], advice: str = "") -> Hang:
    lines, stacks = [f"{trial.hung()}: it had not ended after {timeout:g} s.{advice}"], all_stacks()
    functions: list[str] = []
    for thread in threads:
        frames = stacks.get(thread.ident, [])
        lines += [f"  waiting at {line}"] if (line := users_line(frames)) else []
        functions += [frame.f_code.co_name for frame in frames if is_the_users(frame.f_code.co_filename)][:1]
    return Hang("\n".join(dict.fromkeys(lines)), min(functions, default=""))


def _leave_behind(hung: threading.Thread, session: Session) -> None:
    hung.join(_GRACE_SECONDS)
    if hung.is_alive():
        # A loop that spins would slow every later test. A thread that is blocked never notices this.
        _raise_in(hung)
        # Until some thread has taken such an error, Python 3.11 spins in any other that is being traced.
        with contextlib.suppress(Runaway):
            _raise_in(threading.current_thread())
            time.sleep(0)
    session.failures.abandon(hung)
    # The scenario's threads are daemons, like its own, but at exit Python waits for a pool's workers even so.
    workers = concurrent.futures.thread._threads_queues
    for thread in [thread for thread in list(workers) if thread.daemon]:
        workers.pop(thread, None)  # type: ignore[attr-defined]


def _raise_in(thread: threading.Thread) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Runaway))

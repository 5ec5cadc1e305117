"""Runs a scenario in a thread of its own, so that one that hangs can be left behind."""

from __future__ import annotations

import concurrent.futures.thread
import ctypes
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

from .._base.clock import monotonic
from .._base.diff import printable
from .._base.stacks import all_stacks, is_the_users
from .._engine.session import Session
from .._engine.state.failures import Runaway
from .._engine.state.jobs import Job
from .trial import Trial
from .watch import Hang

_GRACE_SECONDS = 0.2
_POLL_SECONDS = 0.02


def run(scenario: Callable[[], object], timeout: float, trial: Trial) -> None:
    """Plays the trial. If it hangs, what has escaped from it is an error that says where."""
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
        lines = [f"{trial.hung()}: it had not ended after {timeout:g} s. If it is only slow, raise timeout=."]
        stacks = all_stacks()
        for thread in set(threading.enumerate()) - older:
            places = [(frame, frame.f_lineno) for frame in reversed(stacks.get(thread.ident, []))]
            lines += [f"  waiting at {line}" for line in last_own_line(traceback.StackSummary.extract(iter(places)))]
        trial.escaped = Hang("\n".join(dict.fromkeys(lines)))
    finally:
        if not job.done():
            _abandon(job, trial.session)


def last_own_line(frames: Iterable[traceback.FrameSummary]) -> list[str]:
    own = [frame for frame in frames if is_the_users(frame.filename)]
    return [printable(f"{Path(each.filename).name}:{each.lineno} in {each.name}: {each.line}") for each in own[-1:]]


def _abandon(job: Job, session: Session) -> None:
    job.stop()
    job.thread.join(_GRACE_SECONDS)
    if job.thread.is_alive():
        # A loop that spins would slow every later test. A thread that is blocked never notices this.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(job.thread.ident or 0), ctypes.py_object(Runaway))
    session.failures.abandon(job.thread)
    # The scenario's threads are daemons, like its own, but at exit Python waits for a pool's workers even so.
    workers = concurrent.futures.thread._threads_queues
    for thread in [thread for thread in list(workers) if thread.daemon]:
        workers.pop(thread, None)  # type: ignore[attr-defined]

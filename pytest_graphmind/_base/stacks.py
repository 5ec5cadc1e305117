"""What this thread and the others are busy with."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import linecache
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import thread as thread_pools
from pathlib import Path
from types import FrameType

import sniffio

from .diff import printable

_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "scripts")),
    str(Path(__file__).parents[1]) + os.sep,
    "<frozen ",
)
_lock = threading.RLock()


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame of this thread, and its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def all_stacks() -> dict[int | None, list[FrameType]]:
    """The frames of each thread, innermost first, by its `ident`.

    In Python 3.11, reading `f_back` can set off the garbage collector. That lets the other thread go on and free the
    very frame that is being read, so the collector has to wait.
    """
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return {ident: list(stack(top)) for ident, top in sys._current_frames().items()}
        finally:
            if was_enabled:
                gc.enable()


def pool_job() -> FrameType | None:
    """The frame of the thread pool's work item that is running here, if any."""
    return next(
        (frame for frame in stack(sys._getframe(1)) if frame.f_code is thread_pools._WorkItem.run.__code__), None
    )


def flow() -> object:
    """The task, else the thread pool's job, else the thread."""
    if asyncio._get_running_loop() and (task := asyncio.current_task()):
        return task
    if sniffio.thread_local.name == "trio":
        with contextlib.suppress(RuntimeError):  # This is one of trio's own callbacks.
            return sys.modules["trio"].lowlevel.current_task()
    thread = threading.current_thread()
    return (thread is not threading.main_thread() and pool_job()) or thread


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_the_users(file: str) -> bool:
    """Neither ours nor a library's, in whichever environment that is installed."""
    return not file.startswith(_NOT_THE_USERS) and not {"site-packages", "dist-packages"} & set(Path(file).parts)


def users_line(frames: Iterable[FrameType]) -> str | None:
    """The first of these places that is neither in a library nor ours."""
    for frame in frames:
        if is_the_users(file := frame.f_code.co_filename):
            source = linecache.getline(file, frame.f_lineno or 0).strip()  # A loop's jump back has no line.
            return printable(f"{Path(file).name}:{frame.f_lineno} in {frame.f_code.co_name}: {source}")
    return None

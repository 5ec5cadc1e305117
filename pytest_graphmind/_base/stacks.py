"""What this thread and the others are busy with."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import thread as thread_pools
from types import FrameType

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

"""A sleep that ends even while freezegun has stopped `time.monotonic` and, with it, asyncio's timers."""

from __future__ import annotations

import inspect
import threading
import time

from .._base.io import IO, Signal


async def sleep(io: IO, seconds: float) -> None:
    frozen = not inspect.isbuiltin(time.monotonic)
    if not (io.is_async and seconds > 0 and frozen):
        return await io.sleep(seconds)
    elapsed = Signal()
    timer = threading.Timer(seconds, elapsed.set)
    timer.start()
    try:
        await io.wait(elapsed)
    finally:
        timer.cancel()

"""The real clock. freezegun stops `time.monotonic`, and a deadline on that would never come."""

from __future__ import annotations

import functools
import sys
import time

if sys.platform == "win32":
    # Inside a partial, the function is out of freezegun's reach, unless it was frozen before this import.
    monotonic = functools.partial(time.perf_counter)
else:
    monotonic = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)

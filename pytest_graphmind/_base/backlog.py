"""Work that can wait until someone needs its result."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any


class Backlog:
    def __init__(self) -> None:
        self._lock, self._is_under_way = threading.RLock(), False
        self._waiting: deque[tuple[Any, ...]] = deque()
        # Takes a tuple of a function and its arguments.
        self.add = self._waiting.append

    def catch_up(self) -> None:
        """Returns when all has been done, in order, and at once to the work itself."""
        if not self._waiting:
            return
        with self._lock:
            if self._is_under_way:
                return
            self._is_under_way = True
            try:
                while self._waiting:
                    # It stays in the queue until it is done, so that other threads wait for it.
                    function, *arguments = self._waiting[0]
                    try:
                        function(*arguments)
                    finally:
                        self._waiting.popleft()
            finally:
                self._is_under_way = False

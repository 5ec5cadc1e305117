"""Counts what the run has sent to each subject on the vendor's side, such as a managed agent's session."""

from __future__ import annotations

import threading
from collections import defaultdict

from ..._base.io import Signal


class Writes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.counts: dict[str, int] = defaultdict(int)
        self._awaited: list[tuple[str, int, Signal]] = []

    def add(self, subject: str, count: int = 1) -> None:
        with self._lock:
            self.counts[subject] += count
            for awaited, number, signal in self._awaited:
                if self.counts[awaited] >= number:
                    signal.set()
            self._awaited = [each for each in self._awaited if not each[2].is_set]

    def signal_at(self, subject: str, number: int) -> Signal:
        """It is set once the subject has had this many."""
        with self._lock:
            self._awaited.append((subject, number, signal := Signal()))
        self.add(subject, 0)
        return signal

"""Catches what ends the threads of one run, which Python would only print."""

from __future__ import annotations

import threading


class ThreadErrors:
    """From now until `stop`. Threads that are already running are not the run's, and keep the earlier hook."""

    def __init__(self) -> None:
        self._older = set(threading.enumerate())
        self._caught: list[BaseException] = []
        self._watching = True
        self._earlier, threading.excepthook = threading.excepthook, self

    def __call__(self, ending: threading.ExceptHookArgs) -> None:
        error = ending.exc_value
        if self._watching and error is not None and ending.thread not in self._older:
            self._caught += [] if isinstance(error, SystemExit) else [error]
        else:
            self._earlier(ending)

    def stop(self) -> list[BaseException]:
        self._watching = False
        if threading.excepthook is self:
            threading.excepthook = self._earlier
        return self._caught

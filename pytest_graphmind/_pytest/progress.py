"""A line now and then during a long run."""

from __future__ import annotations

from collections.abc import Callable

import pytest

from .._base.clock import monotonic

_SECONDS = 10.0


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._said_at = config, monotonic()

    def say(self, words: Callable[[], str | None]) -> None:
        if monotonic() - self._said_at < _SECONDS or hasattr(self._config, "workerinput"):
            return
        self._said_at = monotonic()
        if (reporter := self._config.pluginmanager.getplugin("terminalreporter")) and (line := words()):
            reporter.ensure_newline()
            if self._config.get_terminal_writer().width_of_current_line:
                reporter.line("")
            reporter.line(f"graphmind: {line}")
            reporter.flush()

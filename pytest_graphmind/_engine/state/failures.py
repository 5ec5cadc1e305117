"""A live harness only watches an app, so its own faults become warnings."""

from __future__ import annotations

import functools
import logging
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ...errors import GraphMindWarning

F = TypeVar("F", bound=Callable[..., None])
_QUIET_SECONDS = 60


class Warner:
    """Warns once a minute at most about each kind of trouble, and never raises."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def __call__(self, kind: str, message: str) -> None:
        now = time.monotonic()
        if now < self._quiet_until.get(kind, now):
            return
        self._quiet_until[kind] = now + _QUIET_SECONDS
        try:
            warnings.warn(message, GraphMindWarning, stacklevel=2)
        except GraphMindWarning:  # The app runs with -W error.
            logging.getLogger("pytest_graphmind").warning("%s", message)


def observer(method: F) -> F:
    """Marks a method that only takes notes, on an object with a `session`. The call can go on without it."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            if not self.session.forgives(error):
                raise

    return cast(F, guarded)

"""Which harness started the work that is running here. The answer goes with that work into threads, pools and tasks."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from dataclasses import dataclass

from .calls import Call
from .scope import Hooks


@dataclass(frozen=True, eq=False)
class Origin:
    harness: Hooks
    outer: Origin | None = None
    # The thread or task that opened the harness. It is not work that the harness left behind.
    opener: object = None
    # The served tool whose body started this work.
    served: Call | None = None

    def __post_init__(self) -> None:
        ORIGINS.add(self)


ORIGIN: ContextVar[Origin | None] = ContextVar("graphmind_origin", default=None)
# Those that some work still holds on to.
ORIGINS: weakref.WeakSet[Origin] = weakref.WeakSet()

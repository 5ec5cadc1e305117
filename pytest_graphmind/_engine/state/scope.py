"""Which harness, run and call the current code belongs to."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Protocol

from msgspec import Struct

from .calls import Call, Run


class Hooks(Protocol):
    """What code outside the harness, such as a provider, may ask of it."""

    @property
    def offline(self) -> bool:
        """True unless the last model attempt went to the network. Then there is nothing to wait for."""

    def emit(self, type: str, payload: Mapping[str, object]) -> None: ...

    def keep_secret(self, *secrets: str) -> None: ...

    def aborted(self) -> threading.Event: ...


class Scope(Struct):
    harness: Hooks
    run: Run | None
    call: Call | None
    outer: Scope | None


SCOPE: ContextVar[Scope | None] = ContextVar("graphmind_scope", default=None)
# Oldest first. Threads do not inherit context variables, so they fall back on this.
OPEN_HARNESSES: list[Hooks] = []


def active_harness() -> Hooks | None:
    scope = SCOPE.get()
    return scope.harness if scope else next(reversed(OPEN_HARNESSES), None)

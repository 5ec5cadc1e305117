"""Which harness, run and call the current code belongs to."""

from __future__ import annotations

import threading
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


class Hooks(Protocol):
    """What code outside the harness, such as a provider, may ask of it."""

    @property
    def offline(self) -> bool:
        """True unless the last model attempt went to the network. Then there is nothing to wait for."""

    def emit(self, type: str, payload: dict[str, Any]) -> None: ...

    def keep_secret(self, secret: str) -> None: ...

    def aborted(self) -> threading.Event: ...


@dataclass(slots=True)
class Scope:
    session: Any
    run: Any
    call: Any
    outer: Scope | None


SCOPE: ContextVar[Scope | None] = ContextVar("graphmind_scope", default=None)
# Oldest first. Threads do not inherit context variables, so they fall back on this.
OPEN_SESSIONS: list[Any] = []
# Every cassette that a harness of this process has named. A test may build one by hand, and pruning must know.
OPENED_FILES: Counter[Path] = Counter()


def active_harness() -> Hooks | None:
    scope = SCOPE.get()
    sessions = [scope.session] if scope else OPEN_SESSIONS[-1:]
    return sessions[0] if sessions else None

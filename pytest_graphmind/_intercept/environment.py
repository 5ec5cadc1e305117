"""Learns each key that is put into the environment, since it may be gone again before the next call."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from .._engine.session import Session
from .._engine.state.scope import OPEN_HARNESSES
from .owners import Patch
from .patches import Patches

_ENVIRONMENT: Patches[None] = Patches()


def start(session: Session) -> None:
    _ENVIRONMENT.start(session, None, _targets)


def _targets() -> Iterator[Patch]:
    # Every write to `os.environ` goes through it.
    yield os, "putenv", _watched


def _watched(original: Callable[[object, object], None]) -> Callable[[object, object], None]:
    def putenv(name: object, value: object, /) -> None:
        original(name, value)
        for harness in list(OPEN_HARNESSES):
            if isinstance(harness, Session):
                harness.scrubber.learn_from_variables({name: value})

    return putenv

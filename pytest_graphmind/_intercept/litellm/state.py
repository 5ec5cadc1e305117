"""What the parts of the adapter share."""

from __future__ import annotations

import os

from ..._engine.session import Session
from ..owners import RUNNERS
from ..patches import Patches

CAPTURE: Patches[None] = Patches("capture", libraries=("litellm",))


def harness_of_this_call() -> Session | None:
    """None lets the call go its own way."""
    __tracebackhide__ = True
    if (session := CAPTURE.owner()) is None:
        if RUNNERS:
            RUNNERS[-1].note_unowned_call()
        return None
    if session.failures.passes_through or session.is_in_a_served_tools_child:
        return None
    session.failures.check_open()
    return session


def set_while_open(session: Session, name: str, value: str) -> None:
    before, os.environ[name] = os.environ.get(name), value

    @session.undo.callback
    def restore() -> None:
        if os.environ.get(name) == value != before:
            os.environ.pop(name) if before is None else os.environ.update({name: before})

"""What a test can demand of a run."""

from __future__ import annotations

from ._gates import invariants
from ._session import Session
from .errors import InvariantError


def no_requests_during_holds(session: Session) -> None:
    __tracebackhide__ = True
    with session.lock:
        events, deeds = session.log.snapshot(), list(session.deeds)
    if problem := next(invariants.requests_during_holds(events, deeds), None):
        raise InvariantError(problem)

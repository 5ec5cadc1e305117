"""Keeps a debugged run. Its decisions are in its events, which only a changed recording would otherwise save."""

from __future__ import annotations

from pathlib import Path

from .._cassettes import event_file, files
from .._engine.session import Session
from ..errors import UsageError


def save_events(session: Session, path: Path) -> Path:
    __tracebackhide__ = True
    if path.resolve() in [file.resolve() for file in (session.options.cassette, session.options.base) if file]:
        raise UsageError(f"{path.name} is this harness's recording; save the events to another file")
    events = session.journal.log.snapshot()
    if events and (lost := events[0].seq - 1):
        session.failures.warn(
            "saved", f"{path.name} lacks the first {lost} events: live mode keeps the last {len(events)}"
        )
    files.replace_files({path: event_file.dumps(session.stored_events())})
    return path

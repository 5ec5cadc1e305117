"""The events that an attached debugger has yet to be sent. It is a ring, so a slow debugger loses the oldest."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from .._base.event_log import RawEvent
from .._base.json_values import Json, JsonObject
from .._base.switches import Hidden
from .._engine.session import Session
from .controls import Controls
from .privacy import Censor


class Outbox:
    """Lasts for one connection. Whoever makes it holds the session's lock until `add` is among the sinks."""

    def __init__(
        self, session: Session, controls: Controls, hidden: Hidden, sent: int, wake: Callable[[], None]
    ) -> None:
        self._session, self._controls, self._wake = session, controls, wake
        # While nobody is attached, the session's own log is the buffer, and the link costs a call nothing.
        self._events = deque(session.journal.log.snapshot(), session.journal.calls.maxlen)
        self._censor = Censor(session.scrubber, hidden)
        self._announced: set[Json] = set()
        # The highest `seq` that any connection has taken.
        self.sent = sent

    def __len__(self) -> int:
        return len(self._events)

    def add(self, event: RawEvent) -> None:
        self._events.append(event)
        if len(self._events) == 1:
            self._wake()

    def take(self) -> Iterator[RawEvent]:
        """Empties the ring. Events are scrubbed one by one as they are asked for, without the lock."""
        with self._session.lock:
            events = list(self._events)
            self._events.clear()
            markers = self._note_loss(events) if events and events[0].seq > self.sent + 1 else []
        yield from markers
        for event in events:
            self.sent = max(self.sent, event.seq)
            if event.type == "exec.paused":
                self._announced.add(event.payload["pauseId"])
            elif event.type == "exec.resumed":
                self._announced.discard(event.payload["pauseId"])
            yield from self._admit(event)

    def _admit(self, event: RawEvent) -> list[RawEvent]:
        try:
            return self._censor.admit(event)
        except Exception as fault:  # Such as a `scrub` function that raises. What was not scrubbed must not be sent.
            self._session.failures.warn(
                "fault", f"an event was kept from the debugger ({type(fault).__name__} while scrubbing)"
            )
            for visit in self._controls.held():
                if visit.id == event.payload.get("pauseId"):
                    self._controls.release(visit, "unseen")
            return []

    def _note_loss(self, events: list[RawEvent]) -> list[RawEvent]:
        """Returns a marker for each run that has lost its beginning."""
        first = events[0]
        self._censor.note_loss()
        visible = self._announced | {event.payload["pauseId"] for event in events if event.type == "exec.paused"}
        held = self._controls.held()
        self._announced &= {visit.id for visit in held}
        for visit in held:
            if visit.id not in visible:  # Nobody can end a pause that they will never hear of.
                self._controls.release(visit, "unseen")
        whole = {event.run_id for event in events if event.type == "run.started"}
        last = first.seq - 1
        gap: JsonObject = {
            "droppedCount": last - self.sent,
            "fromSeq": self.sent + 1,
            "toSeq": last,
            "reason": "buffer-overflow",
        }
        damaged = [run for run in dict.fromkeys(event.run_id for event in events) if run not in whole]
        return [RawEvent(last, first.ts, run, "graph.hint", {"nodes": [], "gap": gap}) for run in damaged]

"""Where events are collected. Most runs never look at theirs, so each is only written out when someone does."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from .json_values import JsonObject

STEP = "llm:step"
Payload = JsonObject | Callable[..., JsonObject]


def new_run_id() -> str:
    """The debugger refuses a run id that it has seen before, so this is never a counter."""
    return f"run_{os.urandom(6).hex()}"


class Envelope(TypedDict):
    """An event as a file or a socket carries it."""

    gm: int
    seq: int
    ts: int
    runId: str
    type: str
    payload: JsonObject


class RawEvent(NamedTuple):
    seq: int
    ts: int
    run_id: str
    type: str
    payload: JsonObject

    @classmethod
    def from_wire(cls, envelope: Envelope) -> RawEvent:
        return cls(envelope["seq"], envelope["ts"], envelope["runId"], envelope["type"], envelope["payload"])

    def to_wire(self) -> Envelope:
        """Its payload is shared, so nobody may change it."""
        return Envelope(gm=1, seq=self.seq, ts=self.ts, runId=self.run_id, type=self.type, payload=self.payload)


class EventLog:
    def __init__(self, lock: threading.RLock, limit: int | None, forgives: Callable[[Exception], bool]) -> None:
        """An event whose payload cannot be made is left out, if that fault is forgiven."""
        self._lock, self._forgives = lock, forgives
        self._events: deque[RawEvent] = deque(maxlen=limit)
        self._unwritten: deque[tuple[int, int, str, str, Payload, *tuple[object, ...]]] = deque(maxlen=limit)
        self.seq = 0
        # Called under the lock, in order of `seq`, so they must not block.
        self.sinks: list[Callable[[RawEvent], None]] = []

    def emit(self, run_id: str, type: str, payload: Payload, *arguments: object) -> None:
        """A function is called with the arguments. It must give the same, however late that is."""
        with self._lock:
            self.seq += 1
            self._unwritten.append((self.seq, time.time_ns(), run_id, type, payload, *arguments))
            if self.sinks:
                self._write_out()
                if self._events and (event := self._events[-1]).seq == self.seq:
                    for sink in self.sinks:
                        sink(event)

    def _write_out(self) -> None:
        while self._unwritten:
            seq, time_ns, run_id, type, payload, *arguments = self._unwritten.popleft()
            try:
                payload = payload(*arguments) if callable(payload) else payload
            except Exception as fault:
                if not self._forgives(fault):
                    raise
            else:
                self._events.append(RawEvent(seq, time_ns // 1_000_000, run_id, type, payload))

    def snapshot(self) -> list[RawEvent]:
        with self._lock:
            self._write_out()
            return list(self._events)

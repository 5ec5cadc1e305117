"""Where events are collected. They stay plain data until someone looks, which keeps calls cheap."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from .json_values import JsonObject

STEP = "llm:step"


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


# A named tuple's own constructor takes three times as long.
_new_event = functools.partial(tuple.__new__, RawEvent)


class EventLog:
    def __init__(self, lock: threading.RLock, limit: int | None = None) -> None:
        self._lock = lock
        self._events: deque[RawEvent] = deque(maxlen=limit)
        self.seq = 0
        # Called under the lock, in order of `seq`, so they must not block.
        self.sinks: list[Callable[[RawEvent], None]] = []

    def emit(self, run_id: str, type: str, payload: JsonObject) -> None:
        with self._lock:
            self.seq += 1
            event = _new_event((self.seq, time.time_ns() // 1_000_000, run_id, type, payload))
            self._events.append(event)
            for sink in self.sinks:
                sink(event)

    def snapshot(self) -> list[RawEvent]:
        with self._lock:
            return list(self._events)

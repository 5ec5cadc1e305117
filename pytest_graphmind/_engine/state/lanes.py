"""Which flow of control makes a call. Calls in one lane cause each other in turn; calls in two lanes only race."""

from __future__ import annotations

import itertools
import threading
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from ..._base.json_values import JsonObject
from ..._base.stacks import flow


class _Lane(NamedTuple):
    owner: object
    thread: threading.Thread
    number: int
    # The harness that was last called in this lane, and the id of that call.
    lanes: Lanes
    last_call: int


# Every call sets it, and a plain tuple is the quickest to make.
_LANE: ContextVar[tuple[object, threading.Thread, int, Lanes, int] | None] = ContextVar("graphmind_lane", default=None)


class Lanes:
    """Lane 0 is where the harness was opened."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self.has_forked = False
        self._home, self._thread = flow(), threading.current_thread()
        _LANE.set((self._home, self._thread, 0, self, 0))

    def enter(self, call_id: int) -> JsonObject | None:
        """For `node.started`: the call's `lane`, and for a lane's first call, the call that it was `forkedAfter`."""
        owner = flow()
        if owner is self._home:
            _LANE.set((owner, self._thread, 0, self, call_id))
            return None
        thread, last = threading.current_thread(), (lane := _LANE.get()) and _Lane(*lane)
        # A pool's thread keeps its context from one job to the next, which is no sign of cause.
        left_over = last and last.owner is not owner and last.thread is thread and isinstance(owner, FrameType)
        if last and (left_over or last.lanes is not self):
            last = None
        marks: JsonObject = {}
        if last and last.owner is owner:
            number = marks["lane"] = last.number
        else:
            number = marks["lane"] = next(self._numbers)
            self.has_forked |= number > 1 or bool(last and last.last_call)
            marks.update({"forkedAfter": last.last_call} if last else {})
        _LANE.set(_Lane(owner, thread, number, self, call_id))
        return marks

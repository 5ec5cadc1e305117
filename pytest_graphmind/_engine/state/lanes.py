"""Which flow of control makes a call. Calls in one lane cause each other in turn; calls in two lanes only race."""

from __future__ import annotations

import itertools
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from ..._base.json_values import JsonObject
from ..._base.stacks import flow


@dataclass(slots=True)
class _Lane:
    owner: object
    thread: threading.Thread
    number: int
    # The harness that was last called in this lane, and the id of that call.
    lanes: Lanes
    last_call: int


_LANE: ContextVar[_Lane | None] = ContextVar("graphmind_lane", default=None)


class Lanes:
    """Lane 0 is where the harness was opened."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self.has_forked = False
        self._home = flow()
        _LANE.set(_Lane(self._home, threading.current_thread(), 0, self, 0))

    def enter(self, call_id: int, marks: JsonObject) -> None:
        """Adds the call's `lane` to `node.started`, and for a lane's first call, the call that it was `forkedAfter`."""
        thread = threading.current_thread()
        owner = flow()
        if owner is self._home:
            _LANE.set(_Lane(owner, thread, 0, self, call_id))
            return
        last = _LANE.get()
        # A pool's thread keeps its context from one job to the next, which is no sign of cause.
        left_over = last and last.owner is not owner and last.thread is thread and isinstance(owner, FrameType)
        if last and (left_over or last.lanes is not self):
            last = None
        if last and last.owner is owner:
            number = marks["lane"] = last.number
        else:
            number = marks["lane"] = next(self._numbers)
            self.has_forked |= number > 1 or bool(last and last.last_call)
            marks.update({"forkedAfter": last.last_call} if last else {})
        _LANE.set(_Lane(owner, thread, number, self, call_id))

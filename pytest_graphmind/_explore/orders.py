"""A finishing order that may turn out to be impossible, which is no fault of the agent's."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence

import anyio

from .._base.io import IO
from .._engine.gates.machine import PROCEED, GateVisit
from .._engine.gates.order import FinishingOrder
from .._engine.session import Session
from .._engine.state.calls import Call, ToolCall

_NAP_SECONDS = 0.001
# Counted in naps, not by the clock, because a busy machine delays the naps as much as it delays the other tools.
_NAPS = 80
_NAPS_WHEN_INLINE = 3
# A tool that has started may be slow, or may be waiting for what the agent does with the other's result.
_RETURN_SECONDS = 3


class TriedOrder(FinishingOrder):
    """Gives up without an error, and soon if the tool that should finish first does not even start."""

    def __init__(self, session: Session, names: Sequence[str]) -> None:
        super().__init__(session.gates.machine, session.journal, names, _RETURN_SECONDS)
        # Once it has given up: each name that came too late, with the name that was waiting meanwhile.
        self.impossible: set[tuple[str, str]] = set()
        self._askers: dict[str, tuple[int, int | None]] = {}
        session.journal.on_start.append(self._note_asker)

    def _note_asker(self, call: Call) -> None:
        if call.kind != "tool":
            self._askers[call.run.id] = here()

    async def attend(self, visit: GateVisit, io: IO) -> None:
        __tracebackhide__ = True
        call, place = visit.call, self._places[visit.call]
        # A tool that runs in the agent's own thread and task keeps the agent from starting any other.
        inline = self._askers.get(call.run.id) == here()
        naps = _NAPS_WHEN_INLINE if inline else _NAPS
        while (missing := self._not_started(place)) and naps and not (visit.decision or self._broken):
            naps = naps - 1 if all(_may_start(name, call) for name in missing) else min(naps - 1, _NAPS_WHEN_INLINE)
            await io.sleep(_NAP_SECONDS)
        nested = any(self._places.get(outer, place) < place for outer in _enclosing(call))
        if not (missing or nested or self._broken):
            return await super().attend(visit, io)
        self._give_up(visit, missing)

    def _give_up(self, visit: GateVisit, late: list[str]) -> None:
        with self._machine.lock:
            if not (visit.decision or self._broken):
                self._broken = True
                self.impossible = {(name, self._names[self._places[visit.call]]) for name in late}
            self._machine.resume(visit, PROCEED)

    def _not_started(self, place: int) -> list[str]:
        taken = set(self._places.values())
        return [name for ahead, name in enumerate(self._names[:place]) if ahead not in taken]

    def unused(self) -> Iterator[str]:
        yield from [f"{self} was impossible"] if self._broken else super().unused()


def _may_start(name: str, waiting: Call) -> bool:
    """The model asks for no further tool until those that it has asked for have returned."""
    pending = {each for use in list(waiting.run.awaited) for each in (use.request.id, f"tool:{use.request.name}")}
    return not (isinstance(waiting, ToolCall) and waiting.use) or name in pending


def _enclosing(call: Call) -> Iterator[Call]:
    while call.within:
        yield (call := call.within)


def here() -> tuple[int, int | None]:
    task = None
    with contextlib.suppress(RuntimeError):  # There is no event loop.
        task = anyio.get_current_task().id
    return threading.get_ident(), task

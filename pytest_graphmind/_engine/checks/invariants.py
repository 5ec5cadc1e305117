"""What gates promise, checked by comparing the events with what the wire and the tool bodies did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._base.diff import printable
from ..._base.event_log import RawEvent


class Effect(NamedTuple):
    """A request that left, or a tool body that ran, noted at the place where it happened."""

    after_seq: int
    run_id: str | None
    call_id: int | None
    request: int | None
    subject: Any  # Its str() describes the deed.


@dataclass
class _Pause:
    began: RawEvent
    ends: list[RawEvent] = field(default_factory=list)

    def __str__(self) -> str:
        return f"the {self.began.payload['point']} gate of {_node(self.began)}"

    def covers(self, deed: Effect) -> bool:
        return self.began.seq <= deed.after_seq and (not self.ends or deed.after_seq < self.ends[0].seq)


def _node(event: RawEvent) -> str:
    return printable(f"{event.payload['nodeId']} ({event.payload.get('instanceId')})")


def _pauses(events: Iterable[RawEvent]) -> list[_Pause]:
    pauses: dict[str, _Pause] = {}
    for event in events:
        if event.type == "exec.paused":
            pauses[event.payload["pauseId"]] = _Pause(event)
        elif event.type == "exec.resumed" and event.payload["pauseId"] in pauses:
            pauses[event.payload["pauseId"]].ends.append(event)
    return list(pauses.values())


def violations(events: Sequence[RawEvent], deeds: Sequence[Effect], open_calls: Container[int] = ()) -> Iterator[str]:
    """`open_calls` may still end their pauses and finish."""
    pauses = _pauses(events)
    own_deeds = defaultdict(list)
    for deed in deeds if pauses else ():
        own_deeds[deed.call_id].append(deed)
    for pause in pauses:
        call_id = pause.began.payload.get("callId")
        if len(pause.ends) > 1 or not (pause.ends or call_id in open_calls):
            last = "".join(f"; {deed.subject}" for deed in own_deeds[call_id][-1:])
            yield f"a pause must end once, but the one at {pause} ended {len(pause.ends)} times{last}"
        action = pause.ends[0].payload["action"] if pause.ends else None
        for deed in own_deeds[call_id]:
            if pause.covers(deed):
                yield f"a held call must do nothing, but while it was held at {pause}, {deed.subject}"
            elif action in ("inject", "abort") and deed.after_seq >= pause.began.seq:
                yield f"a call must not run after {action}, but after that decision at {pause}, {deed.subject}"
        if action == "abort" and not pause.ends[0].payload.get("cause"):
            yield from _after_abort(pause, events, deeds)
    finished = {event.payload.get("callId") for event in events if event.type == "node.finished"}
    for event in events:
        call_id = event.payload.get("callId") if event.type == "node.started" else None
        if call_id is not None and call_id not in finished and call_id not in open_calls:
            gates = [pause for pause in pauses if pause.began.payload.get("callId") == call_id]
            did = [deed for deed in deeds if deed.call_id == call_id]
            last = f"; it passed {gates[-1]}" if gates else "; it passed its before gate"
            yield f"a started node must finish, but {_node(event)} never did{last}" + (
                f", and {did[-1].subject}" if did else ""
            )


def _after_abort(pause: _Pause, events: Sequence[RawEvent], deeds: Sequence[Effect]) -> Iterator[str]:
    abort = pause.ends[0]
    lead = f"nothing may start after an abort, but after the one at {pause}"
    for deed in deeds:
        if deed.run_id == abort.run_id and deed.after_seq >= abort.seq:
            yield f"{lead}, {deed.subject}"
    for event in events:
        if event.type == "node.started" and event.run_id == abort.run_id and event.seq > abort.seq:
            yield f"{lead}, {_node(event)} started"


def requests_during_holds(events: Sequence[RawEvent], deeds: Sequence[Effect]) -> Iterator[str]:
    """Scripted decisions take no time, so only pauses that waited for someone count."""
    for pause in _pauses(events):
        if pause.began.payload.get("by") in ("hold", "debugger"):
            for deed in deeds:
                if deed.request is not None and pause.covers(deed):
                    yield f"during the hold at {pause}, {deed.subject}"

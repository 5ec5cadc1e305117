"""Reads a finished run, and lists what else could have gone wrong in it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .._engine.session import Session
from .._engine.state.calls import Call, Point, ToolCall
from .._engine.state.steps import StepCall
from .._wire.dialect import Dialect
from .._wire.dialects import dialect_of, reply_in
from .._wire.faults import Fault, cut_stream, stream_error
from .._wire.frames import Frame
from .mishaps import MODEL_FAULTS, TOOL_FAULTS, Abort, Failure, Order, Step

_MOST_PERMUTED = 5
_CUTS_IN_ARGUMENTS = 8


class Idea(NamedTuple):
    # Its place among the ideas for one call. A budget spent by rank reaches every call before it goes deep into one.
    rank: int
    step: Step
    # The first call that it touches.
    call_id: int
    # Of an order: what each name stands for, in terms that carry over to a later reply with the same tools.
    roles: dict[str, tuple[int, str]] = {}  # noqa: RUF012


def ideas(session: Session, left_out: dict[str, None]) -> list[Idea]:
    calls = [call for call in session.journal.calls if call.gated]
    found = [Idea(rank, step, call.id) for call in calls for rank, step in enumerate(_steps(session, call))]
    return found + [idea for group in _groups(session, calls) for idea in _orders(group, left_out)]


def _steps(session: Session, call: Call) -> Iterator[Step]:
    node, number = call.node, call.number
    if call.status == "aborted":
        return
    planted = "fault" in call.sources
    faults: list[Step] = []
    if call.kind == "tool" and not planted:
        faults += [Failure(node, number, fault, after_body=after) for fault, after in TOOL_FAULTS]
    elif call.kind == "llm" and not (planted and call.status == "error"):
        faults += [Failure(node, number, fault, times) for fault, times in MODEL_FAULTS]
    cuts = []
    if faults and isinstance(call, StepCall) and call.request.streamed:
        cuts = _cuts(_frames(session, call), dialect_of(call.request))
    broken = [Failure(node, number, fault(after)) for after in cuts for fault in (cut_stream, stream_error)]
    points: list[Point] = ["error" if call.status == "error" else "after", "before"]
    yield from faults[:2] + broken[:2]
    yield from (Abort(node, number, point) for point in points[: 1 if planted else 2])
    yield from faults[2:] + broken[2:]


def lasting_form(step: Step, session: Session) -> Failure | None:
    """If the agent tried again after a fault, the question is whether it would ever stop."""
    if not isinstance(step, Failure) or step.lasting:
        return None
    calls = [call for call in session.journal.calls if call.node == step.node and call.number >= step.call]
    if len(calls) < 2 or calls[0].status != "error":
        return None
    fault = step.fault
    if isinstance(fault, Fault) and fault.after is not None:
        fault = (cut_stream if fault.kind == "cut_stream" else stream_error)(1)
    return replace(step, fault=fault, times=None, lasting=True)


def _frames(session: Session, step: StepCall) -> list[Frame]:
    """The events of the stream, as a fault will count them."""
    state, dialect = session.playback.state, dialect_of(step.request)
    key = state.matcher.key(step.request)
    for exchange in (*state.own.exchanges.get(key, ()), *state.base.exchanges.get(key, ())):
        recorded = reply_in(exchange.response, dialect)
        if exchange.response.frames and recorded and step.reply and recorded.id == step.reply.id:
            return list(exchange.response.frames)
    return (
        list(dialect.events_of(step.reply.raw)) if step.reply and step.complete and "scripted" in step.sources else []
    )


def _cuts(frames: list[Frame], dialect: Dialect) -> list[int]:
    """Every boundary between blocks, the middle of each text, and several places in each tool's arguments."""
    cuts = [0] if frames else []
    deltas: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for after, frame in enumerate(frames[:-1], 1):
        if piece := max(dialect.pieces(frame), key=lambda piece: piece.text, default=None):
            deltas[piece.block, piece.channel == "tool-args"].append(after)
        elif dialect.event_kind(frame) not in ("ping", "delta"):
            cuts.append(after)
    for (_, is_arguments), places in deltas.items():
        count = min(len(places), _CUTS_IN_ARGUMENTS) if is_arguments else 1
        cuts += [places[(2 * each + 1) * len(places) // (2 * count)] for each in range(count)]
    # The later the cut, the more there is for an agent to act on.
    return sorted(cuts, reverse=True)


def _groups(session: Session, calls: list[Call]) -> Iterator[list[ToolCall]]:
    """The tool calls that one reply asked for, or that the agent made by itself between two steps."""
    ordered = {call for order in session.gates.orders for call in order.calls}
    groups, last_step = defaultdict(list), {}
    for call in calls:
        if call.kind == "llm":
            last_step[call.run, call.within] = call.id
        elif isinstance(call, ToolCall):
            asked_by = call.use.step_id if call.use else last_step.get((call.run, call.within))
            groups[call.run, call.within, asked_by].append(call)
    return (group for group in groups.values() if len(group) > 1 and ordered.isdisjoint(group))


def _orders(group: list[ToolCall], left_out: dict[str, None]) -> Iterator[Idea]:
    group = sorted(group, key=lambda call: (call.use is None, call.use.request.index if call.use else call.id))
    # A node reads better than an id, but stands for its first call.
    first = {call.node for call in group if call.number == 1}
    readable = len(first) == len(group) and "tool:*" not in first
    names = [call.node if readable else call.instance_id for call in group]
    roles = {name: (place, call.node) for place, (name, call) in enumerate(zip(names, group, strict=True))}
    orders = [tuple(reversed(names))]
    if len(names) <= _MOST_PERMUTED:
        orders += itertools.permutations(names)
    else:
        for name in names:
            others = [other for other in names if other != name]
            orders += [(name, *others), (*others, name)]
        left_out[f"most finishing orders of {len(names)} tools: each came first once and last once"] = None
    for rank, order in enumerate(dict.fromkeys(orders)):
        yield Idea(rank, Order(order), min(call.id for call in group), roles)

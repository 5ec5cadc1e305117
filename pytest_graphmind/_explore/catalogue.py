"""The catalogue: it reads a finished run, and lists what else could have gone wrong in it."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from .._base.event_log import STEP
from .._engine.session import Session
from .._engine.state.calls import Call, Point, ToolCall
from .._engine.state.steps import StepCall
from .._wire.dialect import Dialect
from .._wire.dialects import dialect_of, reply_in
from .._wire.faults import Fault, cancel, cut_stream, end_stream, stream_error, timeout, too_long
from .._wire.frames import Frame
from .mishaps import MODEL_FAULTS, TOOL_FAULTS, Abort, Failure, HugeResult, Injection, Order, Step
from .odd_replies import OddReplies

_MOST_PERMUTED = 5
_CUTS_IN_ARGUMENTS = 8
_IN_A_STREAM = {"cut_stream": cut_stream, "end_stream": end_stream, "stream_error": stream_error, "timeout": timeout}


class Idea(NamedTuple):
    # Its place among the ideas for one call. A budget spent by rank reaches every call before it goes deep into one.
    rank: int
    step: Step
    # The first call that it touches.
    call_id: int
    # Of an order: what each name stands for, in terms that carry over to a later reply with the same tools.
    roles: dict[str, tuple[int, str]] = {}  # noqa: RUF012


def ideas(session: Session, mishaps: Collection[str], effects: Container[str], left_out: dict[str, None]) -> list[Idea]:
    calls = [call for call in session.journal.calls if call.gated]
    found: list[Idea] = []
    alike: Counter[object] = Counter()
    for call in calls:
        steps = _in_turns(step for step in _steps(session, call, effects) if step.mishap in mishaps)
        # One endless model is enough, and it is the dearest of all runs.
        if any(idea.step.mishap == "never-stops" for idea in found):
            steps = [step for step in steps if step.mishap != "never-stops"]
        # Each of many like calls begins with another mishap, so that a small budget still tries them all.
        asked = call.reply.requests if isinstance(call, StepCall) and call.reply else ()
        kind = call.node, *(request.name for request in asked)
        found += [Idea((rank - alike[kind]) % len(steps), step, call.id) for rank, step in enumerate(steps)]
        alike[kind] += 1
    groups = _groups(session, calls) if "order" in mishaps else ()
    return found + [idea for group in groups for idea in _orders(group, left_out)]


def _in_turns(steps: Iterable[Step]) -> list[Step]:
    """The first of each mishap, then the second of each, and so on."""
    by_mishap = defaultdict(list)
    for step in steps:
        by_mishap[step.mishap].append(step)
    return [step for turn in itertools.zip_longest(*by_mishap.values()) for step in turn if step]


def _steps(session: Session, call: Call, effects: Container[str]) -> Iterator[Step]:
    if call.status == "aborted" or call.injected:
        return
    planted = "fault" in call.sources
    if isinstance(call, ToolCall) and not planted:
        yield from _of_a_tool(session, call, call.name in effects)
    elif isinstance(call, StepCall) and not (planted and not call.complete):
        yield from _of_a_step(session, call, effects)
    points: list[Point] = ["error" if call.status == "error" else "after", "before"]
    yield from (Abort(call.node, call.number, point) for point in points[: 1 if planted else 2])


def _of_a_tool(session: Session, call: ToolCall, is_effect: bool) -> Iterator[Step]:
    node, number, usual = call.node, call.number, call.output
    yield from (Failure(node, number, fault, after_body=after) for fault, after in TOOL_FAULTS)
    yield Failure(node, number, RuntimeError, text="")
    yield from (Failure(node, number, cancel(), after_body=after) for after in [True] * is_effect + [False])
    # An agent may rely on the shape of what it calls for itself, and on a result that is an object.
    if call.use and call.status == "ok" and usual is not None and usual == call.shown_output:
        yield Injection(node, number, "odd-result", None, "returns nothing")
        if type(usual) in (str, list, dict):
            yield Injection(node, number, "odd-result", type(usual)(), f"returns {type(usual)()!r}")
            if number == 1 and not is_effect:
                yield HugeResult(node, number, session.scrubber.result(call.shown_output))


def _of_a_step(session: Session, step: StepCall, effects: Container[str]) -> Iterator[Step]:
    number = step.number
    yield from (Failure(STEP, number, fault, times) for fault, times in MODEL_FAULTS)
    if step.reply and step.complete:
        yield from OddReplies(step, session.playback.state.volatile.as_recorded(step.request, step.reply), effects)
    if step.request.streamed:
        inside, between = _cuts(_frames(session, step), dialect_of(step.request))
        faults = [fault(after) for after in inside + between for fault in (cut_stream, stream_error)]
        faults += [*map(end_stream, inside), *map(timeout, inside[:1]), *map(cancel, inside[:2])]
        yield from (Failure(STEP, number, fault) for fault in faults)
    yield Failure(STEP, number, too_long())
    yield Failure(STEP, number, cancel())


def lasting_form(step: Step, session: Session, until: float) -> Step | None:
    """If the agent tried again after a mishap, the question is whether it would ever stop.

    The calls with an id past `until` belong to the follow-up.
    """
    if not isinstance(step, Failure | Injection) or step.lasting or step.mishap in ("cancel", "odd-result"):
        return None
    calls = [call for call in session.journal.calls if call.node == step.node and step.call <= call.number]
    if len(calls := [call for call in calls if call.id <= until and call.run.name == calls[0].run.name]) < 2:
        return None
    if isinstance(step, Injection):
        key = session.playback.state.matcher.key
        is_repeated = len({key(call.request) for call in calls[:2] if isinstance(call, StepCall)}) == 1
        lasting = replace(step, value=step.if_lasting or step.value, lasting=True)
        return lasting if is_repeated or step.mishap in ("refusal", "pause-turn") else None
    if calls[0].status != "error" and step.mishap != "quiet-end":
        return None
    fault = step.fault
    if isinstance(fault, Fault) and fault.after is not None:
        fault = _IN_A_STREAM[fault.kind](1)
    return replace(step, fault=fault, times=None, lasting=True)


def _frames(session: Session, step: StepCall) -> list[Frame]:
    """The events of the stream, as a fault will count them."""
    state, dialect = session.playback.state, dialect_of(step.request)
    key = state.matcher.key(step.request)
    for exchange in state.own.exchanges.get(key, []) + state.base.exchanges.get(key, []):
        recorded = reply_in(exchange.response, dialect)
        if recorded and step.reply and recorded.id == step.reply.id and (frames := exchange.response.frames):
            return frames
    return (
        list(dialect.events_of(step.reply.raw)) if step.reply and step.complete and "scripted" in step.sources else []
    )


def _cuts(frames: list[Frame], dialect: Dialect) -> tuple[list[int], list[int]]:
    """The places inside blocks: the middle of each text, and several in each tool's arguments. Then those between."""
    inside, between = [], [0] if frames else []
    deltas: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for after, frame in enumerate(frames[:-1], 1):
        if piece := max(dialect.pieces(frame), key=lambda piece: piece.text, default=None):
            deltas[piece.block, piece.channel == "tool-args"].append(after)
        elif dialect.event_kind(frame) not in ("ping", "delta"):
            between.append(after)
    for (_, is_arguments), places in deltas.items():
        count = min(len(places), _CUTS_IN_ARGUMENTS) if is_arguments else 1
        inside += [places[(2 * each + 1) * (len(places) - (count == 1)) // (2 * count)] for each in range(count)]
    # The later the cut, the more there is for an agent to act on.
    return sorted(inside, reverse=True), between[::-1]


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

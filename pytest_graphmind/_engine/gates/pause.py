"""A paused call as a test sees it, and the description of the calls that a script is about."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._base.event_log import STEP
from ..._wire.dialects import as_reply
from ...errors import UsageError
from ..state.calls import Point
from ..state.records import SentRequest
from .machine import ABORT, PROCEED, RETRY, Decision, GateVisit


def injection(node: str, value: object) -> Decision:
    return Decision("inject", as_reply(value) if node == STEP else value)


class Pause:
    """A call that waits at a gate. The last decision made on it counts."""

    def __init__(self, visit: GateVisit) -> None:
        self._visit = visit
        self.node: str = visit.call.node
        self.call: int = visit.call.number
        self.point = visit.point
        self.instance_id: str = visit.call.instance_id
        self.error = visit.error

    @property
    def input(self) -> Any:
        """A tool's arguments by name, or a model step's request body."""
        return self._visit.call.input

    @property
    def output(self) -> Any:
        """At the after gate: the tool's result, or the model's reply as JSON."""
        return self._visit.call.exposed(self._visit.output)

    @property
    def requests(self) -> list[SentRequest]:
        """Every request that has left this harness since the gate was reached."""
        return self._visit.requests

    def proceed(self) -> None:
        self._choose(PROCEED)

    def inject(self, value: object) -> None:
        self._choose(injection(self.node, value))

    def retry(self) -> None:
        self._choose(RETRY)

    def abort(self) -> None:
        self._choose(ABORT)

    def _choose(self, decision: Decision) -> None:
        ended = self._visit.decision
        if ended and not ended.cause:
            raise UsageError(f"{self!r} has already been released; decide inside the `with` block")
        self._visit.choice = decision

    def __repr__(self) -> str:
        return f"<pause at the {self.point} gate of {self._visit.call}>"


def check_node(node: object, kinds: str = "tool") -> str:
    if not isinstance(node, str) or not re.fullmatch(rf"{STEP}|({kinds}):.+", node, re.DOTALL):
        hint = f" Did you mean 'tool:{node}'?" if isinstance(node, str) and ":" not in node else ""
        raise UsageError(f"a node is 'llm:step', 'tool:<name>' or 'tool:*', not {node!r}.{hint}")
    return node


def check_count(name: str, number: object) -> None:
    if number is not None and (type(number) is not int or number < 1):
        raise UsageError(f"{name}= counts from 1, so it cannot be {number!r}")


@dataclass(frozen=True)
class Target:
    node: str
    point: Point
    call: int | None
    where: Callable[[Pause], object] | None
    after: int | None = None

    def __post_init__(self) -> None:
        check_node(self.node)
        check_count("call", self.call)
        if self.point == "stream" or self.after is not None:
            if (self.node, self.point) != (STEP, "stream") or type(self.after) is not int or self.after < 0:
                raise UsageError("a stream is held with hold('llm:step', 'stream', after=N), where N counts its events")
        elif self.point not in ("before", "after", "error"):
            raise UsageError(f"a gate is 'before', 'after' or 'error', not {self.point!r}")
        if self.where is not None and not callable(self.where):
            raise UsageError(f"where= takes a function of the pause, not {self.where!r}")

    def matches(self, visit: GateVisit) -> bool:
        call = visit.call
        any_tool = self.node == "tool:*" and call.kind == "tool"
        return (
            (visit.point, visit.events) == (self.point, self.after)
            and (any_tool or call.node == self.node)
            and self.call in (None, call.number_of_kind if any_tool else call.number)
            and (self.where is None or bool(self.where(Pause(visit))))
        )

    @property
    def filters(self) -> str:
        return (f", call={self.call}" if self.call else "") + (", where=..." if self.where else "")

    def __str__(self) -> str:
        return f"{self.node!r}, {self.point!r}{self.filters}" + ("" if self.after is None else f", after={self.after}")

"""What goes wrong in one run. Each step builds what a harness arranges for it, and prints as the source."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._engine.gates.pause import Target
from .._engine.gates.scripts import DecisionChain, Decisions, PlannedFault
from .._engine.session import Session
from .._engine.state.calls import Point
from .._wire.anthropic.replies import reply
from .._wire.faults import Fault, connection_error, http_error, timeout
from .orders import TriedOrder

STAND_IN = reply("This is the stand-in model, ending its turn.")
_PLANTED = "planted by graphmind"

# With whether the body has run. Agents tell these types apart, and only a timeout leaves that open.
TOOL_FAULTS: list[tuple[type[Exception], bool]] = [
    (RuntimeError, False),
    (TimeoutError, True),
    (ConnectionRefusedError, False),
    (TimeoutError, False),
]
# With the number of attempts that fail: one, which the SDK absorbs, or all.
MODEL_FAULTS: list[tuple[Fault, int | None]] = [
    (http_error(529), None),
    (connection_error(), None),
    (http_error(529), 1),
    (http_error(429), None),
    (timeout(), None),
    (http_error(400), None),
    (http_error(500), None),
]


@dataclass(frozen=True)
class Failure:
    node: str
    call: int
    fault: Fault | type[Exception]
    times: int | None = 1
    after_body: bool = False
    # Every later call of the node fails too.
    lasting: bool = False

    @property
    def kind(self) -> str:
        if isinstance(self.fault, Fault):
            return "model faults" if self.fault.after is None else "broken streams"
        return "tool faults"

    def _raised(self) -> Fault | Exception:
        return self.fault if isinstance(self.fault, Fault) else self.fault(_PLANTED)

    def build(self, session: Session) -> PlannedFault:
        calls = (None, lambda pause: pause.call >= self.call) if self.lasting else (self.call, None)
        times = None if self.lasting else self.times
        return PlannedFault(session.policy, Target(self.node, "before", *calls), self._raised(), times, self.after_body)

    @property
    def source(self) -> str:
        arguments = [repr(self.node), repr(self._raised())]
        if self.lasting:
            arguments += [f"where=lambda pause: pause.call >= {self.call}"] * (self.call > 1) + ["times=None"]
        else:
            arguments += [f"call={self.call}"] + [f"times={self.times}"] * (self.times != 1)
        return f"graphmind.fail({', '.join(arguments + ['after_body=True'] * self.after_body)})"

    def __str__(self) -> str:
        who = f"{self.node} call {self.call}" + (", and every later one," if self.lasting else "")
        if not isinstance(self.fault, Fault):
            return f"{who} raises {self.fault.__name__} {'after' if self.after_body else 'in place of'} its body"
        once = self.times == 1 and self.fault.after is None and not self.lasting
        return f"{who} fails with {self.fault!r}{' once' if once else ''}"


@dataclass(frozen=True)
class Abort:
    node: str
    call: int
    point: Point
    kind = "aborts"

    def build(self, session: Session) -> DecisionChain:
        chain = DecisionChain(session.gates.machine, Target(self.node, self.point, self.call, None))
        Decisions(chain).abort()
        return chain

    @property
    def source(self) -> str:
        return f"graphmind.on({self.node!r}, {self.point!r}, call={self.call}).abort()"

    def __str__(self) -> str:
        return f"the run is aborted at the {self.point} gate of {self.node} call {self.call}"


@dataclass(frozen=True)
class Order:
    names: tuple[str, ...]
    kind = "finishing orders"

    def build(self, session: Session) -> TriedOrder:
        return TriedOrder(session, self.names)

    @property
    def source(self) -> str:
        return f"graphmind.finish_in_order({', '.join(map(repr, self.names))})"

    def __str__(self) -> str:
        return f"parallel tools finish in the order {', '.join(self.names)}"


Step = Failure | Abort | Order


@dataclass(frozen=True)
class FaultPlan:
    """Its repr is its source: statements on `graphmind`."""

    steps: tuple[Step, ...] = ()
    # Only a runaway agent needs this in order to fail rather than hang.
    call_limit: int | None = None

    def __repr__(self) -> str:
        lines = [step.source for step in self.steps]
        lines += [f"graphmind.limit_calls({self.call_limit})"] * (self.call_limit is not None)
        return "\n".join([*lines, f"graphmind.answer({STAND_IN!r}, stand_in=True)"])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For Hypothesis, which would otherwise print the calls that built this."""
        with printer.indent(4):
            for line in repr(self).split("\n"):
                printer.break_()
                printer.text(line)

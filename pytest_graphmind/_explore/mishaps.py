"""What goes wrong in one run. Each step arranges itself on a harness, and prints as the source that does the same."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._engine.gates.machine import Point
from .._wire.anthropic.replies import reply
from .._wire.faults import Fault, connection_error, http_error, timeout
from .orders import TriedOrder

if TYPE_CHECKING:
    from .._harness import GraphMind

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

    def arrange(self, harness: GraphMind) -> None:
        if self.lasting:
            calls: dict[str, Any] = {"where": lambda pause: pause.call >= self.call, "times": None}
        else:
            calls = {"call": self.call, "times": self.times}
        harness.fail(self.node, self._raised(), after_body=self.after_body, **calls)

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

    def arrange(self, harness: GraphMind) -> None:
        harness.on(self.node, self.point, call=self.call).abort()

    @property
    def source(self) -> str:
        return f"graphmind.on({self.node!r}, {self.point!r}, call={self.call}).abort()"

    def __str__(self) -> str:
        return f"the run is aborted at the {self.point} gate of {self.node} call {self.call}"


@dataclass(frozen=True)
class Order:
    names: tuple[str, ...]
    kind = "finishing orders"

    def arrange(self, harness: GraphMind) -> None:
        session = harness._session
        harness._arrange(TriedOrder(session, self.names, harness._closing.explain), session.orders)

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

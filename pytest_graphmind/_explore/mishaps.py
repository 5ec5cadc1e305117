"""What goes wrong in one run. Each step arranges itself on a harness, and prints as the source that does the same."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.diff import count
from .._base.event_log import STEP
from .._engine.checks.closing import Arranged, Asserted
from .._engine.gates.cancel import PLANTED
from .._engine.gates.pause import Pause, Target
from .._engine.gates.scripts import Decisions
from .._engine.session import Session
from .._engine.state.calls import Point
from .._wire.faults import Fault, connection_error, http_error, timeout, too_long
from .._wire.meaning import Reply
from .orders import TriedOrder

MISHAPS = (
    *("api-error", "broken-stream", "tool-error", "order", "abort", "cut-reply", "quiet-end", "empty-reply"),
    *("bad-call", "reply-shape", "refusal", "pause-turn", "context", "never-stops", "odd-result", "cancel"),
)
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
_MISHAP_OF_FAULT = {
    "cut_stream": "broken-stream",
    "stream_error": "broken-stream",
    "end_stream": "quiet-end",
    "too_long": "context",
    "cancel": "cancel",
}
_FILLER, _FILLERS, _MOST_BYTES = "and so on ", 100_000, 900_000


@dataclass(frozen=True)
class _AtACall:
    node: str
    call: int

    @property
    def may_end_quietly(self) -> bool:
        """Whether an agent might take what is left of the turn for its end."""
        return False

    def _calls(self, lasting: bool) -> tuple[int | None, Callable[[Pause], object] | None]:
        return (None, lambda pause: pause.call >= self.call) if lasting else (self.call, None)

    def _filter(self, lasting: bool) -> list[str]:
        return (
            [f"where=lambda pause: pause.call >= {self.call}"] * (self.call > 1) if lasting else [f"call={self.call}"]
        )

    def _who(self, lasting: bool) -> str:
        return f"{self.node} call {self.call}" + (", and every later one," if lasting else "")


@dataclass(frozen=True)
class Failure(_AtACall):
    fault: Fault | type[Exception]
    times: int | None = 1
    after_body: bool = False
    # Every later call of the node fails too.
    lasting: bool = False
    # That of a tool's error.
    text: str = PLANTED

    @property
    def mishap(self) -> str:
        if not isinstance(self.fault, Fault):
            return "tool-error"
        return _MISHAP_OF_FAULT.get(self.fault.kind, "api-error" if self.fault.after is None else "quiet-end")

    @property
    def may_end_quietly(self) -> bool:
        return (
            isinstance(self.fault, Fault) and self.fault.kind in ("end_stream", "cut_stream") and bool(self.fault.after)
        )

    def _raised(self) -> Fault | Exception:
        return self.fault if isinstance(self.fault, Fault) else self.fault(*filter(None, [self.text]))

    def arrange(self, session: Session) -> Arranged:
        times = None if self.lasting else self.times
        return session.plant(self.node, self._raised(), *self._calls(self.lasting), times, self.after_body)

    @property
    def source(self) -> str:
        times = None if self.lasting else self.times
        arguments = [repr(self.node), repr(self._raised()), *self._filter(self.lasting)]
        arguments += [f"times={times}"] * (times != 1) + ["after_body=True"] * self.after_body
        return f"graphmind.fail({', '.join(arguments)})"

    def __str__(self) -> str:
        who, fault = self._who(self.lasting), self.fault
        if not isinstance(fault, Fault):
            what = fault.__name__ + ("" if self.text else " with no text")
            return f"{who} raises {what} {'after' if self.after_body else 'in place of'} its body"
        if fault.kind == "cancel":
            place = "in the stream of" if fault.after else "just after" if self.after_body else "at the start of"
            return f"the user cancels {place} {who}"
        if fault.kind == "end_stream":
            return f"the stream of {who} ends with no error after {count(fault.after or 0, 'event')}"
        once = self.times == 1 and fault.after is None and not self.lasting
        return f"{who} fails with {fault!r}{' once' if once else ''}"


@dataclass(frozen=True)
class Injection(_AtACall):
    """Another reply of the model's, or another result of a tool's."""

    mishap: str
    value: object
    # What the node does, such as "is refused".
    words: str
    lasting: bool = False
    # The reply to make last, if this one cannot follow itself.
    if_lasting: Reply | None = None

    @property
    def may_end_quietly(self) -> bool:
        return self.mishap in ("reply-shape", "pause-turn") and not self.lasting

    @property
    def has_no_content(self) -> bool:
        return isinstance(self.value, Reply) and not self.value.blocks

    def arrange(self, session: Session) -> Arranged:
        chain = session.script(Target(self.node, "before", *self._calls(self.lasting)))
        value = self.value if self.node == STEP else ast.literal_eval(repr(self.value))  # The agent may change it.
        Decisions(chain).inject(value, None if self.lasting else 1)
        return chain

    @property
    def source(self) -> str:
        gate = ", ".join([repr(self.node), *self._filter(self.lasting)])
        return f"graphmind.on({gate}).inject({self.value!r}{', times=None' * self.lasting})"

    def __str__(self) -> str:
        return f"{self._who(self.lasting)} {self.words}"


@dataclass(frozen=True)
class HugeResult(_AtACall):
    """One that does not fit the context window, so that the API refuses every request which holds it whole."""

    # A text, or a list or mapping with one more item for the text.
    usual: object
    mishap = "context"

    def _around(self, text: str) -> object:
        if isinstance(self.usual, dict):
            return {**self.usual, "details": text}
        return [*self.usual, text] if isinstance(self.usual, list) else text

    def arrange(self, session: Session) -> Arranged:
        session.plant(STEP, too_long(_MOST_BYTES), None, None, None, False)
        chain = session.script(Target(self.node, "before", self.call, None))
        Decisions(chain).inject(self._around(_FILLER * _FILLERS))
        return chain

    @property
    def source(self) -> str:
        value = f"{_FILLER!r} * {_FILLERS}".join(repr(self._around(_FILLER)).rsplit(repr(_FILLER), 1))
        return (
            f"graphmind.on({self.node!r}, call={self.call}).inject({value})\n"
            f"graphmind.fail({STEP!r}, {too_long(_MOST_BYTES)!r}, times=None)"
        )

    def __str__(self) -> str:
        return f"{self._who(False)} returns more than the context window holds"


@dataclass(frozen=True)
class Abort(_AtACall):
    point: Point
    mishap = "abort"

    def arrange(self, session: Session) -> Arranged:
        chain = session.script(Target(self.node, self.point, self.call, None))
        Decisions(chain).abort()
        return chain

    @property
    def source(self) -> str:
        return f"graphmind.on({self.node!r}, {self.point!r}, call={self.call}).abort()"

    def __str__(self) -> str:
        return f"the run is aborted at the {self.point} gate of {self._who(False)}"


@dataclass(frozen=True)
class Order:
    names: tuple[str, ...]
    mishap = "order"
    may_end_quietly = False

    def arrange(self, session: Session) -> Arranged:
        session.arrange(order := TriedOrder(session, self.names))
        return order

    @property
    def source(self) -> str:
        return f"graphmind.finish_in_order({', '.join(map(repr, self.names))})"

    def __str__(self) -> str:
        return f"parallel tools finish in the order {', '.join(self.names)}"


Step = Failure | Injection | HugeResult | Abort | Order


@dataclass(frozen=True)
class FaultPlan:
    """Its repr is its source: statements on `graphmind`."""

    steps: tuple[Step, ...] = ()
    # Only a runaway agent needs this in order to fail rather than hang.
    call_limit: int | None = None
    follow_up: str | None = None
    # One of the scenario's, which a run that is cut short does not reach.
    assertion: Asserted | None = None

    def __repr__(self) -> str:
        lines = [step.source for step in self.steps]
        lines += [f"graphmind.limit_calls({self.call_limit})"] * (self.call_limit is not None)
        options = [f"follow_up={self.follow_up!r}"] * (self.follow_up is not None)
        if check := self.assertion:
            arguments = [*map(repr, check.args), *(f"{name}={value!r}" for name, value in check.keywords.items())]
            options.append(f"then=lambda gm: gm.{check.method}({', '.join(arguments)})")
        return "\n".join([*lines, f"graphmind.watch_for_harm({', '.join(options)})"])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For Hypothesis, which would otherwise print the calls that built this."""
        with printer.indent(4):
            for line in repr(self).split("\n"):
                printer.break_()
                printer.text(line)

"""Runs, and the calls in them. They are data: the journal, the gates and the playback act on them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from ..._base.diff import printable
from ..._base.event_log import STEP, new_run_id
from ..._base.io import Signal
from ..._base.json_values import Json, JsonObject, as_object
from ..._base.jsonable import jsonable, opened, unsealed
from ..._base.objects import copy_of
from ..._wire.meaning import ToolRequest
from ...errors import AbortError
from .conversations import Conversations, Invocation
from .records import CallRecord, Source, Status
from .tally import Tally

Point = Literal["before", "after", "error", "stream"]


class ToolUse(Struct, eq=False):
    """A tool call that the model has asked for, and where it did."""

    request: ToolRequest
    invocation: Invocation
    step_id: int
    reply_id: str


def use_with_id(uses: Iterable[ToolUse], id: str | None) -> ToolUse | None:
    return next((use for use in uses if use.request.id == id), None)


def find_tool_use(uses: list[ToolUse], name: str, arguments: Json, exact: bool) -> ToolUse | None:
    """With `exact`, the arguments must agree, whether spread out or passed as one mapping."""
    given = as_object(arguments)
    for use in uses:
        if use.request.name == name and (use.request.input == given or [use.request.input] == [*given.values()]):
            return use
    named = [use for use in uses if use.request.name == name]
    for use in named:
        # The agent may add arguments of its own, such as a context.
        if (asked := as_object(use.request.input)) and asked.items() <= given.items():
            return use
    return named[0] if named and not exact else None


class Run:
    """The scope of an abort. Not thread-safe: its owner holds a lock."""

    def __init__(self, name: str | None, outer: Run | None = None, usage: Tally | None = None) -> None:
        """`usage` is that of the harness."""
        self.name = name
        self.id = new_run_id()
        self.outer = outer
        self.agent: Call | None = None
        self.finished = False
        self.aborted = threading.Event()
        self.abort_reason = ""
        self.refusals = 0
        self.on_abort: dict[Callable[[], None], None] = {}
        self.conversations = Conversations()
        self.awaited: list[ToolUse] = []
        self.history_length = 0
        # With that of the runs inside it.
        self.usage: Tally = Tally(outer.usage if outer else usage)

    def abort_error(self) -> AbortError:
        title = "the implicit run" if self.name is None else f"run {self.name!r}"
        return AbortError(f"{title} was aborted {self.abort_reason}")

    @contextlib.contextmanager
    def abort_signal(self) -> Iterator[Signal]:
        """Is set if the run is aborted before the block ends."""
        signal = Signal()
        self.on_abort[signal.set] = None
        if self.aborted.is_set():
            signal.set()
        try:
            yield signal
        finally:
            del self.on_abort[signal.set]

    def within(self, other: Run) -> bool:
        return self is other or (self.outer is not None and self.outer.within(other))


class Call:
    """One logical call of a node."""

    kind = ""
    gated = True
    # The work goes on after it has returned, as a stream does, and passes the after gate later.
    streaming = False
    # This call is a tool that the cassette stands in for, so replay never sees what it does inside.
    served = False
    status: Status | None = None
    output: object = None
    error: BaseException | None = None
    injected = False
    # What answered each attempt.
    sources: tuple[Source, ...] = ()
    held_at: Point | None = None
    seconds_held = 0.0
    # The journal gives these as the call starts.
    id = number = number_of_kind = 0
    began = 0.0

    def __init__(self, run: Run, name: str, instance_id: str, within: Call | None) -> None:
        self.run, self.name, self.instance_id, self.within = run, name, instance_id, within
        self.node = f"{self.kind}:{name}"

    def __str__(self) -> str:
        return printable(f"{self.node} call {self.number}" if self.gated else self.node)

    def is_of(self, node: str) -> bool:
        return node in (self.node, f"{self.kind}:*")

    def event(self) -> JsonObject:
        """A new payload, which so far only says what call it is about."""
        return {"nodeId": self.node, "instanceId": self.instance_id, "callId": self.id}

    def started(self, lane: JsonObject | None) -> JsonObject:
        """The payload of `node.started`."""
        place = self.parentage()
        return self.event() | {"kind": self.kind, "name": self.name} | place | self.details() | (lane or {})

    def finished(self, ended: float, has_recovered: bool) -> JsonObject:
        """The payload of `node.finished`."""
        payload = self.event() | {"status": self.status, "durationMs": (ended - self.began) // 1e-6 / 1000}
        payload |= self.summary()
        if self.seconds_held:
            payload["heldMs"] = round(self.seconds_held * 1000, 3)
        if self.injected:
            payload["injected"] = True
        if has_recovered:
            payload["recoveredFromError"] = True
        return payload

    def details(self) -> JsonObject:
        """What `node.started` says beside the call's place."""
        return {}

    def parentage(self) -> JsonObject:
        parent = self.within if self.within and self.within.run is self.run else self.run.agent
        return {"parentId": parent.node, "parentCallId": parent.id} if parent else {}

    @property
    def input(self) -> object:
        return None

    @property
    def returned(self) -> object:
        return self.exposed(self.output)

    @property
    def executions(self) -> int:
        """How often a tool's body ran, or a step got a reply."""
        return sum(source == "live" if self.kind == "tool" else source != "fault" for source in self.sources)

    @property
    def in_served_tool(self) -> bool:
        return self.within is not None and (self.within.served or self.within.in_served_tool)

    def exposed(self, output: object) -> object:
        """An output in the form that a test may see."""
        return output

    def summary(self) -> JsonObject:
        """What `node.finished` says beside the status."""
        return {}

    def record(self) -> CallRecord:
        output, status = self.returned, self.status
        return CallRecord(
            self.node, self.instance_id, self.input, output, self.error, status, self.injected, self.executions
        )


class AgentCall(Call):
    kind = "agent"
    gated = False

    def parentage(self) -> JsonObject:
        outer = self.run.outer
        parent = self.within if self.within and self.within.run is outer else outer and outer.agent
        return {"parentId": parent.node, "parentCallId": parent.id} if parent else {}


class ToolCall(Call):
    kind = "tool"
    # The call of the model's that this one answers.
    use: ToolUse | None = None
    # The adapter that caught it. A wrapped tool has none.
    seam: str | None = None
    # The arguments by name, as they were given and as a snapshot, and the function whose defaults complete them.
    given: dict[str, object]
    arguments: Json
    function: Callable[..., object]
    # Whether they go straight to that function. If not, something behind the gate may still refuse them.
    is_direct = False
    # Whether its snapshots look into objects, and copies of those arguments that are not JSON.
    is_sealed = False
    copies: dict[str, object]
    # The snapshot of arguments that hold objects, as the body left them.
    left: Json = None
    # A snapshot and a copy of the output, since the tool or its caller may go on to change it.
    shown_output: Json = None
    output_copy: object = None
    # What it had returned at each pause at its after gate, by the id of the pause.
    held_outputs: tuple[tuple[str, Json], ...] = ()

    def parentage(self) -> JsonObject:
        if self.use is None:
            return super().parentage()
        return {"parentId": STEP, "parentCallId": self.use.step_id, "toolUseIndex": self.use.request.index}

    def details(self) -> JsonObject:
        return {"input": self.arguments, "served": True} if self.served else {"input": self.arguments}

    @property
    def input(self) -> dict[str, object]:
        # A body that changes its arguments must not change what the test sees.
        return {name: self._as_given(name, value) for name, value in self.given.items()}

    def _as_given(self, name: str, value: object) -> object:
        snapshot = as_object(self.arguments).get(name)
        if type(value) in (dict, list):
            return unsealed(snapshot, str)
        return _as_it_was(value, snapshot, self.copies.get(name))

    @property
    def returned(self) -> object:
        return None if self.output is None else _as_it_was(self.output, self.shown_output, self.output_copy)

    def summary(self) -> JsonObject:
        sources = [*self.sources]
        return {"output": self.shown_output, "sources": sources} if self.status == "ok" else {"sources": sources}


def _as_it_was(value: object, snapshot: Json, copy: object) -> object:
    has_changed = copy is not None and opened(jsonable(value, sealed=True)) != opened(snapshot)
    return copy_of(copy, {}) if has_changed else value

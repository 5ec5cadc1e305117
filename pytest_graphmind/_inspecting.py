"""The methods of the harness with which a test looks at a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ._base.jsonable import jsonable
from ._engine.checks import assertions
from ._engine.gates.pause import check_node
from ._engine.session import Session
from ._engine.state.records import CallRecord, Counts, SentRequest
from .errors import UsageError
from .events import _PAYLOADS, Event

if TYPE_CHECKING:
    from ._views.graph.graph import Graph

_STATS = ("requests", "live", "recorded", "scripted", "fault", "tools_run", "tools_served", "pauses")


class Inspecting:
    _session: Session

    @property
    def events(self) -> list[Event]:
        return [Event.from_wire(event.to_wire()) for event in self._session.log.snapshot()]

    @property
    def requests(self) -> list[SentRequest]:
        """One for each HTTP attempt."""
        with self._session.lock:
            return list(self._session.requests)

    @property
    def graph(self) -> Graph:
        """The runs, steps and tools so far, ordered by cause. Compare it with `graph_snapshot`."""
        from ._views.graph.graph import graph_of

        return graph_of(self._session)

    def calls(self, node: str) -> list[CallRecord]:
        """One for each logical call of a node, in the order in which they started."""
        __tracebackhide__ = True
        check_node(node, kinds="tool|agent")
        with self._session.lock:
            return [call.record() for call in self._session.calls if node in (call.node, f"{call.kind}:*")]

    @property
    def usage(self) -> Counts:
        """Tokens summed over all replies, under the SDK's field names."""
        return Counts(self._session.usage)

    @property
    def stats(self) -> Counts:
        session = self._session
        calls = {"model_calls": session.call_numbers["llm"], "tool_calls": session.call_numbers["tool"]}
        now = {"held": len(session.gates.paused), "events": session.log.seq}
        return Counts({**{name: session.stats[name] for name in _STATS}, **calls, **now})

    def emit(self, type: str, payload: Mapping[str, Any] | None = None) -> None:
        """Adds an event of your own to the current run."""
        __tracebackhide__ = True
        data = jsonable({} if payload is None else payload)
        if not isinstance(type, str) or not isinstance(data, dict):
            raise UsageError(f"emit() takes a type name and a mapping, not {type!r} and {payload!r}")
        if type in _PAYLOADS:
            try:
                _PAYLOADS[type].model_validate(data)
            except ValidationError as error:
                raise UsageError(f"that is not the payload of a {type} event: {error}") from None
        if not self._session.closed:
            self._session.emit(type, data)

    def assert_no_requests_during_holds(self) -> None:
        """Fails if any request left, from any call, while a call was held."""
        __tracebackhide__ = True
        assertions.no_requests_during_holds(self._session)

    def assert_order(self, *nodes: str) -> None:
        """Fails unless these nodes started in this order. Others may come between."""
        __tracebackhide__ = True
        assertions.order(self._session, nodes)

    def assert_at_most_once(self, node: str) -> None:
        """Fails if this tool had its effect twice with the same arguments. A served result counts as an effect."""
        __tracebackhide__ = True
        assertions.at_most_once(self._session, node)

    def assert_usage(self, *, max_input_tokens: int | None = None, max_output_tokens: int | None = None) -> None:
        __tracebackhide__ = True
        assertions.usage(self._session, max_input_tokens, max_output_tokens)

"""The event stream: GraphMind protocol v1 envelopes as frozen pydantic models.

Attributes are in snake case. `payload["nodeId"]` and `to_wire()` use the protocol's own names.
Fields that a model does not list are kept.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializeAsAny
from pydantic.alias_generators import to_camel

__all__ = [
    "Delta",
    "ErrorInfo",
    "Event",
    "ExecPaused",
    "ExecResumed",
    "GraphHint",
    "NodeError",
    "NodeFinished",
    "NodeHint",
    "NodeStarted",
    "NodeToken",
    "Payload",
    "RunFinished",
    "RunStarted",
    "Sdk",
    "TokenUsage",
]

_Status = Literal["ok", "error", "aborted"]
_Kind = Literal["agent", "llm", "tool", "chain", "retriever", "server", "resource", "prompt", "custom"]


class Payload(BaseModel):
    """The base of all payloads, and the payload of a custom event."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow", frozen=True, defer_build=True)

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)

    def __getitem__(self, name: str) -> Any:
        return self.to_wire()[name]

    def __contains__(self, name: str) -> bool:
        return name in self.to_wire()

    def get(self, name: str, default: Any = None) -> Any:
        return self.to_wire().get(name, default)


class Sdk(Payload):
    name: str
    version: str


class ErrorInfo(Payload):
    name: str
    message: str
    stack: str | None = None


class TokenUsage(Payload):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int | None = None
    cache_creation_tokens: int | None = None


class Delta(Payload):
    t: Literal["text", "reasoning", "tool-args"]
    v: str


class NodeHint(Payload):
    node_id: str
    kind: _Kind
    name: str
    parent_id: str | None = None
    ungated: bool = False
    builtin: bool = False


class RunStarted(Payload):
    app: str
    sdk: Sdk
    meta: dict[str, Any] = {}


class RunFinished(Payload):
    status: _Status
    error: ErrorInfo | None = None


class GraphHint(Payload):
    nodes: list[NodeHint]


class _OfNode(Payload):
    node_id: str
    instance_id: str | None = None
    # Unique in one harness, which an instance id need not be.
    call_id: int | None = None


class NodeStarted(_OfNode):
    kind: _Kind
    name: str
    instance_id: str
    parent_id: str | None = None
    parent_call_id: int | None = None
    input: Any = None
    server_executed: bool = False
    ungated: bool = False


class NodeToken(_OfNode):
    deltas: list[Delta]


class NodeFinished(_OfNode):
    status: _Status
    duration_ms: float
    held_ms: float = 0
    output: Any = None
    usage: TokenUsage | None = None
    injected: bool = False
    server_executed: bool = False


class NodeError(_OfNode):
    error: ErrorInfo


class ExecPaused(_OfNode):
    pause_id: str
    point: Literal["before", "after", "error"]


class ExecResumed(Payload):
    pause_id: str
    action: Literal["continue", "retry", "inject", "abort"]


_PAYLOADS: dict[str, type[Payload]] = {
    "run.started": RunStarted,
    "run.finished": RunFinished,
    "graph.hint": GraphHint,
    "node.started": NodeStarted,
    "node.token": NodeToken,
    "node.finished": NodeFinished,
    "node.error": NodeError,
    "exec.paused": ExecPaused,
    "exec.resumed": ExecResumed,
}


class Event(Payload):
    gm: Literal[1]
    seq: int
    ts: int | float
    run_id: str
    type: str
    payload: SerializeAsAny[Payload]

    @classmethod
    def from_wire(cls, envelope: Mapping[str, Any]) -> Event:
        payload = _PAYLOADS.get(envelope.get("type", ""), Payload).model_validate(envelope.get("payload"))
        return cls.model_validate({**envelope, "payload": payload})

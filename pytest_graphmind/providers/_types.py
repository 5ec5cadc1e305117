"""What goes into and comes out of a provider. Messages, blocks and tools are the Messages API's own JSON."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from .._base.json_values import JsonObject
from ..errors import GraphMindError, UsageError

ThinkingMode = Literal["adaptive", "budget", "none"]
ThinkingReplayReason = Literal[
    "missing-signature", "thinking-retired", "content-changed", "prefix-changed", "sequence-changed"
]


class ProviderError(Exception):
    """The far end failed. This is no `GraphMindError`, because the wrappers exist to handle it."""

    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


class BrokenToolInput(ProviderError):
    """A reply holds a tool's input that is not complete JSON."""

    def __init__(self, tool: object, response: Response) -> None:
        problem = f"the input for the tool {tool!r} is not complete JSON"
        super().__init__(f"{problem}; the reply stopped with {response.stop_reason}", retryable=False)
        self.response = response


class CircuitOpenError(ProviderError):
    """The breaker sent nothing. It tries again at `retry_at`, by its own clock; `__cause__` is what opened it."""

    def __init__(self, message: str, *, retry_at: float = 0.0) -> None:
        super().__init__(message)
        self.retry_at = retry_at


class AgentError(GraphMindError):
    """The model gave no usable answer. `response` is the last thing that it said."""

    def __init__(self, message: str, *, response: Response) -> None:
        super().__init__(message)
        self.response = response


@dataclass(frozen=True)
class Request:
    messages: Sequence[Mapping[str, Any]]
    """An assistant message may carry `replay`, the evidence about its thinking, which is never sent."""
    _: KW_ONLY
    model: str | None = None
    system: str | Sequence[Mapping[str, object]] | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: Mapping[str, object] | None = None
    max_tokens: int = 4096
    temperature: float | None = None
    stop_sequences: Sequence[str] = ()
    thinking_budget: int | None = None
    max_retries: int | None = None
    """Overrides the SDK client's own retries."""
    on_replay_prepared: Callable[[ReplayPreparation], object] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.messages, list | tuple) or not all(isinstance(each, Mapping) for each in self.messages):
            raise UsageError('messages must be a list of dicts, such as [{"role": "user", "content": "Hello"}]')
        if not isinstance(self.tool_choice, Mapping | None):
            raise UsageError(f'tool_choice must be a dict, such as {{"type": "any"}}, not {self.tool_choice!r}')
        if isinstance(self.stop_sequences, str):
            raise UsageError(f"stop_sequences must be a list: write stop_sequences={[self.stop_sequences]}")

    @property
    def forces_tool(self) -> bool:
        return (self.tool_choice or {}).get("type") in ("any", "tool")


@dataclass(frozen=True)
class ThinkingOmission:
    """One thinking block that was left out of a request. It holds neither reasoning nor a signature."""

    message_index: int
    block_index: int
    reason: ThinkingReplayReason
    provider: str
    model: str
    reply_id: str | None
    fingerprint: str | None


@dataclass(frozen=True)
class ReplayPreparation:
    """A request as it is about to be sent. This proves neither delivery nor acceptance."""

    request: Request
    omissions: tuple[ThinkingOmission, ...]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    input: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Response:
    content: list[dict[str, Any]]
    stop_reason: str | None = "end_turn"
    usage: dict[str, Any] = field(default_factory=dict)
    id: str | None = None
    model: str | None = None
    replay: JsonObject | None = field(default=None, repr=False)
    replay_omissions: tuple[ThinkingOmission, ...] = ()

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def thinking(self) -> str:
        return "".join(block["thinking"] for block in self.content if block["type"] == "thinking")

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [ToolCall(b["id"], b["name"], b["input"]) for b in self.content if b["type"] == "tool_use"]

    @property
    def message(self) -> dict[str, Any]:
        """The reply as it belongs in a history: plain JSON, with its evidence."""
        return {"role": "assistant", "content": self.content, **({"replay": self.replay} if self.replay else {})}


@dataclass(frozen=True)
class Chunk:
    """A piece of a streamed reply. The last one has no text, and holds the whole `response`."""

    text: str = ""
    thinking: str = ""
    response: Response | None = None

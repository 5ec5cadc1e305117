"""Fast, free, offline and true tests for agents on Anthropic's and OpenAI's APIs."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    AbortError,
    BudgetError,
    CassetteError,
    ErrorResult,
    GraphMindError,
    GraphMindWarning,
    InvariantError,
    ReplayError,
    RequestRefused,
    UnsafeThinkingReplayError,
    UnsupportedClientError,
    UnsupportedThinkingError,
    UnsupportedToolChoiceError,
    UsageError,
)

if TYPE_CHECKING:
    from ._harness import GraphMind
    from ._views.graph.graph import Graph
    from ._wire.anthropic.replies import reply, thinking, tool_use
    from ._wire.faults import (
        cancel,
        connection_error,
        cut_stream,
        end_stream,
        http_error,
        stream_error,
        timeout,
        too_long,
    )

__version__ = "0.1.0"

__all__ = [
    "AbortError",
    "BudgetError",
    "CassetteError",
    "ErrorResult",
    "Graph",
    "GraphMind",
    "GraphMindError",
    "GraphMindWarning",
    "InvariantError",
    "ReplayError",
    "RequestRefused",
    "UnsafeThinkingReplayError",
    "UnsupportedClientError",
    "UnsupportedThinkingError",
    "UnsupportedToolChoiceError",
    "UsageError",
    "cancel",
    "connection_error",
    "cut_stream",
    "end_stream",
    "http_error",
    "reply",
    "stream_error",
    "thinking",
    "timeout",
    "too_long",
    "tool_use",
]

# Every pytest run imports this module, so these load on first use.
_LAZY = {
    "Graph": "_views.graph.graph",
    "GraphMind": "_harness",
    **dict.fromkeys(("cancel", "connection_error", "http_error", "timeout", "too_long"), "_wire.faults"),
    **dict.fromkeys(("cut_stream", "end_stream", "stream_error"), "_wire.faults"),
    **dict.fromkeys(("reply", "thinking", "tool_use"), "_wire.anthropic.replies"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    # freezegun reads every name that a module lists, which would import the SDK under its frozen clock.
    return [name for name in __all__ if name not in _LAZY or f"{__name__}.{_LAZY[name]}" in sys.modules]

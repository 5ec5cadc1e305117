"""One interface over Claude, OpenAI and a mock, wrappers that make it resilient, and a small tool loop on top."""

from ._agent import Agent
from ._anthropic import anthropic
from ._breaker import CircuitBreaker, with_circuit_breaker
from ._env import provider_from_env
from ._fallback import with_fallback
from ._gateway import invoke_model_gateway
from ._mock import MockProvider, mock
from ._openai import openai
from ._provider import Provider, forced_tool_choice_for
from ._retry import with_retry
from ._types import (
    AgentError,
    Chunk,
    CircuitOpenError,
    ProviderError,
    ReplayPreparation,
    Request,
    Response,
    ThinkingMode,
    ThinkingOmission,
    ThinkingReplayReason,
    ToolCall,
)

__all__ = [
    "Agent",
    "AgentError",
    "Chunk",
    "CircuitBreaker",
    "CircuitOpenError",
    "MockProvider",
    "Provider",
    "ProviderError",
    "ReplayPreparation",
    "Request",
    "Response",
    "ThinkingMode",
    "ThinkingOmission",
    "ThinkingReplayReason",
    "ToolCall",
    "anthropic",
    "forced_tool_choice_for",
    "invoke_model_gateway",
    "mock",
    "openai",
    "provider_from_env",
    "with_circuit_breaker",
    "with_fallback",
    "with_retry",
]

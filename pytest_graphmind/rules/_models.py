"""What each model accepts, and how its id is spelt on each platform."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Model:
    """What one model family accepts. Every default makes no claim, so it refuses nothing."""

    thinking: Literal["adaptive", "budget", "both", "none"] | None = None
    can_disable_thinking: bool = True
    between_tools: bool = True
    """Whether it takes the thinking type `between_tools`."""
    high_effort_needs_thinking: bool = False
    forced_tool_choice: bool = True
    sampling: Literal["fixed", "free"] | None = None
    temperature_with_top_p: bool = True
    prefill: bool = True
    system_role: bool = True
    prefix_check: Literal["always", "by-account"] | None = None
    """Whether thinking is bound to the conversation before it. Older accounts are exempt on some models."""
    max_tokens: int | None = None
    refused_efforts: tuple[str, ...] = ()


_V3 = Model(thinking="none", between_tools=False, sampling="free", system_role=False, refused_efforts=("xhigh",))
_V4 = replace(_V3, thinking="budget")
_V4_5 = replace(
    _V4, temperature_with_top_p=False, max_tokens=64_000, refused_efforts=("low", "medium", "high", "xhigh", "max")
)
_V4_6 = replace(_V4_5, thinking="both", prefill=False, max_tokens=128_000, refused_efforts=("xhigh",))
_V5 = Model(thinking="adaptive", between_tools=False, sampling="fixed", prefill=False, max_tokens=128_000)
_ALWAYS_THINKS = replace(_V5, can_disable_thinking=False)
_V5_5 = replace(_ALWAYS_THINKS, forced_tool_choice=False, prefix_check="by-account")
_V5_6 = replace(_V5_5, prefix_check="always", max_tokens=None)

MODELS: dict[str, Model] = {
    "claude-opus-5-6": _V5_6,
    "claude-sonnet-5-6": _V5_6,
    "claude-fable-5-2": _V5_6,
    "claude-mythos-5-2": _V5_6,
    "claude-opus-5-5": _V5_5,
    "claude-sonnet-5-5": replace(_V5_5, between_tools=True, high_effort_needs_thinking=True),
    "claude-haiku-5-5": replace(_V5, high_effort_needs_thinking=True, prefix_check="by-account"),
    "claude-fable-5-1": _V5_5,
    "claude-mythos-5-1": _V5_5,
    "claude-fable-5": _ALWAYS_THINKS,
    "claude-mythos-5": _ALWAYS_THINKS,
    "claude-mythos-preview": replace(_ALWAYS_THINKS, thinking="both", max_tokens=None),
    "claude-opus-5": replace(_V5, high_effort_needs_thinking=True),
    "claude-sonnet-5": _V5,
    "claude-opus-4-8": _V5,
    "claude-opus-4-7": replace(_V5, system_role=False),
    "claude-opus-4-6": _V4_6,
    "claude-sonnet-4-6": _V4_6,
    "claude-opus-4-5": replace(_V4_5, refused_efforts=("xhigh", "max")),
    "claude-sonnet-4-5": _V4_5,
    "claude-haiku-4-5": _V4_5,
    "claude-opus-4-1": _V4,
    "claude-opus-4": _V4,
    "claude-sonnet-4": _V4,
    "claude-3-7-sonnet": _V4,
    "claude-3-5-sonnet": _V3,
    "claude-3-5-haiku": _V3,
    "claude-3-opus": _V3,
    "claude-3-sonnet": _V3,
    "claude-3-haiku": _V3,
}
"""By family or by exact id. Add to it, or replace an entry, to teach the rules a model or an alias."""

_FAMILY = r"(claude-[a-z0-9-]+?)"
_DIRECT_OR_VERTEX = re.compile(
    rf"(?:(?:projects/[^/]+/locations/[^/]+/)?publishers/anthropic/models/)?{_FAMILY}(?:-0|-latest|[-@][0-9]{{8}})?"
)
_BEDROCK = re.compile(
    r"(?:arn:aws[a-z-]*:bedrock:[a-z0-9-]*:[0-9]*:(?:foundation-model|inference-profile)/)?"
    rf"(?:(?:us|eu|apac|global|jp|au)\.)?anthropic\.{_FAMILY}(?:-[0-9]{{8}})?(?:-v[0-9]+(?::[0-9]+)?)?"
)
_DECORATED = re.compile(rf"{_FAMILY}(?:-0|-latest|-[0-9]{{8}})?(?:(?:[@:\[]|-v[0-9]).*)?")


def find_model(model_id: object) -> Model | None:
    """The table's entry for an Anthropic, Bedrock or Vertex id, or None if the id does not say which model it is."""
    if not isinstance(model_id, str):
        return None
    match = _DIRECT_OR_VERTEX.fullmatch(model_id) or _BEDROCK.fullmatch(model_id)
    return MODELS.get(model_id) or (MODELS.get(match[1]) if match else None)


def is_claude(model_id: str) -> bool:
    """Whether the id says so. Any other may be served by anyone, on terms that we do not know."""
    return "claude" in model_id.lower() or find_model(model_id) is not None


def guess_model(model_id: str) -> Model | None:
    """Also reads router aliases. Good enough to shape a request, never to refuse one."""
    _, claude, rest = model_id.lower().replace(".", "-").partition("claude-")
    match = _DECORATED.fullmatch(claude + rest)
    return find_model(model_id) or (MODELS.get(match[1]) if match else None)

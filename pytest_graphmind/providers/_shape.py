"""Turns a request into the JSON body that its model takes."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import UnsupportedThinkingError, UnsupportedToolChoiceError
from ..rules._models import guess_model
from ..rules._parameters import MIN_BUDGET
from ._types import Request, ThinkingMode

_ROOM_TO_ANSWER = 1024


def table_mode(model: str) -> ThinkingMode:
    known = guess_model(model)
    if known is None or known.thinking is None:
        return "adaptive"  # A model that we have not heard of is most likely a new one.
    if known.thinking == "both":
        # A budget is honoured where thinking is optional; a model that always thinks is left to decide.
        return "budget" if known.can_disable_thinking else "adaptive"
    return known.thinking


def check_thinking(request: Request, mode: ThinkingMode, provider: str, model: str | None) -> None:
    __tracebackhide__ = True
    budget = request.thinking_budget
    if budget is None:
        return
    if mode == "none":
        reason, why = "no-thinking", "it cannot think. Drop thinking_budget, or choose another model"
    elif request.temperature not in (None, 1):
        reason, why = "temperature", f"thinking takes only the default temperature, not {request.temperature!r}"
    elif not isinstance(budget, int | float) or (mode == "budget" and (type(budget) is not int or budget < MIN_BUDGET)):
        reason, why = "budget", f"its budget must be a whole number of at least {MIN_BUDGET}, not {budget!r}"
    elif mode == "budget" and request.forces_tool and request.tools:
        reason, why = "forced-tool-choice", "a tool cannot be forced with a budget. Use strategy='instruct'"
    else:
        return
    message = f"{provider} cannot ask {model or 'its model'} to think: {why}."
    raise UnsupportedThinkingError(message, reason=reason, provider=provider, model=model)


def forced_choice_refused(provider: str, model: str | None) -> UnsupportedToolChoiceError:
    message = (
        f"{provider} cannot force {model or 'its model'} to call a tool. "
        "Ask in the prompt instead (for an Agent, strategy='instruct'), or choose another model."
    )
    return UnsupportedToolChoiceError(message, provider=provider, model=model)


def body_of(request: Request, model: str, mode: ThinkingMode, parallel_tool_calls: bool) -> dict[str, object]:
    body: dict[str, object] = {"model": model, "max_tokens": room_for(request)}
    if request.system:
        body["system"] = request.system
    said = (message for message in request.messages if not _says_nothing(message))
    body["messages"] = [{key: value for key, value in message.items() if key != "replay"} for message in said]
    if request.stop_sequences:
        body["stop_sequences"] = list(request.stop_sequences)
    if request.tools:
        body["tools"] = list(request.tools)
        choice = dict(request.tool_choice or {})
        if not parallel_tool_calls and choice.setdefault("type", "auto") in ("auto", "any"):
            choice["disable_parallel_tool_use"] = True
        if choice:
            body["tool_choice"] = choice

    budget = request.thinking_budget
    if budget is None:
        if request.temperature is not None:
            body["temperature"] = request.temperature
        return body
    # With thinking the temperature can only be its default, which newer API versions refuse to be told.
    adaptive = {"type": "adaptive", "display": "summarized"}
    body["thinking"] = {"type": "enabled", "budget_tokens": budget} if mode == "budget" else adaptive
    return body


def room_for(request: Request) -> int:
    """The limit on tokens, which thinking counts towards."""
    budget = request.thinking_budget
    return request.max_tokens if budget is None or request.max_tokens > budget else int(budget) + _ROOM_TO_ANSWER


def _says_nothing(message: Mapping[str, object]) -> bool:
    """An empty reply, or one that was all thinking, stays in a history but cannot be sent."""
    return message.get("role") == "assistant" and not message.get("content")

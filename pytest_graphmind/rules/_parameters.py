"""Rules about the parameters beside the conversation: thinking, sampling and limits."""

from __future__ import annotations

from collections.abc import Iterator

from ._catalog import Violation, violation
from ._request import Request, as_list, as_object, shown

MIN_BUDGET = 1024
# The SDK's types allow no null for any of these. For the first two, the API has also been seen to refuse it.
_NULL_REFUSED = ("system", "tools")
_NULL_UNTYPED = ("metadata", "stop_sequences", "temperature", "thinking", "tool_choice", "top_k", "top_p")


def thinking_type(request: Request) -> Iterator[Violation]:
    model, name, asked = request.model, request.model_id, request.thinking_type
    if model.thinking == "none" and asked in ("enabled", "adaptive"):
        yield violation("thinking-unsupported", "thinking", f"{name} cannot think; leave `thinking` out")
    elif asked == "enabled" and model.thinking == "adaptive":
        yield violation("thinking-type", "thinking.type", f"{name} takes no budget; send the type 'adaptive'")
    elif asked == "adaptive" and model.thinking == "budget":
        yield violation("thinking-type", "thinking.type", f"{name} needs the type 'enabled' with `budget_tokens`")
    elif asked == "disabled" and not model.can_disable_thinking:
        yield violation("thinking-type", "thinking.type", f"{name} refuses 'disabled'; leave `thinking` out")
    elif asked == "between_tools" and not model.between_tools:
        yield violation("thinking-type", "thinking.type", f"{name} does not take 'between_tools'")

    stray = {"adaptive": "budget_tokens", "disabled": "display"}.get(asked)
    if stray and request.thinking.get(stray) is not None:
        yield violation("thinking-stray-field", f"thinking.{stray}", f"the type {asked!r} has no such field")

    if request.thinking.get("block_binding") is not None:
        if asked in ("disabled", "between_tools"):
            yield violation("thinking-block-binding", "thinking.block_binding", "this needs thinking to be on")
        elif not request.has_beta("thinking-binding-controls-"):
            message = "this needs the beta thinking-binding-controls-2026-08-01"
            yield violation("thinking-block-binding", "thinking.block_binding", message, sure=request.knows_betas)


def thinking_budget(request: Request) -> Iterator[Violation]:
    if request.thinking_type != "enabled":
        return
    budget, limit = request.thinking.get("budget_tokens"), request.body.get("max_tokens")
    if not isinstance(budget, int) or budget < MIN_BUDGET:
        message = f"the budget must be a whole number of at least {MIN_BUDGET}, not {shown(budget)}"
        # Whether 2048.0 passes for a whole number is not known.
        whole = isinstance(budget, float) and budget.is_integer() and budget >= MIN_BUDGET
        yield violation("thinking-budget", "thinking.budget_tokens", message, sure=not whole)
    elif isinstance(limit, int) and budget >= limit and not request.has_beta("interleaved-thinking-"):
        message = f"thinking counts toward max_tokens ({limit}), which must be above the budget ({budget})"
        yield violation("thinking-budget-max-tokens", "thinking.budget_tokens", message)


def sampling(request: Request) -> Iterator[Violation]:
    model, name = request.model, request.model_id
    given = {key: request.body[key] for key in ("temperature", "top_p", "top_k") if request.body.get(key) is not None}
    thinks = request.thinking_type in ("enabled", "adaptive")
    for key, value in given.items():
        if request.since_2026_10_21:
            message = f"API version {request.api_version} takes no `{key}`, on any model; leave it out"
            yield violation("sampling-removed", key, message, sure=request.for_claude)
        elif not isinstance(value, int | float) or model.sampling is None:
            continue
        elif thinks and _off_default(key, value, least_top_p=0.95):
            yield violation("thinking-sampling", key, f"thinking does not work with {key}={value}; leave it out")
        elif model.sampling == "fixed" and _off_default(key, value, least_top_p=0.99):
            yield violation("sampling-fixed", key, f"{name} does not take {key}={value}; leave it out")
        elif key == "temperature" and not 0 <= value <= 1:
            yield violation("temperature-range", key, f"temperature must be from 0 to 1, not {value}")
        elif key == "top_p" and "temperature" in given and not model.temperature_with_top_p:
            yield violation("temperature-with-top-p", key, f"{name} takes `temperature` or `top_p`, not both")


def _off_default(key: str, value: float, least_top_p: float) -> bool:
    # Some clients send -1 to mean "unset"; no source says that this is refused.
    return {"temperature": value != 1, "top_p": 0 <= value < least_top_p, "top_k": value >= 0}[key]


def limits(request: Request) -> Iterator[Violation]:
    model, name, body = request.model, request.model_id, request.body
    limit = body.get("max_tokens")
    lifted = request.has_beta("output-")
    if isinstance(limit, int) and model.max_tokens and limit > model.max_tokens and not lifted:
        yield violation("max-tokens-limit", "max_tokens", f"{name} allows at most {model.max_tokens}, not {limit}")
    if isinstance(limit, float):
        yield violation("parameter-type", "max_tokens", f"this must be an integer, not {limit}")
    for key in (*_NULL_REFUSED, *_NULL_UNTYPED):
        if key in body and body[key] is None:
            message = "None is sent as null; leave the argument out instead"
            yield violation("null-field", key, message, sure=request.for_claude and key in _NULL_REFUSED)
    for index, stop in enumerate(as_list(body.get("stop_sequences"))):
        if isinstance(stop, str) and not stop.strip():
            message = f"a stop sequence must hold more than whitespace, and this is {shown(stop)}"
            yield violation("stop-sequence-blank", f"stop_sequences[{index}]", message, sure=request.for_claude)

    effort, off = as_object(body.get("output_config")).get("effort"), ("disabled", "between_tools")
    if effort in model.refused_efforts:
        yield violation("effort-unsupported", "output_config.effort", f"{name} does not take the effort {effort!r}")
    elif effort in ("xhigh", "max") and model.high_effort_needs_thinking and request.thinking_type in off:
        message = f"{name} takes the effort {effort!r} only with adaptive thinking"
        yield violation("thinking-off-effort", "output_config.effort", message)


CHECKS = (thinking_type, thinking_budget, sampling, limits)

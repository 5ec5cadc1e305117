"""Every rule's name, severity and source. Names are public and never change."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

from ..errors import UsageError

Severity = Literal["refuse", "warn"]


@dataclass(frozen=True)
class Rule:
    description: str
    severity: Severity
    """The most that it does: a refusing rule only warns about a case that its sources leave open."""
    source: str


@dataclass(frozen=True)
class Violation:
    rule: str
    path: str
    severity: Severity
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message} [{self.rule}]"


def _refuse(description: str, source: str) -> Rule:
    return Rule(description, "refuse", source)


def _warn(description: str, source: str) -> Rule:
    return Rule(description, "warn", source)


RULES: Mapping[str, Rule] = MappingProxyType(
    {
        # Thinking
        "thinking-unsupported": _refuse("Thinking on a model that cannot think", "docs"),
        "thinking-type": _refuse("A thinking type that the model lacks", "docs, SDK"),
        "thinking-budget": _refuse("A budget that is not a whole number of at least 1024", "docs, SDK"),
        "thinking-budget-max-tokens": _refuse("A budget not below `max_tokens`, unless interleaved", "docs, SDK"),
        "thinking-sampling": _refuse("Temperature other than 1, `top_p` under 0.95 or `top_k` while thinking", "docs"),
        "thinking-forced-tool": _refuse("A forced tool choice with a thinking budget", "docs, probes"),
        "thinking-off-effort": _refuse("Effort `xhigh` or `max` with thinking off, on some models", "docs"),
        "thinking-block-binding": _refuse("`block_binding` without its beta, or with thinking off", "docs, SDK"),
        "thinking-stray-field": _warn("`budget_tokens` on adaptive thinking, or `display` on disabled", "probes"),
        # Other parameters
        "sampling-removed": _refuse("Any sampling parameter, from API version 2026-10-21", "docs, SDK"),
        "sampling-fixed": _refuse("A sampling parameter off its default, on Claude 4.7 and later", "docs, probes"),
        "temperature-range": _refuse("Temperature outside 0 to 1", "docs"),
        "temperature-with-top-p": _refuse("Both temperature and `top_p`, on Claude 4.5 and 4.6", "docs"),
        "max-tokens-limit": _refuse("`max_tokens` above the model's limit", "pydantic-ai, probes"),
        "effort-unsupported": _refuse("An effort level that the model lacks", "docs, recording"),
        "parameter-type": _warn("A fractional `max_tokens`", "probes"),
        "null-field": _refuse("Null `system` or `tools`; other nulls that the SDK's types forbid warn", "SDK, probes"),
        "stop-sequence-blank": _refuse("A stop sequence of whitespace alone", "reports"),
        # Tools
        "forced-tool-unsupported": _refuse("A forced tool choice on a model that takes none", "docs"),
        "tool-choice-undeclared": _refuse("A forced choice of a tool that is not declared", "probes, reports"),
        "tool-choice-without-tools": _warn("`tool_choice` `auto` or `none` with no tools", "sources conflict"),
        "tool-name": _refuse("A tool name that is not 1 to 128 letters, digits, `_` or `-`", "docs, probes"),
        "tool-name-duplicate": _refuse("Two tools with one name", "probes, reports"),
        "tool-schema": _refuse("An `input_schema` that is not a plain object schema", "SDK, probes"),
        "tool-property-name": _refuse("A property that is not 1 to 64 letters, digits, `_`, `.` or `-`", "reports"),
        "tools-all-deferred": _refuse("Every tool has `defer_loading`", "docs, pydantic-ai"),
        # Tool calls and results
        "tool-result-missing": _refuse("A call with no result in the next turn", "docs, probes"),
        "tool-result-not-first": _refuse("Another block before the tool results", "docs, probes"),
        "tool-result-orphan": _refuse("A result for no call of the previous turn", "probes, reports"),
        "tool-result-duplicate": _refuse("Two results for one call", "probes, reports"),
        "tool-error-empty": _refuse("An `is_error` result with no content", "reports"),
        "tool-error-not-text": _warn("An `is_error` result that holds more than text", "reports"),
        "tool-use-id": _refuse("A `tool_use` id that is not letters, digits, `_` or `-`", "probes, reports"),
        "tool-use-id-duplicate": _refuse("Two calls with one id; across turns it only warns", "reports"),
        "tool-use-input": _warn("A `tool_use` input that is not an object", "probes"),
        "server-tool-unanswered": _refuse("An open server tool call that cannot be resumed", "docs"),
        "server-tool-result-orphan": _refuse("A server tool result with no earlier call", "reports"),
        # Messages
        "messages-empty": _refuse("No messages", "probes, reports"),
        "message-shape": _refuse(
            "A body, message, content, block or tool choice of the wrong JSON type, or a block with no `type`",
            "SDK, recording",
        ),
        "message-role": _refuse("A role other than user, assistant or system", "SDK"),
        "message-is-response": _warn("A whole response sent back as a message", "probes"),
        "sdk-only-field": _refuse("`parsed_output` in a text block, even if null", "SDK, reports"),
        "image-media-type": _refuse("An image that is not JPEG, PNG, GIF or WebP, or is called `image/jpg`", "SDK"),
        "user-content-empty": _refuse("A user turn with no content", "probes, reports"),
        "assistant-content-empty": _warn("An empty assistant turn before the end", "sources conflict"),
        "text-empty": _refuse("An empty text block", "probes, reports"),
        "text-whitespace": _refuse("A turn or system prompt of whitespace alone", "probes, reports"),
        "prefill-unsupported": _refuse("A final assistant turn, on Claude 4.6 and later", "docs, probes"),
        "prefill-whitespace": _refuse("A prefill that ends in whitespace", "probes, reports"),
        "prefill-with-thinking": _warn("A prefill with a thinking budget", "sources conflict"),
        "system-role-unsupported": _refuse("A `system` message on a model that takes none", "docs, probes"),
        "system-role-position": _refuse("A `system` message that does not sit after a user turn", "docs, probes"),
        "assistant-document": _refuse("A document in an assistant turn, from API version 2026-10-21", "docs"),
        "user-citations": _refuse("Citations on user text, from API version 2026-10-21", "docs"),
        # Prompt caching
        "cache-too-many": _refuse("More than four cache marks", "docs, probes"),
        "cache-ttl-order": _refuse("A `1h` mark after a `5m` one", "probes, reports"),
        "cache-ttl-conflict": _refuse("A top-level TTL that differs from the last block's", "docs, probes"),
        "cache-deferred-tool": _refuse("A cache mark on a deferred tool", "docs, pydantic-ai"),
        "cache-empty-text": _refuse("A cache mark on empty text", "probes, reports"),
        "cache-misplaced": _warn("A cache mark on thinking, or inside a tool result's content", "probes"),
        # Thinking that is sent back
        "thinking-in-user-turn": _warn("A thinking block in a user turn", "probes"),
        "thinking-last-block": _warn("An assistant turn that ends in thinking", "reports"),
        "thinking-signature-missing": _refuse("A thinking block with no signature", "probes, reports"),
        "thinking-signature-changed": _refuse("A signature that is not the one the model gave", "probes, reports"),
        "thinking-edited": _refuse("Thinking text edited in the active turn", "docs"),
        "thinking-rearranged": _refuse("Adjacent thinking blocks partly dropped, repeated or joined", "docs, probes"),
        "thinking-removed": _warn("Thinking dropped from the active turn", "sources conflict"),
        "thinking-reintroduced": _refuse("Thinking put back before a block that was made without it", "docs"),
        "thinking-sequence-changed": _refuse("Thinking dropped or moved between two kept blocks", "docs"),
        "thinking-prefix-changed": _refuse(
            "System, tools or messages changed before bound thinking", "docs, recording"
        ),
        # OpenAI's alone
        "tool-calls-empty": _refuse("An empty list as `tool_calls`", "reports"),
        "tool-call-id-length": _refuse("A call's id of over 40 characters, or 64 in Responses", "reports"),
        "assistant-content-null": _refuse("An assistant message with null or no content, and no calls", "SDK, reports"),
        "item-id-duplicate": _refuse("An item that the conversation holds already", "reports"),
        "reasoning-alone": _refuse("A reasoning item without the item that followed it", "recording"),
        "reasoning-missing": _refuse("An item with its `id`, but without the reasoning before it", "reports"),
    }
)


def violation(rule: str, path: str, message: str, *, sure: bool = True) -> Violation:
    return Violation(rule, path, RULES[rule].severity if sure else "warn", message)


def rule_names(names: Iterable[str]) -> frozenset[str]:
    """Checks names that a user typed, since a misspelt one would silently skip nothing."""
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not isinstance(name, str) or name not in RULES:
            near = difflib.get_close_matches(str(name), RULES)
            hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else "See pytest_graphmind.rules.RULES."
            raise UsageError(f"there is no request rule named {name!r}. {hint}")
    return frozenset(listed)

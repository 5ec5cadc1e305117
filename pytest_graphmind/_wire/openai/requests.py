"""Addresses, headers and the top-level fields of a request."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from ..._base.json_values import Json, JsonObject, as_object
from ..meaning import Access, Habits, Versions, Vocabulary
from ..request import Request

VOCABULARY = Vocabulary(
    structure=frozenset({"type", "role", "object", "finish_reason", "encrypted_content"}),
    arguments="arguments",
    user_data=frozenset({"messages", "input", "instructions", "content", "arguments", "schema"}),
    repeated=("instructions", "tools"),
    thread="previous_response_id",
    key_variables=("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "OPENAI_ADMIN_KEY"),
    instructions="instructions",
    schema="parameters",
    usual_stops=("stop", "tool_calls", "function_call", "completed"),
    tool_call_id=r"(?:call|fc)_[A-Za-z0-9_]{6,}",
    server_noise=r"container_id|approval_request_id|internal_chat_message_metadata_passthrough",
    key_prefixes=("sk-proj-", "sk-svcacct-", "sk-admin-"),
    account_domains=(".openai.azure.com", ".cognitiveservices.azure.com"),
    access=Access(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        {"OPENAI_API_KEY": ("authorization", "Bearer {}")},
    ),
    request_id="x-request-id",
    version_parameter="api-version",
)
# Azure names the model in the path. Other hosts put what they like before the endpoint, with or without a "/v1".
DEPLOYMENT = r"/openai/deployments/(?P<model>[^/]+)"
_OWN_HOST = re.compile(r"(^|\.)(api\.openai\.com|openai\.azure\.com)$")
_OWN_CLIENT = re.compile(r"(Async)?(Azure|Bedrock)?OpenAI/")
_SETTINGS = ("temperature", "top_p", "tool_choice", "parallel_tool_calls", "reasoning", "reasoning_effort", "stop")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# The fields that the SDK's types let be null, which then means the default. The API refuses any other null.
_NULLABLE = frozenset(
    {"audio", "background", "context_management", "conversation", "frequency_penalty", "include", "instructions"}
    | {"logit_bias", "logprobs", "max_tool_calls", "metadata", "modalities", "moderation", "n", "prediction", "prompt"}
    | {"presence_penalty", "previous_response_id", "prompt_cache_key", "prompt_cache_retention", "reasoning", "seed"}
    | {"reasoning_effort", "safety_identifier", "service_tier", "stop", "storage_routing", "store", "stream"}
    | {"stream_options", "temperature", "top_logprobs", "top_p", "truncation", "verbosity", *_LIMITS}
)


def without_prefix(path: str, resources: str) -> str | None:
    """`resources` is a pattern for the first part of an endpoint after "/v1/"."""
    found = re.search(rf"(?:{DEPLOYMENT})?/(?:{resources})(?:/.*)?$", path)
    return found and (found[0] if found["model"] else f"/v1{found[0]}")


def is_own(host: str, headers: Mapping[str, str]) -> bool:
    """Whether a request went to OpenAI or came from its SDK, whatever its endpoint."""
    return bool(_OWN_HOST.search(host) or _OWN_CLIENT.match(headers.get("user-agent", "")))


def versions(headers: Mapping[str, str]) -> Versions:
    return _versions(headers.get("openai-beta", ""))


@lru_cache(64)
def _versions(betas: str) -> Versions:
    return Versions("v1", tuple(sorted(set(betas.replace(",", " ").split()))))


def as_sent(path: str, request: Request) -> tuple[str, dict[str, str]]:
    return path, {"openai-beta": ",".join(request.betas)} if request.betas else {}


def settings(request: Request) -> JsonObject:
    names = ("instructions", *_LIMITS, *_SETTINGS)
    return {name: request.fields[name].value for name in names if name in request.fields}


def counts_in_matching(field: str, value: Json) -> bool:
    if value is None:
        return field not in _NULLABLE
    return not (field == "stream" and value is False) and not (field == "tool_choice" and value == "auto")


def comparable_field(field: str, value: Json) -> Json:
    match field, value:
        case ("stop", [str(only)]) | ("conversation", {"id": str(only)}) if isinstance(value, list | dict):
            return only if len(value) == 1 else value
    return value


def habits(request: Request) -> Habits:
    return Habits(
        # A completion shows no thinking, except on some other vendors' hosts.
        thinks=as_object(request.get("reasoning")).get("effort", "none") != "none",
        calls=request.get("tool_choice") != "none",
        calls_in_parallel=request.get("parallel_tool_calls") is not False and request.get("functions") is None,
    )


def forced_format(request: Request) -> Json:
    choice = request.get("tool_choice")
    mode = as_object(as_object(choice).get("allowed_tools") or choice).get("mode", choice)
    forced = None if mode in (None, "auto", "none") else [choice, request.get("tools")]
    schema = request.get("response_format") or as_object(request.get("text")).get("format")
    schema = None if as_object(schema).get("type") == "text" else schema
    return [forced, schema] if forced or schema else None

"""Addresses, headers and the top-level fields of a request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ..._base.json_values import Json, JsonObject, as_object, objects_in
from ..frames import AwsFraming
from ..meaning import Access, ToolOffer, Versions, Vocabulary
from ..request import Request, Route
from .messages import comparable_content

VOCABULARY = Vocabulary(
    structure=frozenset({"type", "role", "signature", "stop_reason"}),
    arguments="input",
    user_data=frozenset({"input_schema", "schema", "input_examples", "input", "messages", "system", "content"}),
    repeated=("system", "tools"),
    thread="thread",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    instructions="system",
    schema="input_schema",
    usual_stops=("end_turn", "tool_use"),
    tool_call_id=r"(?:srv|mcp)?toolu_[A-Za-z0-9_]+",
    server_noise=r"encrypted_\w+|file_id|page_age|retrieved_at|tool_use_id",
    key_prefixes=("sk-ant-",),
    account_domains=(".services.ai.azure.com",),
    betas="anthropic_beta",
    signed="thinking",
    access=Access(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
        {"ANTHROPIC_API_KEY": ("x-api-key", "{}"), "ANTHROPIC_AUTH_TOKEN": ("authorization", "Bearer {}")},
    ),
)
_PLATFORM_PATH = re.compile(r"/publishers/anthropic/.*|/model/.*|/v1/(?!.*/v1/).*")
_STEP = re.compile(
    r"/v1/messages"
    r"|/model/(?P<bedrock>.+)/invoke(?P<frames>-with-response-stream)?"
    r"|/publishers/anthropic/models/(?!count-tokens)(?P<vertex>.+):(?:rawPredict|streamRawPredict)"
)
_SESSION = re.compile(r"/v1/sessions/[^/?]+")
_SETTINGS = ("system", "max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "thinking", "tool_choice")
_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor", "mcp_toolset")


def endpoint(path: str) -> str | None:
    known = _PLATFORM_PATH.search(path, max(0, path.find("/publishers/anthropic/")))
    return known[0] if known else None


def route(method: str, endpoint: str) -> Route:
    if (step := _STEP.fullmatch(endpoint.partition("?")[0])) is None:
        session = _SESSION.match(endpoint)
        return Route("anthropic", "messages", subject=session[0] if session else None)
    framing = AwsFraming if step["frames"] else None
    return Route("anthropic", "messages", method == "POST", step["bedrock"] or step["vertex"], framing)


def recognises(host: str, endpoint: str, headers: Mapping[str, str], content: bytes) -> bool:
    is_ours = endpoint.startswith(("/v1/messages", "/model/", "/publishers/anthropic/"))
    is_ours = is_ours and not endpoint.endswith(("/converse", "/converse-stream"))  # Those are Bedrock's own API.
    return is_ours or "api.anthropic" in host or "anthropic-version" in headers


def guessed_url(content: bytes, answer: Json) -> str:
    path = "v1/messages/count_tokens" if "input_tokens" in as_object(answer) else "v1/messages"
    return "https://api.anthropic.com/" + (path if b'"messages"' in content else "")


def versions(headers: Mapping[str, str]) -> Versions:
    return _versions(headers.get("anthropic-version"), headers.get("anthropic-beta", ""))


@lru_cache(64)
def _versions(version: str | None, betas: str) -> Versions:
    return Versions(version, tuple(_features(betas.replace(",", " ").split())))


def _features(betas: Iterable[object]) -> list[str]:
    """The SDK adds a beta for one kind of credentials, which a replay does not have."""
    return sorted({name for name in map(str, betas) if not name.startswith("oauth-")})


def settings(request: Request) -> JsonObject:
    return {name: request.fields[name].value for name in _SETTINGS if name in request.fields}


def tools(request: Request) -> list[ToolOffer]:
    offers = []
    for tool in objects_in(request.get("tools")):
        name = str(tool.get("name") or tool.get("mcp_server_name") or tool.get("type"))
        kind = str(tool.get("type") or "custom")
        offers.append(ToolOffer(name, tool, kind != "custom", kind.startswith(_SERVER_TOOLS)))
    return offers


def continued_reply(request: Request) -> str | None:
    previous = as_object(request.get("thread")).get("previous_message_id")
    return previous if isinstance(previous, str) else None


def held_conversation(request: Request) -> str | None:
    return None


def forced_format(request: Request) -> Json:
    choice = as_object(request.get("tool_choice"))
    forced = [choice, request.get("tools")] if choice.get("type") in ("any", "tool") else None
    schema = as_object(request.get("output_config")).get("format") or request.get("output_format")
    return [forced, schema] if forced or schema else None


def counts_in_matching(field: str, value: Json) -> bool:
    # Elsewhere the API version is a header, and it changes with the SDK.
    if field == "tool_choice":
        return comparable_field(field, value) != {"type": "auto"}
    return field != "anthropic_version" and not (field == "stream" and value is False)


def comparable_field(field: str, value: Json) -> Json:
    if field == "tool_choice" and isinstance(value, dict) and value.get("disable_parallel_tool_use") is False:
        return {key: item for key, item in value.items() if key != "disable_parallel_tool_use"}
    if field == VOCABULARY.betas and isinstance(value, list):
        return _features(value)
    return comparable_content(value) if field == "system" else value


def as_sent(path: str, request: Request) -> tuple[str, dict[str, str]]:
    # A Bedrock model may be an ARN, whose slashes the SDK escapes.
    escaped = re.sub(r"(?<=^/model/).+(?=/[^/]+$)", lambda model: model[0].replace("/", "%2F"), path)
    betas = {"anthropic-beta": ",".join(request.betas)} if request.betas else {}
    return escaped, {"anthropic-version": request.api_version or "2023-06-01", **betas}

"""Claude behind a gateway that speaks Bedrock's InvokeModel routes, with a key header and plain SSE."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from urllib.parse import quote

from .._base.json_values import JsonObject
from .._engine.state.scope import active_harness
from ..errors import UsageError
from ._anthropic import MessagesProvider
from ._foreign import foreign_client
from ._provider import Provider
from ._sdk import ModeOverride

_Key = str | Mapping[str, str] | Callable[[str], str | None] | None


def invoke_model_gateway(
    base_url: str,
    *,
    api_key: _Key,
    api_key_header: str,
    model: str | None = None,
    parallel_tool_calls: bool = True,
    thinking_mode: ModeOverride = None,
    timeout: float | None = None,
) -> Provider:
    """`api_key` is a key, keys by model id, or a function of the model id. `timeout` limits each read, in seconds."""
    if not isinstance(base_url, str) or not base_url.startswith(("http://", "https://")):
        raise UsageError("the gateway's base_url must start with http:// or https://")

    def route(body: JsonObject) -> tuple[str, JsonObject, dict[str, str]]:
        asked = str(body.pop("model"))
        action = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
        url = f"{base_url.rstrip('/')}/model/{quote(asked, safe='')}/{action}"
        return url, {**body, "anthropic_version": "bedrock-2023-05-31"}, {api_key_header: _key_for(asked, api_key)}

    build = partial(foreign_client, route=route, base_url=base_url, max_retries=0, timeout=timeout)
    return MessagesProvider("invoke-model-gateway", build, model, parallel_tool_calls, thinking_mode)


def _key_for(model: str, source: _Key) -> str:
    try:
        key = source(model) if callable(source) else source.get(model) if isinstance(source, Mapping) else source
    except LookupError as error:
        raise UsageError(f"api_key has no key for {model}") from error
    if not isinstance(key, str) or not (key := key.strip()):
        raise UsageError(f"api_key has no key for {model}")
    # The HTTP library would refuse it too, but with the key in its message.
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"the key for {model} holds a character that cannot go in a header")
    if harness := active_harness():
        harness.keep_secret(key)  # Its header can have any name.
    return key

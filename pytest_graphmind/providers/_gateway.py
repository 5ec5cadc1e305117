"""Claude behind a gateway that speaks Bedrock's InvokeModel routes, with a key header and plain SSE."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from ..errors import UsageError
from ._anthropic import ModeOverride, SdkProvider
from ._provider import Provider
from ._types import Json, ReplayPreparation, Request

_Key = str | Mapping[str, str] | Callable[[str], str]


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
    if not base_url.startswith(("http://", "https://")):
        raise UsageError("the gateway's base_url must start with http:// or https://")
    return _Gateway(base_url.rstrip("/"), api_key, api_key_header, timeout, model, parallel_tool_calls, thinking_mode)


class _Gateway(SdkProvider):
    def __init__(self, base_url: str, key: _Key, header: str, timeout: float | None, *options: Any) -> None:
        super().__init__("invoke-model-gateway", self._build, *options)
        self._base_url, self._key, self._header, self._timeout = base_url, key, header, timeout

    def _prepare(self, request: Request) -> tuple[ReplayPreparation, Json]:
        model = self._model(request.model)
        if isinstance(self._key, Mapping) and model not in self._key:
            raise UsageError(f"api_key has no key for {model}, only for {list(self._key)}")
        return super()._prepare(request)

    def _build(self, is_async: bool) -> Any:
        import anthropic

        reroute = self._rerouted
        base: Any = anthropic.DefaultAsyncHttpxClient if is_async else anthropic.DefaultHttpxClient

        # The request is rerouted last of all, so a recording holds a plain Messages call and replay needs no key.
        class GatewayHttpClient(base):  # type: ignore[misc]
            def send(self, request: Any, **options: Any) -> Any:
                return super().send(reroute(request), **options)

        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
            api_key="not-sent",
            base_url=self._base_url,
            max_retries=0,
            timeout=self._timeout or anthropic.DEFAULT_TIMEOUT,
            default_headers={"anthropic-version": "2023-06-01"},
            # A redirect would carry the key's header to another host.
            http_client=GatewayHttpClient(follow_redirects=False),
        )

    def _rerouted(self, request: Any) -> Any:
        body = {**json.loads(request.content), "anthropic_version": "bedrock-2023-05-31"}
        model = body.pop("model")
        route = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
        key = self._key(model) if callable(self._key) else self._key
        return type(request)(
            "POST",
            f"{self._base_url}/model/{quote(model, safe='')}/{route}",
            json=body,
            headers={self._header: key[model] if isinstance(key, Mapping) else key},
            extensions=request.extensions,
        )

"""The provider for Claude, over any client of the Anthropic SDK."""

from __future__ import annotations

import logging
from functools import cached_property
from types import ModuleType
from typing import Any, cast

from .._base.json_values import JsonObject
from .._wire import anthropic as messages
from ._foreign import API_VERSION
from ._provider import Provider
from ._replay import prepare
from ._sdk import Body, Client, ModeOverride, SdkProvider, check_client, is_elsewhere, own_headers
from ._shape import body_of, table_mode
from ._types import ReplayPreparation, Request, ThinkingMode

_DEFAULT_MODEL = "claude-sonnet-4-5-20250929"
_CREDENTIALS = ("api_key", "auth_token", "credentials", "config", "profile")
_SLOWEST_TOKENS_PER_SECOND = 128_000 / 3600  # The SDK's own estimate.
_log = logging.getLogger("pytest_graphmind.providers")


def anthropic(
    client: Client | None = None,
    default_model: str | None = None,
    parallel_tool_calls: bool = True,
    thinking_mode: ModeOverride = None,
    **client_options: Any,
) -> Provider:
    """Claude, through `client`, or through clients that are built at the first call from `client_options`.

    `thinking_mode` is a mode, or a function from a model id to a mode, or to None for the table's answer.
    """
    check_client("Anthropic", client, "messages", client_options)
    elsewhere = is_elsewhere("anthropic", messages.VOCABULARY.access, client_options, _CREDENTIALS)

    def build(is_async: bool) -> Client:
        from anthropic import Anthropic, AsyncAnthropic, Omit

        if client is not None:
            return client
        if elsewhere:
            own = {**API_VERSION, "x-api-key": client_options.get("api_key")}
            client_options["default_headers"] = own_headers("ANTHROPIC_CUSTOM_HEADERS", Omit(), client_options, own)
        built = (AsyncAnthropic if is_async else Anthropic)(**client_options)
        # Given one kind of credential, older SDKs add the other from the environment, and send both to any host.
        if client_options.get("api_key") or client_options.get("auth_token"):
            built.api_key, built.auth_token = client_options.get("api_key"), client_options.get("auth_token")
        return built

    return MessagesProvider("anthropic", build, default_model or _DEFAULT_MODEL, parallel_tool_calls, thinking_mode)


class MessagesProvider(SdkProvider):
    _package, _path, _dialect = "anthropic", "/v1/messages", messages

    @cached_property
    def _told_of_unsent_budget(self) -> set[str]:
        return set()

    def _usual_mode(self, model: str) -> ThinkingMode:
        return table_mode(model)

    def _shaped(
        self, request: Request, model: str, mode: ThinkingMode, streams: bool
    ) -> tuple[ReplayPreparation, Body]:
        __tracebackhide__ = True
        prepared = prepare(request, self.name, model)
        if request.thinking_budget is not None and mode == "adaptive" and model not in self._told_of_unsent_budget:
            self._told_of_unsent_budget.add(model)
            _log.info("%s decides for itself how much to think, so the thinking budget is not sent", model)
        body = body_of(prepared.request, model, mode, self._parallel_tool_calls)
        return prepared, {**body, "stream": True} if streams else body

    def _options(self, sdk: ModuleType, client: Client, body: Body) -> Body:
        usual, longest = sdk.DEFAULT_TIMEOUT, cast(int, body["max_tokens"]) / _SLOWEST_TOKENS_PER_SECOND
        if client.timeout == usual and longest > (usual.read or 0) and "stream" not in body:
            return {"timeout": type(usual)(longest, connect=usual.connect)}
        return {}

    def _message(self, answer: JsonObject) -> JsonObject | None:
        return answer if isinstance(answer.get("content"), list) else None

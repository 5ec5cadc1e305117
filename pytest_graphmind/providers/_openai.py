"""The provider for OpenAI and the servers that speak its Chat Completions, over any client of the OpenAI SDK."""

from __future__ import annotations

import re
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from .._base.json_values import JsonObject
from .._wire.openai import chat
from ..errors import UsageError
from ._chat import as_message, chat_body
from ._provider import Provider
from ._sdk import Body, Client, ModeOverride, SdkProvider, check_client, is_elsewhere, own_headers
from ._types import ReplayPreparation, Request, ThinkingMode

_DEFAULT_MODEL = "gpt-5.1"
_CANNOT_REASON = re.compile(r"(?<![a-z])(gpt-(3|4)|chatgpt-|gpt-[\d.]+-chat)")


def openai(
    client: Client | None = None,
    default_model: str | None = None,
    parallel_tool_calls: bool = True,
    thinking_mode: ModeOverride = None,
    **client_options: Any,
) -> Provider:
    """OpenAI's models, with the arguments of `anthropic()`. Requests and responses keep the Messages API's shape."""
    check_client("OpenAI", client, "chat", client_options)
    if find_spec("openai") is None:
        # At the first call, a fallback would hide this until the other vendor was down.
        raise UsageError("openai() needs the OpenAI SDK: pip install openai")
    elsewhere = is_elsewhere("openai", chat.VOCABULARY.access, client_options, ["api_key"])

    def build(is_async: bool) -> Client:
        from openai import AsyncOpenAI, Omit, OpenAI

        if client is not None:
            return client
        if elsewhere:
            client_options["default_headers"] = own_headers("OPENAI_CUSTOM_HEADERS", Omit(), client_options, {})
        built = (AsyncOpenAI if is_async else OpenAI)(**client_options)
        if elsewhere:
            built.organization, built.project = client_options.get("organization"), client_options.get("project")
        return built

    return _ChatProvider("openai", build, default_model or _DEFAULT_MODEL, parallel_tool_calls, thinking_mode)


class _ChatProvider(SdkProvider):
    _package, _path, _dialect = "openai", "/chat/completions", chat

    def _usual_mode(self, model: str) -> ThinkingMode:
        return "none" if _CANNOT_REASON.search(model) else "adaptive"

    def _shaped(
        self, request: Request, model: str, mode: ThinkingMode, streams: bool
    ) -> tuple[ReplayPreparation, Body]:
        body = chat_body(request, model, self._parallel_tool_calls)
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if streams else {}
        # Signed thinking is not sent here, so none is retired: it still holds if the conversation returns to Claude.
        return ReplayPreparation(request, ()), {**body, **streaming}

    def _options(self, sdk: ModuleType, client: Client, body: Body) -> Body:
        return {"security": {"bearer_auth": True}}  # As `create` does. Otherwise an admin key could be sent.

    def _message(self, answer: JsonObject) -> JsonObject | None:
        return as_message(answer)

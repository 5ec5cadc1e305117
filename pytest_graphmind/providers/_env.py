"""Picks a provider from environment variables."""

from __future__ import annotations

import os
import re
from functools import partial

from ..errors import UsageError
from ._anthropic import MessagesProvider, anthropic
from ._foreign import API_VERSION, foreign_client
from ._mock import mock
from ._provider import Provider


def provider_from_env(*, fallback_to_mock: bool = False) -> Provider:
    """The first of: Ollama (`OLLAMA_MODEL`), Claude (`ANTHROPIC_API_KEY`), the mock if allowed. It sends nothing."""
    env = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    if model := env.get("OLLAMA_MODEL"):
        return _ollama(model, _ollama_url(env.get("OLLAMA_HOST", "localhost")))
    if key := env.get("ANTHROPIC_API_KEY"):
        return anthropic(default_model=env.get("LLM_MODEL"), api_key=key)
    if fallback_to_mock:
        return mock()
    foreign = [name for name in ("AZURE_OPENAI_API_KEY", "OPENAI_API_KEY") if name in env]
    note = f" {foreign[0]} is set, but that vendor is only used where you call openai()." if foreign else ""
    raise UsageError(
        f"no provider is configured: set ANTHROPIC_API_KEY or OLLAMA_MODEL, or pass fallback_to_mock=True.{note}"
    )


def _ollama_url(host: str) -> str:
    """As Ollama reads it: its own port is the default, unless a scheme is given."""
    if "://" not in host:
        address, slash, path = host.partition("/")
        port = "" if re.search(r":\d+$", address) else ":11434"
        host = f"http://{address}{port}{slash}{path}"
    return host.rstrip("/")


def _ollama(model: str, url: str) -> Provider:
    """Ollama serves the Messages API, and needs no key."""
    build = partial(foreign_client, route=lambda body: (f"{url}/v1/messages", body, API_VERSION), base_url=url)
    return MessagesProvider("ollama", build, model, parallel_tool_calls=True, thinking_mode=None)

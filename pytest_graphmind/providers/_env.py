"""Picks a provider from environment variables."""

from __future__ import annotations

import os

from ..errors import UsageError
from ._anthropic import anthropic
from ._mock import mock
from ._provider import Provider


def provider_from_env(*, fallback_to_mock: bool = False) -> Provider:
    """The first of: Ollama (`OLLAMA_MODEL`), Claude (`ANTHROPIC_API_KEY`), the mock if allowed. It sends nothing."""
    env = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    if model := env.get("OLLAMA_MODEL"):
        host = env.get("OLLAMA_HOST", "localhost:11434")
        url = host if "://" in host else f"http://{host}"
        # Ollama serves the Messages API, and needs no key. Naming both kinds keeps the user's own from going there.
        return anthropic(default_model=model, base_url=url, api_key="ollama", auth_token="ollama")
    if key := env.get("ANTHROPIC_API_KEY"):
        return anthropic(default_model=env.get("LLM_MODEL"), api_key=key)
    if fallback_to_mock:
        return mock()
    foreign = [name for name in ("AZURE_OPENAI_API_KEY", "OPENAI_API_KEY") if name in env]
    note = f" {foreign[0]} is set, but another vendor needs a Provider subclass of your own." if foreign else ""
    raise UsageError(
        f"no provider is configured: set ANTHROPIC_API_KEY or OLLAMA_MODEL, or pass fallback_to_mock=True.{note}"
    )

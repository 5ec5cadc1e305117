"""Whose refusals the rules may predict. Other servers speak the same APIs, on terms that we do not know."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ._models import is_claude

_FAMILIES = re.compile(
    r"(?<![a-z])(claude|deepseek|qwen|kimi|glm|minimax|llama|mistral|gemma|gemini|gpt|grok)(?![a-z])", re.IGNORECASE
)
# Anyone may serve gpt-oss, and the older GPTs of other makers.
_OPENAI_MODEL = re.compile(r"(?<![a-z0-9-])((chat)?gpt-(?!oss|neo|j\b)|o\d(?![a-z0-9])|codex-)", re.IGNORECASE)


class Vendor(NamedTuple):
    owns_model: Callable[[str], object]
    hosts: re.Pattern[str]
    # These serve its models under any name, and other vendors' too.
    clouds: re.Pattern[str]

    def answers(self, model_id: str, host: str | None) -> bool:
        if self.owns_model(model_id) or self.hosts.fullmatch(host or ""):
            return True
        return bool(host is None or self.clouds.fullmatch(host)) and not _FAMILIES.search(model_id)


ANTHROPIC = Vendor(
    is_claude,
    re.compile(r"api\.anthropic\.com"),
    re.compile(r"bedrock[\w.-]*\.(amazonaws\.com|api\.aws)|.*aiplatform\.googleapis\.com|.*\.services\.ai\.azure\.com"),
)
OPENAI = Vendor(_OPENAI_MODEL.search, re.compile(r"(.+\.)?api\.openai\.com"), re.compile(r".+\.openai\.azure\.com"))

"""Runs the rules of a request's API."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal, get_args

from .._base.json_values import as_text
from ..errors import UsageError
from . import _caching, _messages, _openai, _parameters, _tools
from ._catalog import Violation, rule_names
from ._evidence import Evidence
from ._request import Data, Request
from ._vendors import ANTHROPIC, OPENAI

Api = Literal["messages", "chat", "responses"]
_CHECKS = (*_parameters.CHECKS, *_messages.CHECKS, *_tools.CHECKS, *_caching.CHECKS)


def check_request(
    body: object,
    api_version: str = "2023-06-01",
    betas: Iterable[str] = (),
    *,
    skip: Iterable[str] = (),
    api: Api = "messages",
    host: str | None = None,
) -> list[Violation]:
    """What the API would object to in this JSON body, refusals first.

    `api_version` and `betas` are the `anthropic-version` and `anthropic-beta` headers. `skip` names rules to leave out.
    """
    skipped = rule_names(skip)
    if api not in get_args(Api):
        raise UsageError(f"api= takes 'messages', 'chat' or 'responses', not {api!r}")
    if isinstance(body, Mapping):
        found = Checker(saw_headers=False).violations(body, api_version, betas, api, host)
    else:
        found = [_messages.wrong_type("$", "a JSON object", body)]
    return sorted((each for each in found if each.rule not in skipped), key=lambda each: each.severity != "refuse")


class Checker:
    """It remembers the replies that it is shown, since some rules go by what the model said earlier."""

    def __init__(self, saw_headers: bool) -> None:
        self._saw_headers = saw_headers
        self._thinking, self._responses = Evidence(), _openai.Responses()

    def observe(self, body: Data, reply: Data, api: Api) -> None:
        if api != "chat":
            (self._thinking if api == "messages" else self._responses).observe(body, reply)

    def violations(
        self, body: Data, api_version: str | None, betas: Iterable[str], api: Api, host: str | None
    ) -> list[Violation]:
        if api == "messages":
            request = Request(body, api_version, betas, saw_headers=self._saw_headers)
            found = [each for check in _CHECKS for each in check(request)]
            found += [*_messages.signatures(request, self._thinking.came_unsigned), *self._thinking.check(request)]
        else:
            found = [*(_openai.chat(body) if api == "chat" else self._responses.check(body))]
        if (ANTHROPIC if api == "messages" else OPENAI).answers(as_text(body.get("model")), host):
            return found
        # Another server makes ids to its own measure.
        return [replace(each, severity="warn") for each in found if each.rule != "tool-call-id-length"]

"""Where a request goes, the tools that it offers, and the history that the server holds for it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...._base.json_values import Json, as_object, objects_in
from ...meaning import ToolOffer
from ...request import Request, Route
from .. import requests

_ROUTE = re.compile(rf"(?:{requests.DEPLOYMENT}|/v1)/(?:(?P<step>responses$)|(?:responses|conversations)\b)")
_OWN_TOOLS = ("function", "custom")
_RUN_BY_THE_AGENT = (*_OWN_TOOLS, "computer", "computer_use_preview", "local_shell", "shell", "apply_patch")


def endpoint(path: str) -> str | None:
    return requests.without_prefix(path, "responses")


def route(method: str, endpoint: str) -> Route | None:
    if (found := _ROUTE.match(endpoint.partition("?")[0])) is None:
        return None
    return Route("responses", "input", method == "POST" and bool(found["step"]), found["model"], spelled_out=_said)


def _said(text: str) -> Json:
    return {"role": "user", "content": text}


def recognises(host: str, endpoint: str, headers: Mapping[str, str], content: bytes) -> bool:
    # Other APIs have "responses" too, such as those to a survey.
    return bool(_ROUTE.match(endpoint)) and (requests.is_own(host, headers) or b'"model"' in content)


def guessed_url(content: bytes, answer: Json) -> str:
    return "https://api.openai.com/v1/responses"


def tools(request: Request) -> list[ToolOffer]:
    offers = []
    for outer in objects_in(request.get("tools")):
        for tool in objects_in(outer.get("tools")) if outer.get("type") == "namespace" else [outer]:
            kind = str(tool.get("type"))
            name = str(tool.get("name") or tool.get("server_label") or kind)
            is_local = kind in _RUN_BY_THE_AGENT or tool.get("execution") == "client"
            offers.append(ToolOffer(name, tool, kind not in _OWN_TOOLS, not is_local))
    return offers


def continued_reply(request: Request) -> str | None:
    previous = request.get("previous_response_id")
    return previous if isinstance(previous, str) else None


def held_conversation(request: Request) -> str | None:
    given = request.get("conversation")
    id = as_object(given).get("id", given)
    return id if isinstance(id, str) else None


def counts_in_matching(field: str, value: Json) -> bool:
    if field == "input":
        return not isinstance(value, str)  # A text counts as the one message that it is short for.
    return requests.counts_in_matching(field, value) and (field, value) != ("parallel_tool_calls", None)

"""Where a request goes, and the tools that it offers."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...._base.json_values import Json, as_object, objects_in
from ...meaning import ToolOffer
from ...request import Request, Route
from ..requests import DEPLOYMENT, is_own, without_prefix

# The endpoints beside the two dialects' own are here too, because their streams and errors are like these.
_ROUTE = re.compile(
    rf"(?:{DEPLOYMENT}|/v1)/(?:(?P<step>chat/completions$)|(?:chat|completions|embeddings|moderations|audio|images)\b)"
)


def endpoint(path: str) -> str | None:
    return without_prefix(path, "chat/completions|embeddings")


def route(method: str, endpoint: str) -> Route | None:
    found = _ROUTE.match(endpoint.partition("?")[0])
    return found and Route("chat", "messages", method == "POST" and bool(found["step"]), found["model"])


def recognises(host: str, endpoint: str, headers: Mapping[str, str], content: bytes) -> bool:
    found = _ROUTE.match(endpoint.partition("?")[0])
    return is_own(host, headers) or bool(found and (found["step"] or b'"model"' in content))


def guessed_url(content: bytes, answer: Json) -> str:
    return "https://api.openai.com/v1/" + ("chat/completions" if b'"messages"' in content else "responses")


def tools(request: Request) -> list[ToolOffer]:
    offers = [ToolOffer(str(each.get("name")), each, False, False) for each in objects_in(request.get("functions"))]
    for tool in objects_in(request.get("tools")):
        kind = str(tool.get("type") or "function")
        is_hosted = kind not in ("function", "custom")
        offers.append(ToolOffer(str(as_object(tool.get(kind)).get("name") or kind), tool, is_hosted, is_hosted))
    return offers


def held_conversation(request: Request) -> str | None:
    return None


def continued_reply(request: Request) -> str | None:
    return None

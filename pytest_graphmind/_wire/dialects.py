"""The dialects that there are, and which of them a request speaks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from .._base.json_values import Json, as_object
from . import anthropic
from .anthropic import replies
from .dialect import Dialect
from .meaning import ModelReply, Reply
from .openai import chat, responses
from .request import Request, Route
from .response import Response

# What a file or an event means that names no dialect.
DEFAULT: Dialect = anthropic
DIALECTS: dict[str, Dialect] = {"anthropic": anthropic, "chat": chat, "responses": responses}
VOCABULARIES = [anthropic.VOCABULARY, chat.VOCABULARY]
ACCESSES = {vocabulary.access.url: vocabulary.access for vocabulary in VOCABULARIES}
KEY_VARIABLES = [name for vocabulary in VOCABULARIES for name in vocabulary.key_variables]
# The default takes whatever the others leave.
_OTHERS = [dialect for dialect in DIALECTS.values() if dialect is not DEFAULT]


def endpoint_of(path: str) -> str:
    return next(filter(None, (dialect.endpoint(path) for dialect in (*_OTHERS, DEFAULT))), path)


@lru_cache(256)
def route_of(method: str, endpoint: str) -> Route:
    routes = (dialect.route(method, endpoint) for dialect in _OTHERS)
    return next(filter(None, routes), None) or anthropic.route(method, endpoint)


def dialect_of(request: Request) -> Dialect:
    return DIALECTS[request.route.dialect]


def dialect_of_event(step_input: Json) -> Dialect:
    """That of the messages in the input of a step."""
    return DIALECTS.get(str(as_object(step_input).get("dialect")), DEFAULT)


def as_reply(value: object) -> Reply:
    """Accepts a reply, a single block, or a whole reply of any dialect, as the API or an SDK has it."""
    given = replies.unwrapped(value)
    if isinstance(given, Mapping) and "type" not in given:
        body = replies.as_plain_json(given)
        if whole := chat.scripted(body) or responses.scripted(body):
            return whole
    return replies.as_reply(value)


def reply_in(response: Response, dialect: Dialect) -> ModelReply | None:
    """The model's reply, or as much of it as arrived."""
    if not 200 <= response.status < 300:
        return None
    if (frames := response.frames) is None:
        return dialect.reply(response.json) if isinstance(response.json, dict) else None
    reader = dialect.stream_reader()
    for frame in frames:
        reader.feed(frame)
    return dialect.reply(reader.body())

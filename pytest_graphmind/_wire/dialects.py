"""The dialects that there are, and which of them a request speaks."""

from __future__ import annotations

from functools import lru_cache

from . import anthropic
from .dialect import Dialect
from .meaning import ModelReply
from .request import Request, Route
from .response import Response

# What a file or an event means that names no dialect.
DEFAULT: Dialect = anthropic
DIALECTS: dict[str, Dialect] = {"anthropic": anthropic}
KEY_VARIABLES = [name for dialect in DIALECTS.values() for name in dialect.VOCABULARY.key_variables]


def endpoint_of(path: str) -> str:
    return next(filter(None, (dialect.endpoint(path) for dialect in DIALECTS.values())), path)


@lru_cache(256)
def route_of(method: str, endpoint: str) -> Route:
    routes = (dialect.route(method, endpoint) for dialect in DIALECTS.values())
    return next((route for route in routes if route.is_step), None) or DEFAULT.route(method, endpoint)


def dialect_of(request: Request) -> Dialect:
    return DIALECTS[request.route.dialect]


def reply_in(response: Response, dialect: Dialect) -> ModelReply | None:
    """The model's reply, or as much of it as arrived."""
    if not 200 <= response.status < 300:
        return None
    if response.frames is None:
        return dialect.reply(response.json) if isinstance(response.json, dict) else None
    reader = dialect.stream_reader()
    for frame in response.frames:
        reader.feed(frame)
    return dialect.reply(reader.body())

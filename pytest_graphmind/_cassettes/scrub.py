"""Replaces secrets and the user's `scrub` patterns, the same way before matching and before writing."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

from .._base.json_values import Json, JsonObject
from .._options import Replacement
from .._wire.dialect import Dialect
from .._wire.dialects import DEFAULT, dialect_of
from .._wire.frames import Frame
from .._wire.meaning import Channel
from .._wire.request import Part, Request
from .._wire.response import Response
from ..errors import UsageError
from . import secrets
from .recording import Exchange

_STRUCTURE, _ARGUMENTS = DEFAULT.VOCABULARY.structure, DEFAULT.VOCABULARY.arguments


class Scrubber:
    def __init__(self, patterns: Mapping[str, Replacement] | None = None, memory: int | None = None) -> None:
        """With `memory`, only that many of the latest secrets are kept: a signature is new on every request."""
        self.patterns = [_compile(pattern, replacement) for pattern, replacement in (patterns or {}).items()]
        self._memory = memory
        self._latest: dict[str, None] = {}
        self._secrets: tuple[str, ...] = ()

    def learn(self, candidates: Iterable[object]) -> None:
        """Remembers credentials, so that they are also caught where a body repeats them."""
        met = [str(secret) for secret in candidates if secrets.is_distinctive(secret) and secret != secrets.REDACTED]
        is_news = any(secret not in self._latest for secret in met)
        for secret in met:
            self._latest.pop(secret, None)
            self._latest[secret] = None
        if is_news:
            self._latest = dict.fromkeys(list(self._latest)[-(self._memory or 0) :])
            self._secrets = tuple(sorted(self._latest, key=len, reverse=True))

    def may_continue(self, text: str) -> bool:
        """Whether text that is still being streamed could be in the middle of something to scrub."""
        if self.patterns:
            return True
        if not text or text[-1].isspace():
            return False
        word = text.rsplit(None, 1)[-1]
        return any(shape in word for shape in secrets.SHAPE_OPENINGS) or any(
            word.endswith(secret[:length])
            for secret in (*self._secrets, *secrets.SHAPE_OPENINGS)
            for length in range(1, min(len(secret), len(word) + 1))
        )

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, secrets.REDACTED)
        text = secrets.without_known_shapes(text)
        for substitute in self.patterns:
            text = substitute(text)
        return text

    def value(self, value: Json, user_data: bool = False) -> Json:
        """Scrubs every string. In the user's own data, such as tool arguments, that includes keys."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item, user_data) for item in value]
        if not isinstance(value, dict):
            return value
        if user_data:
            return self.mapping(value, partial(self.value, user_data=True))
        return {
            key: item if key in _STRUCTURE and isinstance(item, str) else self.value(item, key == _ARGUMENTS)
            for key, item in value.items()
        }

    def arguments(self, arguments: Json) -> Json:
        """Those of a tool call."""
        return self.value(secrets.without_credentials(arguments), user_data=True)

    def mapping(self, mapping: JsonObject, scrub_item: Callable[[Json], Json]) -> JsonObject:
        scrubbed: JsonObject = {}
        for key, item in mapping.items():
            name = self.text(key)
            while name in scrubbed:  # Two keys that scrub alike must not hide each other's values.
                name += "'"
            scrubbed[name] = scrub_item(item)
        return scrubbed

    def field(self, name: str, value: Json) -> Json:
        return self.value(self.redact_field(name, value))

    def redact_field(self, name: str, value: Json) -> Json:
        found: list[str] = []
        value = secrets.redact_field(name, value, found)
        self.learn(found)
        return value

    def pieces(self, pieces: list[str], is_json: bool = False) -> list[str]:
        """Scrubs text that arrived in pieces, and cuts the result at the same places."""
        whole = "".join(pieces)
        scrubbed = self._json_text(whole) if is_json else self.text(whole)
        if scrubbed == whole:
            return pieces
        result, start = [], 0
        for piece in pieces[:-1]:
            result.append(scrubbed[start : start + len(piece)])
            start += len(piece)
        return [*result, scrubbed[start:]]

    def _json_text(self, text: str) -> str:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return self.text(text)
        scrubbed = self.value(value, user_data=True)
        return text if scrubbed == value else json.dumps(scrubbed, ensure_ascii=False)

    def request(self, request: Request, done: dict[tuple[str, Part], Part]) -> Request:
        """`done` carries scrubbed parts from one request to the next."""

        def scrubbed(name: str, part: Part) -> Part:
            if (name, part) not in done:
                done[name, part] = Part(self.field(name, part.value))
            return done[name, part]

        fields = {name: scrubbed(name, part) for name, part in request.fields.items()}
        messages = request.messages and [scrubbed(request.route.history_field, part) for part in request.messages]
        host, endpoint, url = map(self.text, (request.host, request.endpoint, request.url))
        return replace(request, host=host, endpoint=endpoint, url=url, fields=fields, messages=messages)

    def response(self, exchange: Exchange) -> Response:
        response = exchange.response
        headers = {name: text if name == "content-type" else self.text(text) for name, text in response.headers.items()}
        if response.frames is not None:
            return replace(
                response, headers=headers, frames=self._frames(response.frames, dialect_of(exchange.request))
            )
        if response.raw is not None:
            text = self.text(response.raw.decode(errors="surrogateescape"))
            return replace(response, headers=headers, raw=text.encode(errors="surrogateescape"))
        return replace(response, headers=headers, json=self.field("", response.json))

    def _frames(self, frames: list[Frame], dialect: Dialect) -> list[Frame]:
        result = []
        blocks: dict[tuple[str, Channel], dict[int, str]] = defaultdict(dict)
        for at, frame in enumerate(frames):
            if piece := dialect.piece(frame):
                blocks[piece.block, piece.channel][at] = piece.text
            result.append(cast(Frame, self.value(dialect.with_text(frame, "") if piece else frame)))
        for (_, channel), texts in blocks.items():
            for at, text in zip(texts, self.pieces([*texts.values()], is_json=channel == "tool-args"), strict=True):
                result[at] = dialect.with_text(result[at], text)
        return result


def _compile(pattern: str, replacement: Replacement) -> Callable[[str], str]:
    try:
        regex = re.compile(pattern)
        regex.sub(replacement, "")
    except (re.error, TypeError, IndexError) as error:
        raise UsageError(f"scrub cannot replace {pattern!r} with {replacement!r}: {error}") from None
    if not isinstance(replacement, str) or "\\" in replacement or not regex.search(replacement):
        return partial(regex.sub, replacement)

    # A scrubbed reply is scrubbed again when the agent echoes it, so a replacement must stay as it is.
    def once(match: re.Match[str]) -> str:
        around = match.string[max(0, match.end() - len(replacement)) : match.start() + len(replacement)]
        return match[0] if len(match[0]) <= len(replacement) and replacement in around else replacement

    return partial(regex.sub, once)

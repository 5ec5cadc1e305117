"""Replaces secrets and the user's `scrub` patterns, the same way before matching and before writing."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from .._base.backlog import Backlog
from .._base.json_values import Json, JsonObject, as_object, load_json, whole_numbers
from .._base.jsonable import HIDDEN, Sealed
from .._options import SHARED_SCRUB, Replacement
from .._wire.dialect import Dialect
from .._wire.dialects import DEFAULT, KEY_VARIABLES, VOCABULARIES, dialect_of
from .._wire.frames import Frame
from .._wire.meaning import ModelReply
from .._wire.pieces import rewritten
from .._wire.request import Part, Request
from .._wire.response import Response
from ..errors import UsageError
from . import secrets, shapes
from .known_secrets import MASK, KnownSecrets, compared_mask, letters
from .recording import Exchange

_STRUCTURE = {name for words in VOCABULARIES for name in words.structure}
_ARGUMENTS = {words.arguments for words in VOCABULARIES}
# Below these, a tool's arguments are the text of their JSON.
_ARGUMENTS_AS_TEXT = _ARGUMENTS - {DEFAULT.VOCABULARY.arguments}
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*')
# What can stand between the quotes of a JSON string.
_IN_QUOTES = re.compile(r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++')
_MAX_ESCAPING = 24
_NOT_TEXTS = {int, float, bool, type(None)}
_Purpose = Literal["showing", "storing", "replaying"]
# What follows the text of an object, in place of what it holds.
CONTENTS = re.compile(r" <contents (?:[a-p]{12}|unseen)>")
UNSEEN = " <contents unseen>"


class Scrubber:
    """As it is made, it scrubs for showing. Its views for other purposes share what it has learned."""

    def __init__(
        self, patterns: Mapping[str, Replacement] | None = None, memory: int | None = None, defers: bool = False
    ) -> None:
        patterns = {pattern: text for source in (*SHARED_SCRUB, patterns or {}) for pattern, text in source.items()}
        self.patterns = [_compile(pattern, replacement) for pattern, replacement in patterns.items()]
        self._given = patterns
        self._secrets, self._lessons = KnownSecrets(memory), Backlog()
        self._take_lesson = self._lessons.add if defers else lambda lesson: lesson[0](*lesson[1:])
        self._environment: Mapping[Any, Any] = {}
        self._purpose: _Purpose = "showing"
        self._done: dict[str, str] | None = None

    def for_matching(self) -> Scrubber:
        """It gives a text the same form all through the run, so that a new secret cannot part it from its recording."""
        return self._view("showing", {})

    def for_storing(self) -> Scrubber:
        return self._view("storing", None)

    def for_replaying(self) -> Scrubber:
        return self._view("replaying", None)

    def _view(self, purpose: _Purpose, done: dict[str, str] | None) -> Scrubber:
        view = copy.copy(self)
        view._purpose, view._done = purpose, done  # noqa: SLF001 (it is of this class)
        return view

    def soon(self, learn: Callable[..., None], *arguments: object) -> None:
        """Learns from a call now or, if it `defers`, before the next text is scrubbed. A clean replay scrubs none."""
        # A test may set a variable for one call only, so a copy of the environment cannot wait.
        if _raw_environment() != self._environment:
            self.learn_from_environment()
        self._take_lesson((learn, *arguments))

    @property
    def _known(self) -> KnownSecrets:
        self._lessons.catch_up()
        return self._secrets

    @property
    def changes_replies(self) -> bool:
        return bool(self.patterns) or self._secrets.has_met_tags

    def learn(self, candidates: Iterable[object]) -> None:
        """Remembers credentials, so that they are also caught where a body repeats them."""
        for secret in candidates:
            if isinstance(secret, str) and secrets.is_distinctive(secret):
                self._known.add(secret)

    def learn_from_request(self, url: str, headers: Mapping[str, str], others: Iterable[object]) -> None:
        self.learn([*others, *secrets.in_request(url, headers.items())])

    def learn_from(self, value: Json, is_public: bool = False, is_outcome: bool = False) -> None:
        """Remembers those in what a tool takes or gives. What the model has chosen is public, unless it is a key."""
        # Only a text can be one.
        if value is None or (type(value) is dict and _NOT_TEXTS.issuperset(map(type, value.values()))):
            return
        credentials = secrets.Credentials(are_arguments=not is_outcome)
        credentials.masked(value)
        for secret, may_be_data in credentials.found.items():
            is_no_word = len(secret) >= 16 or not (secret.isalpha() or secret.isdigit())
            if is_no_word and not (is_public and may_be_data):
                self._known.add(secret, may_be_data)

    def learn_from_outcome(self, value: Json) -> None:
        """What a tool returns or raises is searched as free text too. A change to what is found there still shows."""
        self.learn_from(value, is_outcome=True)
        for secret in secrets.in_free_text(value):
            self._known.add(secret, is_compared=True, is_a_guess=True)

    def learn_from_environment(self) -> None:
        self._environment = dict(_raw_environment())
        self.learn_from_variables(self._environment)

    def learn_from_variables(self, raw: Mapping[Any, Any]) -> None:
        self._take_lesson((self._learn_from_variables, raw))

    def _learn_from_variables(self, raw: Mapping[Any, Any]) -> None:
        variables = {os.fsdecode(name): os.fsdecode(text) for name, text in raw.items() if type(text) in (str, bytes)}
        self.learn(map(variables.get, KEY_VARIABLES))
        for secret in secrets.in_environment(variables):
            self._known.add(secret, is_a_guess=True)

    def learn_from_talk(self, requests: Iterable[Request], replies: Iterable[ModelReply | None]) -> None:
        """Remembers those in the requests' fields, and in the calls and results of tools, wrapped or not."""
        seen: set[Part] = set()
        for request in requests:
            for name, part in request.fields.items():
                if part not in seen:
                    self.redact_field(name, part.value)
            for part in {*(request.messages or ())} - seen:
                turn = dialect_of(request).turn(part.value)
                self.learn_from_outcome([report.text for report in turn.reports])
                self.learn_from([call.input for call in turn.requests], is_public=True)
            seen.update(request.fields.values(), request.messages or ())
        self.learn_from([call.input for reply in replies if reply for call in reply.requests], is_public=True)

    def may_continue(self, text: str) -> bool:
        """Whether text that is still being streamed could be in the middle of something to scrub."""
        return bool(self.patterns) or shapes.may_end_inside_one(text) or self._known.may_end_inside_one(text)

    def text(self, text: str) -> str:
        if type(text) is Sealed:
            return self._with_digest(text)
        if self._done is None:
            return self._text(text)
        if (done := self._done.get(text)) is None:
            done = self._done[text] = self._text(text)
        return done

    def _text(self, text: str, depth: int = 0) -> str:
        known, has_shape = self._known, self._purpose != "replaying" and shapes.may_hold_one(text)
        if (has_shape or self.patterns or known.may_be_escaped) and "\\" in text and depth < _MAX_ESCAPING:
            text = _IN_QUOTES.sub(partial(self._unescaped, depth + 1), text)
        if self._purpose == "replaying":
            text = known.revealed(text)
        else:
            text = known.masked(text, for_a_cassette=self._purpose == "storing")
        if has_shape:
            text = shapes.without_known_shapes(text)
        for substitute in self.patterns:
            text = substitute(text)
        if known.has_guesses and self._purpose != "replaying":
            text = known.masked(text, for_a_cassette=self._purpose == "storing", guesses=True)
        return text

    def _unescaped(self, depth: int, match: re.Match[str]) -> str:
        """Agents put JSON into strings, and JSON into that, where an escape hides what it stands for."""
        if "\\" not in match[0]:
            return match[0]
        scrubbed = self._text(plain := json.loads(f'"{match[0]}"'), depth)
        return match[0] if scrubbed == plain else json.dumps(scrubbed, ensure_ascii=match[0].isascii())[1:-1]

    def _with_digest(self, sealed: Sealed) -> str:
        if not sealed.is_seen:
            return self._text(str(sealed)) + UNSEEN
        contents = self._view("showing", None).arguments(sealed.contents)
        if sealed == HIDDEN:  # As a served result has it, so that a replay gives the digest that its recording did.
            contents = {name: self.hidden(item) for name, item in as_object(contents).items()}
        digest = hashlib.sha256(json.dumps(whole_numbers(contents), sort_keys=True).encode()).digest()
        return f"{self._text(str(sealed))} <contents {letters(digest, 12)}>"

    def hidden(self, scrubbed: Json) -> Json:
        """The value of a field that its class hides."""
        if self._purpose == "replaying" or not isinstance(scrubbed, str) or not secrets.is_short_text(scrubbed):
            return scrubbed
        is_replaced = any(isinstance(text, str) and text and text in scrubbed for text in self._given.values())
        return scrubbed if is_replaced else compared_mask(scrubbed)

    def number(self, number: str) -> str:
        """A number that a pattern matches whole gives way to a round one that it matches too.

        So it stays a number, and as text it is scrubbed to the same as the real one.
        """
        sign, digits = number[: number.startswith("-")], number.removeprefix("-")
        for pattern in self._given if self._purpose != "replaying" else ():
            if re.fullmatch(pattern, digits):
                zeros = re.sub(r"\d", "0", digits)
                for head in (*"123456789", *(digits[:length] for length in range(2, min(7, len(digits) // 2)))):
                    # Python drops the zeros at the end of a fraction.
                    rounded = head + (zeros[:-1] + "1" if "." in digits else zeros)[len(head) :]
                    if re.fullmatch(pattern, rounded):
                        return sign + rounded
                return self._text(number)
        return number

    def value(self, value: Json, user_data: bool = False) -> Json:
        """Scrubs every string. In the user's own data, such as tool arguments, that includes keys and numbers."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item, user_data) for item in value]
        if not isinstance(value, dict):
            if user_data and self.patterns and type(value) in (int, float):
                number = self.number(repr(value))
                with contextlib.suppress(ValueError):
                    return int(number) if type(value) is int else float(number)
                return number
            return value
        if user_data:
            return self.mapping(value, partial(self.value, user_data=True))
        return {key: self._item(key, item) for key, item in value.items()}

    def _item(self, key: str, item: Json) -> Json:
        if not isinstance(item, str):
            return self.value(item, key in _ARGUMENTS)
        return item if key in _STRUCTURE else self._json_text(item) if key in _ARGUMENTS_AS_TEXT else self.text(item)

    def arguments(self, arguments: Json) -> Json:
        """Those of a tool call."""
        return secrets.Credentials(are_arguments=True).masked(self.value(arguments, user_data=True))

    def result(self, result: Json) -> Json:
        """That of a tool call, to show."""
        return secrets.Credentials(are_arguments=False).masked(self.value(result, user_data=True))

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
        result, start, masks = [], 0, list(MASK.finditer(scrubbed))
        for piece in pieces[:-1]:
            # A mask stays whole, so that it can be found in the file.
            stop = start + len(piece)
            stop = next((mask.end() for mask in masks if mask.start() < stop < mask.end()), stop)
            result.append(scrubbed[start:stop])
            start = stop
        return [*result, scrubbed[start:]]

    def _json_text(self, text: str) -> str:
        """It stays JSON, and keeps its spacing, because an agent may send it back as it is or write it anew."""

        def scalar(match: re.Match[str]) -> str:
            scrubbed = self.value(value := json.loads(match[0]), user_data=True)
            return match[0] if scrubbed == value else json.dumps(scrubbed, ensure_ascii=match[0].isascii())

        try:
            value = load_json(text)
        except (ValueError, RecursionError):
            return self.text(text)
        return text if self.value(value, user_data=True) == value else _JSON_SCALAR.sub(scalar, text)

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
        if (frames := response.frames) is not None:
            return replace(response, headers=headers, events=self._frames(frames, dialect_of(exchange.request)))
        if response.raw is not None:
            text = self.text(response.raw.decode(errors="surrogateescape"))
            return replace(response, headers=headers, raw=text.encode(errors="surrogateescape"))
        return replace(response, headers=headers, json=self.field("", response.json))

    def _frames(self, frames: list[Frame], dialect: Dialect) -> list[Frame]:
        return rewritten(frames, dialect, self.value, lambda texts, channel: self.pieces(texts, channel == "tool-args"))


def _raw_environment() -> Mapping[Any, Any]:
    """`os.environ` itself decodes every name and value anew. A test may have put a dict in its place."""
    return getattr(os.environ, "_data", os.environ)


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

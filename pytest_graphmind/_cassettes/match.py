"""When two requests count as the same."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._wire.frames import dump_json
from .._wire.request import Part, Request
from ..errors import UsageError
from .scrub import Scrubber

_Paths = tuple[tuple[str, ...], ...]
_IGNORED: Any = object()
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class Key(NamedTuple):
    method: str
    endpoint: str
    fields: frozenset[tuple[str, bytes]]
    messages: tuple[bytes, ...] | None


def digest(value: Any) -> bytes:
    return hashlib.sha256(_sorted_json(value).encode()).digest()


class Matcher:
    def __init__(self, scrubber: Scrubber, ignore: Iterable[str] = ()) -> None:
        self._scrubber = scrubber
        self._ignore = tuple(_parse_path(path) for path in ignore)
        self._in_messages = _below(self._ignore, "messages")
        self._by_position = any(path[:1] not in ((), ("*",)) for path in self._in_messages)
        self._field_digests: dict[tuple[str, Part], bytes | None] = {}
        self._message_digests: dict[Part, bytes] = {}
        self._unmarked_digests: dict[Part, bytes] = {}
        self._last: tuple[list[Part], tuple[bytes, ...]] = [], ()

    def key(self, request: Request) -> Key:
        fields = []
        for item in request.fields.items():
            if item not in self._field_digests:
                value = self._field(*item)
                self._field_digests[item] = None if value is _IGNORED else digest(value)
            if found := self._field_digests[item]:
                fields.append((item[0], found))
        ignored = request.messages is None or () in self._in_messages
        messages = None if ignored else self._digests(request.messages or [])
        return Key(request.method, self._endpoint(request), frozenset(fields), messages)

    def _digests(self, messages: list[Part]) -> tuple[bytes, ...]:
        earlier, digests = self._last
        if messages[: len(earlier)] != earlier:
            digests = ()
        known = {} if self._by_position else self._message_digests
        added = []
        for index in range(len(digests), len(messages)):
            if (part := messages[index]) not in known or self._by_position:
                known[part] = digest(self._message(index, part))
            added.append(known[part])
        self._last = messages, digests + tuple(added)
        return self._last[1]

    def conversation(self, request: Request) -> list[bytes]:
        """The messages without their cache marks, which agents move along from turn to turn."""
        known = {} if self._by_position else self._unmarked_digests
        for index, part in enumerate(request.messages or ()):
            if part not in known:
                known[part] = digest(without_cache_marks(self._message(index, part)))
        return [known[part] for part in request.messages or ()]

    def comparable(self, request: Request) -> dict[str, Any]:
        """What `key` digests, to show a difference with."""
        fields = {name: self._field(name, part) for name, part in request.fields.items()}
        shown = {"(endpoint)": f"{request.method} {self._endpoint(request)}"}
        shown.update({name: value for name, value in fields.items() if value is not _IGNORED})
        if request.messages is None or () in self._in_messages:
            return shown
        return {**shown, "messages": [self._message(*item) for item in enumerate(request.messages)]}

    def without_ignored(self, value: Any) -> Any:
        """For the body or query of a request that is not the SDK's."""
        kept = _without(value, self._ignore)
        return {} if kept is _IGNORED else kept

    def _endpoint(self, request: Request) -> str:
        in_url = "model" not in request.fields and request.model
        ignored = in_url and ("model",) in self._ignore
        return self._scrubber.text(request.endpoint.replace(str(in_url), "*") if ignored else request.endpoint)

    def _field(self, name: str, part: Part) -> Any:
        # Elsewhere the API version is a header, and it changes with the SDK.
        if name == "anthropic_version" or (name == "stream" and part.value is False):
            return _IGNORED
        return _without(_numbers(self._scrubber.field(name, part.value)), _below(self._ignore, name))

    def _message(self, index: int, part: Part) -> Any:
        message = _numbers(self._scrubber.value(part.value))
        if isinstance(message, dict) and isinstance(message.get("content"), list):
            message["content"] = _without_sdk_defaults(message["content"])
        message = _without(message, _below(self._in_messages, str(index)))
        return None if message is _IGNORED else message


class Verbatim:
    """Tells whether a request is a recorded one to the letter, which is far cheaper than working out both keys."""

    def __init__(self) -> None:
        self._twins: dict[Part, Part] = {}
        self._last: tuple[list[Part], list[Part]] = [], []

    def same(self, request: Request, recorded: Request) -> bool:
        fields, messages, theirs = request.fields, request.messages, recorded.messages
        if request.endpoint != recorded.endpoint or request.method != recorded.method:
            return False
        if (
            messages is None
            or theirs is None
            or len(messages) != len(theirs)
            or fields.keys() != recorded.fields.keys()
        ):
            return False
        known = len(self._last[0])
        if (messages[:known], theirs[:known]) != self._last:
            known = 0
        pairs = [*zip(messages[known:], theirs[known:], strict=True)]
        pairs += [(part, recorded.fields[name]) for name, part in fields.items()]
        for part, other in pairs:
            if self._twins.get(part) is not other:
                if dump_json(other.value) != part.text.encode():
                    return False
                self._twins[part] = other
        self._last = messages, theirs
        return True


def without_cache_marks(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    content = message.get("content")
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]  # Only a block can carry a mark.
    return _without({**message, "content": content}, (("content", "*", "cache_control"),))


def _numbers(value: Any) -> Any:
    """JSON has one kind of number, so 1.0 is 1. True is not."""
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _without_sdk_defaults(value: Any) -> Any:
    """SDK versions differ in the nulls and defaults that they echo. A tool's arguments are left alone."""
    if isinstance(value, list):
        return [_without_sdk_defaults(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key == "input" else _without_sdk_defaults(item)
        for key, item in value.items()
        if item is not None and (key, item) != ("caller", {"type": "direct"})
    }


def _parse_path(path: str) -> tuple[str, ...]:
    steps = tuple(path.replace("[", ".").replace("]", "").split(".")) if isinstance(path, str) else ("",)
    if "" in steps:
        raise UsageError(f"ignore takes dotted paths such as 'metadata.user_id' or 'tools.*.description', not {path!r}")
    return steps


def _below(paths: _Paths, step: str) -> _Paths:
    return tuple(path[1:] for path in paths if path and path[0] in ("*", step))


def _without(value: Any, paths: _Paths) -> Any:
    if not paths:
        return value
    if () in paths:
        return _IGNORED
    if isinstance(value, dict):
        kept = {key: _without(item, _below(paths, key)) for key, item in value.items()}
        # With `metadata.user_id` ignored, a `metadata` that holds nothing else is as good as none.
        return {key: item for key, item in kept.items() if item is not _IGNORED} or _IGNORED
    if isinstance(value, list):
        items = [_without(item, _below(paths, str(index))) for index, item in enumerate(value)]
        return [None if item is _IGNORED else item for item in items]
    return value

"""When two requests count as the same."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from .._base.json_values import Json, JsonObject, whole_numbers
from .._wire.dialect import Dialect
from .._wire.dialects import dialect_of
from .._wire.request import Part, Request
from ..errors import UsageError
from .scrub import Scrubber

_Paths = tuple[tuple[str, ...], ...]
K = TypeVar("K")
V = TypeVar("V")
# It is told from an empty mapping of the user's by its identity.
_IGNORED: JsonObject = {}
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class Key(NamedTuple):
    method: str
    endpoint: str
    fields: frozenset[tuple[str, bytes]]
    messages: tuple[bytes, ...] | None


def digest(value: Json) -> bytes:
    return hashlib.sha256(_sorted_json(value).encode()).digest()


class _Memo(dict[K, V]):
    """Looks up a whole history without a turn of Python for each message that it knows."""

    def __init__(self, work_out: Callable[[K], V]) -> None:
        self._work_out = work_out

    def __missing__(self, key: K) -> V:
        value = self[key] = self._work_out(key)
        return value


class Matcher:
    def __init__(self, scrubber: Scrubber, ignore: Iterable[str] = ()) -> None:
        self.scrubber = scrubber
        self._ignore = tuple(_parse_path(path) for path in ignore)
        self._forms: dict[str, _Forms] = {}

    def _of(self, request: Request) -> _Forms:
        if (name := request.route.dialect) not in self._forms:
            self._forms[name] = _Forms(dialect_of(request), request.route.history_field, self.scrubber, self._ignore)
        return self._forms[name]

    def key(self, request: Request) -> Key:
        forms = self._of(request)
        fields = frozenset(filter(None, map(forms.field_digests.__getitem__, request.fields.items())))
        messages = forms.digests(request, forms.message_digests)
        return Key(request.method, self._endpoint(request), fields, messages)

    def conversation(self, request: Request) -> tuple[bytes, ...]:
        """The messages without their cache marks, which agents move along from turn to turn."""
        forms = self._of(request)
        return forms.digests(request, forms.unmarked_digests) or ()

    def comparable(self, request: Request) -> JsonObject:
        """What `key` digests, to show a difference with."""
        forms = self._of(request)
        fields = {name: forms.field(name, part) for name, part in request.fields.items()}
        shown: JsonObject = {"(endpoint)": f"{request.method} {self._endpoint(request)}"}
        shown.update({name: value for name, value in fields.items() if value is not _IGNORED})
        if request.messages is not None and not forms.ignores_history:
            shown[request.route.history_field] = [forms.message(*item) for item in enumerate(request.messages)]
        return shown

    def without_ignored(self, value: Json) -> Json:
        """For the body or query of a request that is not the SDK's."""
        kept = _without(value, self._ignore)
        return {} if kept is _IGNORED else kept

    def _endpoint(self, request: Request) -> str:
        in_url = request.route.model if ("model",) in self._ignore else None
        return self.scrubber.text(request.endpoint.replace(in_url, "*") if in_url else request.endpoint)


class _Forms:
    """The parts of one dialect's requests as they are compared, and their digests."""

    def __init__(self, dialect: Dialect, history_field: str, scrubber: Scrubber, ignore: _Paths) -> None:
        self._dialect, self._scrubber, self._ignore = dialect, scrubber, ignore
        self._in_history = _below(ignore, history_field)
        self.ignores_history = () in self._in_history
        self._by_position = any(path[:1] not in ((), ("*",)) for path in self._in_history)
        # A request and its recording mostly have the very same text, which is then worked out once.
        self._by_text: dict[tuple[str | int, bytes], bytes] = {}
        self.field_digests = _Memo(self._field_digest)
        self.message_digests = _Memo(self._message_digest)
        self.unmarked_digests = _Memo(self._unmarked_digest)

    def field(self, name: str, part: Part) -> Json:
        if not self._dialect.counts_in_matching(name, part.value):
            return _IGNORED
        return _without(self._scrubber.field(name, part.value), _below(self._ignore, name))

    def message(self, index: int, part: Part) -> Json:
        message = self._dialect.comparable_message(self._scrubber.value(part.value))
        message = _without(message, _below(self._in_history, str(index))) if self._in_history else message
        return None if message is _IGNORED else message

    def digests(self, request: Request, known: _Memo[tuple[int, Part], bytes]) -> tuple[bytes, ...] | None:
        if request.messages is None or self.ignores_history:
            return None
        places = itertools.count() if self._by_position else itertools.repeat(0)
        return tuple(map(known.__getitem__, zip(places, request.messages, strict=False)))

    def _digest(self, place: str | int, part: Part, form: Callable[[], Json]) -> bytes:
        if (found := self._by_text.get((place, part.text))) is None:
            value = form()
            found = self._by_text[place, part.text] = b"" if value is _IGNORED else _digest_of_numbers(value)
        return found

    def _field_digest(self, item: tuple[str, Part]) -> tuple[str, bytes] | None:
        found = self._digest(*item, lambda: self.field(*item))
        return (item[0], found) if found else None

    def _message_digest(self, item: tuple[int, Part]) -> bytes:
        return self._digest(*item, lambda: self.message(*item))

    def _unmarked_digest(self, item: tuple[int, Part]) -> bytes:
        return _digest_of_numbers(self._dialect.without_cache_marks(self.message(*item)))


def _digest_of_numbers(value: Json) -> bytes:
    return digest(whole_numbers(value))


def _parse_path(path: str) -> tuple[str, ...]:
    steps = tuple(path.replace("[", ".").replace("]", "").split(".")) if isinstance(path, str) else ("",)
    if "" in steps:
        raise UsageError(f"ignore takes dotted paths such as 'metadata.user_id' or 'tools.*.description', not {path!r}")
    return steps


def _below(paths: _Paths, step: str) -> _Paths:
    return tuple(path[1:] for path in paths if path and path[0] in ("*", step))


def _without(value: Json, paths: _Paths) -> Json:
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

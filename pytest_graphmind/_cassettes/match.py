"""When two requests count as the same."""

from __future__ import annotations

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from .._base.diff import ABSENT, Difference, differences
from .._base.json_values import Json, JsonObject, as_object, whole_numbers
from .._options import VolatileKind
from .._wire.dialect import Dialect
from .._wire.dialects import dialect_of
from .._wire.request import Part, Request
from ..errors import UsageError
from .masking import Masker, is_excused
from .plain import BODIES, FORM
from .scrub import Scrubber
from .verbatim import Key as Key
from .verbatim import Verbatim
from .volatile_values.finder import Finder, Value

_Paths = tuple[tuple[str, ...], ...]
# It is told from an empty mapping of the user's by its identity.
_IGNORED: JsonObject = {}
# What HTTP libraries call a body that was given no type.
_DEFAULT_TYPES = (FORM, "application/octet-stream", "text/plain; charset=utf-8")
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class _Text(str):
    """A part of a request as it is compared, and the volatile values that are masked in it."""

    values: tuple[Value, ...] = ()


_Fields = frozenset[tuple[str, _Text]]


class Form(NamedTuple):
    """A request as it is compared."""

    method: str
    endpoint: str
    fields: _Fields
    messages: tuple[_Text, ...] | None
    # None if they do not count.
    betas: tuple[str, ...] | None = None
    # Those of the fields, and then those of the messages.
    values: tuple[Value, ...] = ()


class ToolKey(NamedTuple):
    name: str
    arguments: bytes
    values: tuple[Value, ...] = ()


def digest(value: Json) -> bytes:
    return hashlib.sha256(_sorted_json(value).encode()).digest()


class Matcher:
    def __init__(self, scrubber: Scrubber, ignore: Iterable[str] = (), finder: Finder | None = None) -> None:
        self.scrubber, self.finder = scrubber, finder or Finder()
        self._settled: dict[Request, Form] = {}
        self._ignore = tuple(_parse_path(path) for path in ignore)
        self._ignores_betas = ("betas",) in self._ignore
        self._forms: dict[str, _Forms] = {}
        self._plain: dict[Request, tuple[Form, JsonObject]] = {}
        self._unindexed: list[Request] = []
        self._with_any_betas: set[object] = set()
        self._expected: list[Request] = []
        self._by_form: dict[Form, Key] = defaultdict(Key)
        # Forms are only worked out once the bytes cannot tell.
        self._verbatim: Verbatim | None = None
        self._goes_by_forms = bool(self._ignore or self.finder.kinds)

    def fresh(self) -> Matcher:
        """For another recording, whose requests those of the run may stand for."""
        return Matcher(self.scrubber, map(".".join, self._ignore), self.finder)

    def with_volatile(self, kinds: Iterable[VolatileKind]) -> Matcher:
        return Matcher(self.scrubber, map(".".join, self._ignore), Finder(kinds))

    def expect(self, recorded: Iterable[Request]) -> None:
        """A recorded request whose betas are unknown matches with any."""
        self._expected += (calls := [request for request in recorded if not request.is_plain])
        self._unindexed += [request for request in calls if request.betas is None]

    def _of(self, request: Request) -> _Forms:
        if (name := request.route.dialect) not in self._forms:
            self._forms[name] = _Forms(dialect_of(request), request.route.history_field, self, self._ignore)
        return self._forms[name]

    def settle(self, request: Request, form: Form) -> None:
        """For a request that stands for a recorded one with other volatile values."""
        self._settled[request] = form

    def is_settled(self, request: Request) -> bool:
        return request in self._settled

    def tool_key(self, name: str, arguments: Json) -> ToolKey:
        masked = self.finder.masked(self.scrubber.arguments(arguments), found := list[Value]())
        return ToolKey(name, digest(masked), tuple(found))

    def key(self, request: Request) -> Key:
        if not (self._goes_by_forms or request.is_plain):
            self._verbatim = self._verbatim or Verbatim(self._expected)
            if key := self._verbatim.key(request):
                return key
            self._by_form |= {self.form(recorded): key for recorded, key in self._verbatim.keys.items()}
            self._goes_by_forms = True
        return self._by_form[self.form(request)]

    def key_of(self, form: Form) -> Key:
        """Only with volatile kinds, where all keys go by their forms."""
        return self._by_form[form]

    def form(self, request: Request) -> Form:
        return self._settled.get(request) or self.form_as_sent(request)

    def form_as_sent(self, request: Request) -> Form:
        if request.is_plain:
            return self._of_plain(request)[0]
        if self._unindexed:
            self._with_any_betas.update(map(self._texts_of, self._unindexed))
            self._unindexed = []
        _, _, fields, messages = compared = self._texts_of(request)
        has_any_betas = self._ignores_betas or (self._with_any_betas and compared in self._with_any_betas)
        values: tuple[Value, ...] = ()
        if self.finder.kinds:
            texts = [text for _, text in sorted(fields)]
            values = tuple(chain.from_iterable(text.values for text in (*texts, *(messages or ()))))
        return Form(*compared, None if has_any_betas else request.betas, values)

    def _texts_of(self, request: Request) -> tuple[str, str, _Fields, tuple[_Text, ...] | None]:
        forms = self._of(request)
        return request.method, self._endpoint(request), forms.fields(request), forms.history(request)

    def conversation(self, request: Request) -> tuple[str, ...]:
        """The messages without their cache marks, which agents move along from turn to turn."""
        return self._of(request).history(request, unmarked=True) or ()

    def comparable(self, request: Request) -> JsonObject:
        """What `form` holds, to show a difference with."""
        if request.is_plain:
            return self._of_plain(request)[1]
        forms = self._of(request)
        fields = {name: forms.field(name, part, []) for name, part in request.fields.items()}
        shown: JsonObject = {"(endpoint)": f"{request.method} {self._endpoint(request)}"}
        shown.update({name: value for name, value in fields.items() if value is not _IGNORED})
        if request.betas is not None and not self._ignores_betas:
            shown["betas"] = ",".join(request.betas)
        if request.messages is not None and not forms.ignores_history:
            shown[request.route.history_field] = [forms.message(*item, []) for item in enumerate(request.messages)]
        return shown

    def sides(self, recorded: Request, request: Request) -> tuple[JsonObject, JsonObject]:
        old, new = self.comparable(recorded), self.comparable(request)
        # What a recording does not say cannot differ.
        unknown = "headers" if request.is_plain else "betas"
        return old, {name: value for name, value in new.items() if name != unknown or name in old}

    def differences(self, recorded: Request, request: Request) -> Iterator[Difference]:
        found = differences(*self.sides(recorded, request))
        return (item for item in found if not _is_excused(item)) if request.is_plain else found

    def _of_plain(self, request: Request) -> tuple[Form, JsonObject]:
        if request not in self._plain:
            masked = Masker(self.scrubber).request(request)
            body = next((masked.get(name) for name in BODIES if name in masked.fields), "")
            shown: JsonObject = {"method": masked.method, "url": masked.url}
            for name, value in (("query", masked.get("query") or {}), ("body", body)):
                named = tuple(path[1:] for path in self._ignore if path[0] == name and path[1:])
                shown[name] = _without(value, self._ignore + named)
            if "headers" in masked.fields:
                ignored = {".".join(path[1:]).lower() or "*" for path in self._ignore if path[0] == "headers"}
                shown["headers"] = {
                    name: value
                    for name, value in as_object(masked.get("headers")).items()
                    if ignored.isdisjoint((name, "*")) and not (name == "content-type" and value in _DEFAULT_TYPES)
                }
            shown = as_object(self.finder.masked(shown, found := list[Value]()))
            fields = frozenset({("", _canonical(shown, found))})
            self._plain[request] = Form(masked.method, str(shown["url"]), fields, None, None, tuple(found)), shown
        return self._plain[request]

    def _endpoint(self, request: Request) -> str:
        in_url = request.route.model if ("model",) in self._ignore else None
        return self.scrubber.text(request.endpoint.replace(in_url, "*") if in_url else request.endpoint)


class _Forms:
    """The parts of one dialect's requests as they are compared, as values and as texts."""

    def __init__(self, dialect: Dialect, history_field: str, matcher: Matcher, ignore: _Paths) -> None:
        self._dialect, self._scrubber, self._finder = dialect, matcher.scrubber, matcher.finder
        self._ignore = (*ignore, (dialect.VOCABULARY.betas,)) if ("betas",) in ignore else ignore
        self._in_history = _below(ignore, history_field)
        self.ignores_history = () in self._in_history
        self._by_position = any(path[:1] not in ((), ("*",)) for path in self._in_history)
        # A request and its recording mostly have the very same text, which is then worked out once.
        self._texts: dict[tuple[str | int, bytes, bool], _Text] = {}
        self._last: dict[bool, tuple[list[Part], tuple[_Text, ...]]] = {}
        self._last_fields: tuple[dict[str, Part], _Fields] = {}, frozenset()

    def field(self, name: str, part: Part, found: list[Value]) -> Json:
        if not self._dialect.counts_in_matching(name, part.value):
            return _IGNORED
        value = _without(self._scrubber.field(name, part.value), _below(self._ignore, name))
        if value is _IGNORED:
            return value
        return self._finder.masked(self._dialect.comparable_field(name, value), found, self._dialect.VOCABULARY, name)

    def message(self, index: int, part: Part, found: list[Value]) -> Json:
        message = self._scrubber.value(part.value)
        message = _without(message, _below(self._in_history, str(index))) if self._in_history else message
        if message is _IGNORED:
            return None
        return self._finder.masked(self._dialect.comparable_message(message), found, self._dialect.VOCABULARY)

    def fields(self, request: Request) -> _Fields:
        if request.fields != self._last_fields[0]:
            texts = [(name, text) for name, part in request.fields.items() if (text := self._field_text(name, part))]
            self._last_fields = request.fields, frozenset(texts)
        return self._last_fields[1]

    def _field_text(self, name: str, part: Part) -> _Text:
        """Empty for a field that does not count."""
        if (text := self._texts.get((name, part.text, False))) is None:
            value = self.field(name, part, found := list[Value]())
            text = self._texts[name, part.text, False] = _Text() if value is _IGNORED else _canonical(value, found)
        return text

    def history(self, request: Request, unmarked: bool = False) -> tuple[_Text, ...] | None:
        if (messages := request.messages) is None or self.ignores_history:
            return None
        earlier, texts = self._last.get(unmarked, ([], ()))
        added = []
        if messages[: len(earlier)] != earlier:
            texts = ()
        for index, part in enumerate(messages[len(texts) :], len(texts)):
            if (text := self._texts.get(key := (index * self._by_position, part.text, unmarked))) is None:
                message = self.message(index, part, found := list[Value]())
                text = self._texts[key] = _canonical(
                    self._dialect.without_cache_marks(message) if unmarked else message, found
                )
            added.append(text)
        self._last[unmarked] = messages, texts + tuple(added)
        return self._last[unmarked][1]


def _is_excused(difference: Difference) -> bool:
    old, new = (None if value is ABSENT else value for value in difference[1:])
    return is_excused(old, new) or all(isinstance(value, float) and math.isnan(value) for value in (old, new))


def _canonical(value: Json, masked: list[Value]) -> _Text:
    plain = _sorted_json(value)
    text = _Text(_sorted_json(whole_numbers(value)) if ".0" in plain or "e+" in plain else plain)
    if masked:
        text.values = tuple(masked)
    return text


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

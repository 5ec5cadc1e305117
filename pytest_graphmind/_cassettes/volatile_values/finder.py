"""Finds the volatile values in texts and in JSON, to mask them or to put others in their place."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple, cast

from ..._base.json_values import Json, JsonObject
from ..._options import VolatileKind
from ..._wire.dialect import Dialect
from ..._wire.dialects import dialect_of
from ..._wire.frames import Frame
from ..._wire.meaning import Vocabulary
from ..._wire.pieces import rewritten
from ..._wire.request import Part, Request
from ..._wire.response import Response
from ..masking import CHECKSUM_HEADER
from ..plain import as_bytes, as_text, request_with
from .forms import Form, forms_of

# Agents put JSON into strings, where an escape must not read as a part of the word beside it.
_ESCAPE = re.compile(r"\\(?:[nrt]|u[0-9a-fA-F]{4})")


class Value(NamedTuple):
    mask: str
    text: str


class _Span(NamedTuple):
    start: int
    end: int
    value: Value


Change = Callable[[Value], str]


class Finder:
    def __init__(self, kinds: Iterable[VolatileKind] = (), keeps_signed: bool = False) -> None:
        """`keeps_signed` is for a run that may go live, since the API refuses signed text that was changed."""
        self.kinds, self._keeps_signed = tuple(kinds), keeps_signed
        forms = forms_of(self.kinds) if self.kinds else []
        if forms:
            # A text may hold what looks like a mask, which must not pass for a value.
            masks = re.compile("|".join(re.escape(form.mask) for form in forms))
            forms.insert(
                0, Form(masks, "<mask>", re.compile(f"<mask>|{masks.pattern}"), is_genuine=lambda value: False)
            )
            self._spans = lru_cache(1024)(self._scan)
        self.forms = {form.mask: form for form in forms}

    def _scan(self, text: str) -> list[_Span]:
        """Of two that overlap, the earlier wins, and then the longer."""
        plain = _ESCAPE.sub(lambda escape: "\n" * len(escape[0]), text) if "\\" in text else text
        found = [(*match.span(), mask) for mask, form in self.forms.items() for match in form.pattern.finditer(plain)]
        spans: list[_Span] = []
        for start, end, mask in sorted(found, key=lambda span: (span[0], -span[1])):
            if end > start >= (spans[-1].end if spans else 0):
                spans.append(_Span(start, end, Value(mask, text[start:end])))
        return spans

    def text(self, text: str, change: Change) -> str:
        return self.pieces([text], change)[0] if self._spans(text) else text

    def pieces(self, pieces: list[str], change: Change) -> list[str]:
        """For a text that arrives in pieces, which are cut where they were."""
        whole, cuts = "".join(pieces), list(accumulate(map(len, pieces)))
        parts, moved, done, grown = [], [0], 0, 0
        for start, end, value in self._spans(whole):
            new = change(value)
            while (cut := cuts[len(moved) - 1]) < end:
                moved.append(grown + min(cut, start + len(new)))
            parts += [whole[done:start], new]
            done, grown = end, grown + len(new) - (end - start)
        moved += [cut + grown for cut in cuts[len(moved) - 1 :]]
        changed = "".join(parts) + whole[done:]
        return [changed[start:end] for start, end in pairwise(moved)]

    def _is_fixed(self, name: str, value: Json, vocabulary: Vocabulary | None) -> bool:
        """The date in the name of a model, or in a version, says which one is meant."""
        if vocabulary and name == vocabulary.betas:
            return True
        if not isinstance(value, str):
            return False
        if name == "model" or name.lower().endswith("version"):
            return all(self.forms[span.value.mask].kind == "date" for span in self._spans(value))
        return vocabulary is not None and (name in vocabulary.structure or self._is_signed(name, vocabulary))

    def _is_signed(self, name: str, vocabulary: Vocabulary) -> bool:
        return self._keeps_signed and bool(name) and name == vocabulary.signed

    def masked(self, value: Json, found: list[Value], vocabulary: Vocabulary | None = None, name: str = "") -> Json:
        """Adds the values to `found`, in an order that equal masked forms share.

        Without a `vocabulary` it is the user's own data, where keys and numbers can be volatile too.
        """

        def mask(each: Value) -> str:
            found.append(each)
            return each.mask

        if not self.forms or (name and self._is_fixed(name, value, vocabulary)):
            return value
        if isinstance(value, str):
            return self.text(value, mask)
        if isinstance(value, list):
            return [self.masked(item, found, vocabulary) for item in value]
        if not isinstance(value, dict):
            is_volatile = vocabulary is None and type(value) in (int, float) and self._spans(repr(value))
            return {"(number)": self.text(repr(value), mask)} if is_volatile else value
        names, items = {}, {}
        for key in sorted(value, key=lambda key: self.text(key, lambda each: each.mask)):
            shown = self.text(key, mask)
            while shown in items:
                shown += "<mask>"
            names[key], items[shown] = shown, self.masked(value[key], found, _inside(key, vocabulary), key)
        return {names[key]: items[names[key]] for key in value}

    def values(self, user_data: Json) -> list[Value]:
        self.masked(user_data, found := list[Value]())
        return found

    def with_values_of(self, user_data: Json, alike: Json) -> Json:
        """`alike`, which differs in nothing but its secrets and its volatile values, with those of `user_data`."""
        values = dict(zip(self.values(alike), self.values(user_data), strict=False))
        changed = self.changed(alike, lambda value: values.get(value, value).text) if values else alike
        return changed if self.values(changed) == self.values(user_data) else user_data

    def changed(self, value: Json, change: Change, vocabulary: Vocabulary | None = None, name: str = "") -> Json:
        if name and self._is_fixed(name, value, vocabulary):
            return value
        if isinstance(value, str):
            return self.text(value, change)
        if isinstance(value, list):
            return [self.changed(item, change, vocabulary) for item in value]
        if isinstance(value, dict):
            return {
                self.text(key, change): self.changed(item, change, _inside(key, vocabulary), key)
                for key, item in value.items()
            }
        if vocabulary is None and type(value) in (int, float):
            with contextlib.suppress(ValueError):
                number = self.text(repr(value), change)
                return int(number) if number.lstrip("-").isdigit() else float(number)
        return value

    def request(self, request: Request, change: Change) -> Request:
        if request.is_plain:
            fields = cast(JsonObject, self.changed(request.body, change))
            return request_with(request.method, self.text(request.url, change), fields)
        words = dialect_of(request).VOCABULARY
        parts = {name: Part(self.changed(part.value, change, words, name)) for name, part in request.fields.items()}
        messages = request.messages and [Part(self.changed(part.value, change, words)) for part in request.messages]
        return replace(request, fields=parts, messages=messages)

    def response(self, request: Request, response: Response, change: Change) -> Response:
        if (frames := response.frames) is not None and not request.is_plain:
            return replace(response, events=self._frames(frames, dialect_of(request), change))
        if response.json is not None and not request.is_plain:
            body = self.changed(response.json, change, dialect_of(request).VOCABULARY)
            return response if body == response.json else replace(response, json=body, raw=None)
        content = as_bytes(self.text(as_text(response.content), change))
        is_same = content == response.content
        headers = {
            name: value if name.lower() in ("date", "content-type", "content-length") else self.text(value, change)
            for name, value in response.headers.items()
            if is_same or not CHECKSUM_HEADER.fullmatch(name)
        }
        return (
            replace(response, headers=headers)
            if is_same
            else replace(response, headers=headers, raw=content, compressed=None)
        )

    def _frames(self, frames: list[Frame], dialect: Dialect, change: Change) -> list[Frame]:
        words = dialect.VOCABULARY

        def change_pieces(texts: list[str], channel: str) -> list[str]:
            is_kept = channel == "reasoning" and self._is_signed(words.signed, words)
            return texts if is_kept else self.pieces(texts, change)

        return rewritten(frames, dialect, lambda frame: self.changed(frame, change, words), change_pieces)


def _inside(name: str, vocabulary: Vocabulary | None) -> Vocabulary | None:
    return None if vocabulary is None or name == vocabulary.arguments else vocabulary

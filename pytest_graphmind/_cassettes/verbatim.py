"""Tells recorded requests apart without their forms, for as long as a run repeats their very bytes."""

from __future__ import annotations

from .._wire.request import Part, Request


class Key:
    """Stands for all the requests that have one form. It means something only to the matcher that gave it."""


class _Numbers(dict[Part, int]):
    """Parts with the same bytes have the same number, so that no history is compared twice."""

    def __init__(self) -> None:
        self._by_text: dict[bytes, int] = {}

    def __missing__(self, part: Part) -> int:
        number = self[part] = self._by_text.setdefault(part.text, len(self._by_text))
        return number


class Verbatim:
    """Equal bytes have one form, and histories of two lengths never do. It knows nothing else of matching."""

    def __init__(self, recorded: list[Request]) -> None:
        self._number = _Numbers().__getitem__
        self._by_bytes: dict[object, Key] = {}
        self.keys = {request: self._by_bytes.setdefault(self._bytes_of(request), Key()) for request in recorded}
        if len({len(request.messages or ()) for request in recorded}) < len(self._by_bytes):
            # Two of them may have one form.
            self.keys, self._by_bytes = {}, {}

    def key(self, request: Request) -> Key | None:
        """None where only the forms can tell."""
        return self.keys.get(request) or self._by_bytes.get(self._bytes_of(request))

    def _bytes_of(self, request: Request) -> object:
        fields, messages, number = request.fields, request.messages, self._number
        texts = frozenset(zip(fields, map(number, fields.values()), strict=True))
        return request.method, request.endpoint, request.betas, texts, messages is None, *map(number, messages or ())

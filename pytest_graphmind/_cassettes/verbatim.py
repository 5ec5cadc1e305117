"""Tells recorded requests apart without their forms, for as long as a run repeats their very bytes."""

from __future__ import annotations

from operator import attrgetter

from .._wire.request import Request

_text = attrgetter("text")


class Key:
    """Stands for all the requests that have one form. It means something only to the matcher that gave it."""


class Verbatim:
    """Equal bytes have one form, and histories of two lengths never do. It knows nothing else of matching."""

    def __init__(self, recorded: list[Request]) -> None:
        self.keys: dict[Request, Key] = {}
        self._by_length: dict[int, tuple[object, Key]] = {}
        for request in recorded:
            own = _bytes_of(request)
            first, self.keys[request] = self._by_length.setdefault(len(request.messages or ()), (own, Key()))
            if first != own:  # The two may have one form.
                self.keys, self._by_length = {}, {}
                break

    def key(self, request: Request) -> Key | None:
        """None where only the forms can tell."""
        if key := self.keys.get(request):
            return key
        recorded, key = self._by_length.get(len(request.messages or ()), (None, None))
        return key if key and recorded == _bytes_of(request) else None


def _bytes_of(request: Request) -> object:
    fields, messages = {name: part.text for name, part in request.fields.items()}, request.messages
    return request.method, request.endpoint, request.betas, fields, messages and [*map(_text, messages)]

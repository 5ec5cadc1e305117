"""Finds the recorded requests of tools that may differ from one of this run in their secrets alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from .._base.diff import Path
from .._base.json_values import Json
from .._wire.request import Request
from .match import Matcher
from .shapes import REDACTED

_Leaves = dict[Path, Json]


class NearRequests:
    """It spares a request the comparison with all the others."""

    def __init__(self, recorded: Iterable[Request], matcher: Matcher) -> None:
        self._matcher = matcher
        # By the places of their secrets, and then by all else. Each has its place in the recording.
        self._index: dict[frozenset[Path], dict[object, list[tuple[int, Request]]]] = {}
        for number, request in enumerate(request for request in recorded if request.is_plain):
            leaves = self._leaves(request)
            secret = frozenset(path for path, leaf in leaves.items() if isinstance(leaf, str) and REDACTED in leaf)
            self._index.setdefault(secret, defaultdict(list))[_public(leaves, secret)].append((number, request))

    def _leaves(self, request: Request) -> _Leaves:
        # An older recording does not say the headers.
        return dict(_walk({**self._matcher.comparable(request), "headers": None}, ()))

    def to(self, request: Request) -> list[Request]:
        leaves = self._leaves(request)
        found = [item for secret, alike in self._index.items() for item in alike.get(_public(leaves, secret), ())]
        return [recorded for _, recorded in sorted(found)]


def _walk(value: Json, path: Path) -> Iterator[tuple[Path, Json]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, (*path, step))
    elif value is not None and value == value:  # NaN equals nothing.
        yield path, value


def _public(leaves: _Leaves, secret: Container[Path]) -> frozenset[tuple[Path, Json]]:
    """A secret may also be missing from the recording."""
    return frozenset((path, leaf) for path, leaf in leaves.items() if leaf != REDACTED and path not in secret)

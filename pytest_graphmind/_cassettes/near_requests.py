"""Finds the recorded requests of tools that may differ from one of this run in their secrets alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from .._base.diff import Path, places
from .._wire.request import Request
from .match import Matcher
from .shapes import REDACTED

_Leaves = dict[Path, object]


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
        found = places({**self._matcher.comparable(request), "headers": None})
        return {path: value for path, value in found if _is_leaf(value)}

    def to(self, request: Request) -> list[Request]:
        leaves = self._leaves(request)
        found = [item for secret, alike in self._index.items() for item in alike.get(_public(leaves, secret), ())]
        return [recorded for _, recorded in sorted(found)]


def _is_leaf(value: object) -> bool:
    return not isinstance(value, dict | list | None) and value == value  # NaN equals nothing.


def _public(leaves: _Leaves, secret: Container[Path]) -> frozenset[tuple[Path, object]]:
    """A secret may also be missing from the recording."""
    return frozenset((path, leaf) for path, leaf in leaves.items() if leaf != REDACTED and path not in secret)

"""The syrupy extension behind `graph_snapshot`: one text file for each graph."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode
from syrupy.location import PyTestLocation
from syrupy.types import PropertyFilter, PropertyMatcher, PropertyPath, SnapshotIndex

from ..._base.diff import printable
from ..._base.json_values import Json, as_object
from ..._base.jsonable import jsonable
from ..._base.names import short_hash
from ..._cassettes.scrub import CONTENTS, UNSEEN
from ...errors import UsageError
from . import changes, outline
from .graph import Graph, rewritten

_CURE = (
    "Use a list or bytes in place of an iterator or a stream, give the object that holds one a __repr__, "
    "or leave it out with graph.hide(arguments=...) or graph.hide(results=...)."
)
_PLACE = pytest.StashKey["_Place"]()
# Of a name that gets a digest. A file name may have 255.
_KEPT_BYTES = 200


class _Place(NamedTuple):
    """How the snapshots of one test are named."""

    # Whether another test of its file would have the same name.
    clashes: bool
    # The first of its assertions to ask for each name.
    owners: dict[str, SnapshotIndex]


def _usual_name(test: PyTestLocation, index: SnapshotIndex) -> str:
    """syrupy drops signs from a name and cuts a long one, so two can come out the same."""
    return SingleFileSnapshotExtension.get_snapshot_name(test_location=test, index=index)[: 255 - len(".graph")]


def _on_any_disk(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def tell_apart(items: list[pytest.Item]) -> None:
    """Takes all the tests of one file. pytest may have collected some of them more than once."""
    namesakes: dict[str, set[str]] = defaultdict(set)
    names = {item: _on_any_disk(_usual_name(PyTestLocation(item), 0)) for item in items}
    for item, name in names.items():
        if "graph_snapshot" in getattr(item, "fixturenames", ()):
            namesakes[name].add(item.nodeid)
    for item, name in names.items():
        item.stash[_PLACE] = _Place(bool(namesakes[name] - {item.nodeid}), {})


def _digest(text: str) -> str:
    """In brackets, where syrupy still sees whose name it is."""
    return f"[~{short_hash(text)}]"


def _unique_name(test: PyTestLocation) -> str:
    return f"{_usual_name(test, 0).encode()[:_KEPT_BYTES].decode(errors='ignore')}{_digest(test.snapshot_name)}"


class GraphExtension(SingleFileSnapshotExtension):
    file_extension = "graph"
    _write_mode = WriteMode.TEXT

    @classmethod
    def get_snapshot_name(cls, *, test_location: PyTestLocation, index: SnapshotIndex = 0) -> str:
        clashes, owners = test_location.item.stash.setdefault(_PLACE, _Place(False, {}))
        usual = _usual_name(test_location, index)
        if not clashes and owners.setdefault(_on_any_disk(usual), index) == index:
            return usual
        return _unique_name(test_location) + (_digest(repr(index)) if index else "")

    @classmethod
    def matches_test_location(cls, *, test_location: PyTestLocation, snapshot_location: str) -> bool:
        """By this syrupy knows to spare the files of a test that was skipped or not selected."""
        file, usual = Path(snapshot_location), _usual_name(test_location, 0)
        if file.parent != Path(cls.dirname(test_location=test_location)):
            return False
        if file.name.startswith(_unique_name(test_location)):
            return True
        return file.name.startswith((f"{usual}.", f"{usual}[")) and not re.search(r"\[~[0-9a-f]{8}\]$", file.stem)

    def serialize(
        self,
        data: object,
        *,
        exclude: PropertyFilter | None = None,
        include: PropertyFilter | None = None,
        matcher: PropertyMatcher | None = None,
    ) -> str:
        if not isinstance(data, Graph):
            raise UsageError(f"graph_snapshot stores a graph, such as graphmind.graph, not a {type(data).__name__}")

        def rewrite(value: Json, original: object, path: PropertyPath = (), digests: bool = True) -> Json:
            matched = _matched(matcher, value, original, path) if matcher else value
            if isinstance(matched, str) and matched.endswith(UNSEEN):
                raise UsageError(
                    f"a snapshot cannot see what {printable(matched.removesuffix(UNSEEN))} holds.\n{_CURE}"
                )
            if isinstance(matched, str) and not digests:
                return CONTENTS.sub("", matched)
            if not isinstance(matched, dict | list):
                return jsonable(matched)
            parts = _parts(original, value) if matched is value else {}
            kept = {
                key: rewrite(item, parts.get(key, item), (*path, (key, type(item))), digests)
                for key, item in (matched.items() if isinstance(matched, dict) else enumerate(matched))
                if not (exclude and exclude(prop=key, path=path)) and (not include or include(prop=key, path=path))
            }
            return as_object(kept) if isinstance(matched, dict) else list(kept.values())

        self._without_digests = rewritten(data, partial(rewrite, digests=False))
        return f"{rewritten(data, rewrite)}\n"

    def matches(self, *, serialized_data: object, snapshot_data: object) -> bool:
        stored = outline.tidy(str(snapshot_data))
        # The first release wrote no digests of objects.
        return stored == outline.tidy(str(serialized_data)) or stored == outline.tidy(str(self._without_digests))

    def diff_lines(self, serialized_data: object, snapshot_data: object) -> Iterator[str]:
        yield from changes.explain(str(snapshot_data or outline.HEADER), str(serialized_data))


def _matched(matcher: PropertyMatcher, value: Json, original: object, path: PropertyPath) -> object:
    """A matcher gets the JSON, and then what the tool really had there, such as a `datetime`."""
    # The original must not bring back what was hidden or scrubbed.
    shown = CONTENTS.sub("", value) if isinstance(value, str) else value
    is_offered = type(original) is not type(value) and jsonable(original) == shown
    errors = []
    for data in [value, original] if is_offered else [value]:
        try:
            if (result := matcher(data=data, path=path)) is not data:
                return result
        except Exception as error:  # Such as a strict `path_type`, for the form that it was not written for.
            errors.append(error)
    if len(errors) > is_offered:
        raise errors[-1]
    return value


def _parts(original: object, value: Json) -> Mapping[object, object]:
    """What stands in the original for each key or index of its JSON."""
    if isinstance(original, Mapping):
        return {str(key): item for key, item in original.items()}
    if isinstance(original, list | tuple | set | frozenset):
        return dict(enumerate(original if isinstance(original, list | tuple) else sorted(original, key=repr)))
    return {key: getattr(original, key, item) for key, item in as_object(value).items()}


def explain_inequality(left: object, right: object, flags: str) -> list[str] | None:
    """For a failed `==` with a graph on one side. pytest shows the first line in its summary."""
    if isinstance(left, Graph) and isinstance(right, Graph):
        return changes.explain(repr(right), repr(left))
    snapshot = right if isinstance(left, Graph) else left
    if not isinstance(snapshot, SnapshotAssertion) or not snapshot.executions:
        return None
    result = snapshot.executions[snapshot.num_executions - 1]
    received = str(result.asserted_data)
    if result.exception or not received.startswith(outline.HEADER):
        return None
    if result.recalled_data is None:
        return [
            f"the snapshot {result.snapshot_name!r} does not exist; {flags} stores this:",
            *received.split("\n")[1:],
        ]
    return [*changes.explain(str(result.recalled_data), received), f"If that is right, run pytest with {flags}."]

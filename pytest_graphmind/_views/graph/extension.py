"""The syrupy extension behind `graph_snapshot`: one text file for each graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode
from syrupy.types import PropertyFilter, PropertyMatcher, PropertyPath

from ..._base.diff import printable
from ..._base.json_values import Json, as_object
from ..._base.jsonable import jsonable
from ..._cassettes.scrub import CONTENTS, UNSEEN
from ...errors import UsageError
from . import changes, outline
from .graph import Graph, rewritten

_ADVICE = "If that is right, run pytest with --snapshot-update."
_CURE = (
    "Use a list or bytes in place of an iterator or a stream, give the object that holds one a __repr__, "
    "or leave it out with graph.hide(arguments=...) or graph.hide(results=...)."
)


class GraphExtension(SingleFileSnapshotExtension):
    file_extension = "graph"
    _write_mode = WriteMode.TEXT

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

        def rewrite(value: object, path: PropertyPath = (), digests: bool = True) -> Json:
            value = matcher(data=value, path=path) if matcher else value
            if isinstance(value, str) and value.endswith(UNSEEN):
                raise UsageError(f"a snapshot cannot see what {printable(value.removesuffix(UNSEEN))} holds.\n{_CURE}")
            if isinstance(value, str) and not digests:
                return CONTENTS.sub("", value)
            if not isinstance(value, dict | list):
                return jsonable(value)
            kept = {
                key: rewrite(item, (*path, (key, type(item))), digests)
                for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
                if not (exclude and exclude(prop=key, path=path)) and (not include or include(prop=key, path=path))
            }
            return as_object(kept) if isinstance(value, dict) else list(kept.values())

        self._without_digests = rewritten(data, partial(rewrite, digests=False))
        return f"{rewritten(data, rewrite)}\n"

    def matches(self, *, serialized_data: object, snapshot_data: object) -> bool:
        stored = outline.tidy(str(snapshot_data))
        # The first release wrote no digests of objects.
        return stored == outline.tidy(str(serialized_data)) or stored == outline.tidy(str(self._without_digests))

    def diff_lines(self, serialized_data: object, snapshot_data: object) -> Iterator[str]:
        yield from changes.explain(str(snapshot_data or outline.HEADER), str(serialized_data))


def explain_inequality(left: object, right: object) -> list[str] | None:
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
            f"the snapshot {result.snapshot_name!r} does not exist; --snapshot-update stores this:",
            *received.split("\n")[1:],
        ]
    return [*changes.explain(str(result.recalled_data), received), _ADVICE]

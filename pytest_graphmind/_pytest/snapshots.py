"""The `graph_snapshot` fixture, and the words for a graph that differs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from syrupy.assertion import SnapshotAssertion


@pytest.fixture
def graph_snapshot(snapshot: SnapshotAssertion) -> SnapshotAssertion:
    """`assert graphmind.graph == graph_snapshot`. `--snapshot-update` stores the graph as a text file."""
    from .._graph.extension import GraphExtension

    return snapshot.use_extension(GraphExtension)


@pytest.hookimpl(tryfirst=True)
def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    # Without that module there can be no graph, and other people's tests need not pay for importing it.
    graphs = sys.modules.get("pytest_graphmind._graph.graph")
    if op != "==" or graphs is None or not (isinstance(left, graphs.Graph) or isinstance(right, graphs.Graph)):
        return None
    from .._graph.extension import explain_inequality

    return explain_inequality(left, right)

"""The `graph_snapshot` fixture, and the words for a graph that differs."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from syrupy.assertion import SnapshotAssertion

_Explanations = list[list[str]]


@pytest.fixture
def graph_snapshot(snapshot: SnapshotAssertion) -> SnapshotAssertion:
    """`assert graphmind.graph == graph_snapshot`. `--snapshot-update` stores the graph as a text file."""
    from .._views.graph.extension import GraphExtension

    return snapshot.use_extension(GraphExtension)


@pytest.hookimpl(wrapper=True)
def pytest_assertrepr_compare(op: str, left: object, right: object) -> Generator[None, _Explanations, _Explanations]:
    """pytest takes the first explanation, and syrupy has one for every snapshot."""
    others = yield
    # Without that module there can be no graph, and other people's tests need not pay for importing it.
    graphs = sys.modules.get("pytest_graphmind._views.graph.graph")
    if op != "==" or graphs is None or not (isinstance(left, graphs.Graph) or isinstance(right, graphs.Graph)):
        return others
    from .._views.graph.extension import explain_inequality

    ours = explain_inequality(left, right)
    return [ours, *others] if ours else others

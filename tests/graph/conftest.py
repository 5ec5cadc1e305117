import pytest

from pytest_graphmind import GraphMind

from ..conftest import connect


@pytest.fixture
def scripted(server):
    """`scripted(agent, *replies)` calls `agent(gm, client)` against a fake model, and returns the graph."""

    def graph_of(agent, *replies, **options):
        with GraphMind(mode="replay", **options) as gm:
            gm.answer(*replies)
            agent(gm, gm.wrap_client(connect(server)))
        return gm.graph

    return graph_of


def body(graph):
    """The lines below the version."""
    return str(graph).split("\n")[1:]

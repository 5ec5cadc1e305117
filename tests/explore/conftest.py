import functools
import inspect

import anyio
import pytest

import pytest_graphmind
from pytest_graphmind import GraphMind, InvariantError

from ..conftest import connect
from . import agents

# The mishaps that leave the replies as they are.
TRANSPORT = ["api-error", "broken-stream", "tool-error", "order", "abort"]
API, TOOL, ORDER = ["api-error"], ["tool-error"], ["order"]


def as_async(function):
    @functools.wraps(function)
    async def tool(**arguments):
        return function(**arguments)

    return tool


def play(scenario, gm):
    return anyio.run(scenario, gm) if inspect.iscoroutinefunction(scenario) else scenario(gm)


def arrange(script, gm):
    """Runs a script as a user would who pasted it."""
    names = {name: getattr(pytest_graphmind, name) for name in pytest_graphmind.__all__}
    exec(script, names, {"graphmind": gm})


class Shop:
    """Records a scenario from the loopback server, and explores it."""

    def __init__(self, server, cassette):
        self.server, self.cassette = server, cassette
        server.respond = agents.model

    def scenario(self, agent, *arguments, served=("charge",)):
        is_async = inspect.iscoroutinefunction(agent)
        client = connect(self.server, is_async)
        tools = {name: as_async(tool) if is_async else tool for name, tool in agents.TOOLS.items()}

        def scenario(gm):
            agent(gm.wrap_client(client), gm.wrap_tools(tools, replay=served), *arguments)
            gm.assert_at_most_once("tool:charge")

        async def async_scenario(gm):
            await agent(gm.wrap_client(client), gm.wrap_tools(tools, replay=served), *arguments)
            gm.assert_at_most_once("tool:charge")

        return async_scenario if is_async else scenario

    def record(self, scenario):
        with GraphMind(cassette=self.cassette, mode="record") as gm:
            play(scenario, gm)

    def explore(self, scenario, mishaps=None, **options):
        if not self.cassette.exists():
            self.record(scenario)
        sent = len(self.server.requests)
        try:
            with GraphMind(base=self.cassette) as gm:
                return gm.explore(scenario, mishaps=mishaps, **{"timeout": 60, **options})
        finally:
            assert len(self.server.requests) == sent

    def finding(self, scenario, mishaps=None, **options):
        with pytest.raises(InvariantError) as caught:
            self.explore(scenario, mishaps, **options)
        return caught.value

    def reproduce(self, script, scenario):
        with GraphMind(base=self.cassette, capture=True) as gm:
            arrange(script, gm)
            play(scenario, gm)


@pytest.fixture
def shop(server, cassette):
    return Shop(server, cassette)

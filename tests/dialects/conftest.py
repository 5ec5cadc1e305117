import pytest

from pytest_graphmind import GraphMind

from ..server import Says, text, use

THINKING = {"type": "thinking", "thinking": "Two cities.", "signature": "synthetic-signature"}
SKIES = {"Paris": "sunny", "Rome": "rainy"}
ANSWER = "Sunny in Paris, rainy in Rome."


def weather(city):
    return SKIES[city]


def payloads(gm, kind):
    return [event.to_wire()["payload"] for event in gm.events if event.type == kind]


def script(server):
    """One turn with two calls side by side, and an answer."""
    first = [THINKING, text("Let me look."), use("weather", city="Paris"), use("weather", city="Rome")]
    server.say(
        Says(first, usage={"input_tokens": 10, "output_tokens": 5}),
        Says([text(ANSWER)], usage={"input_tokens": 20, "output_tokens": 7, "cache_read_input_tokens": 100}),
    )


@pytest.fixture
def agent(api, server):
    def run(gm, tool=weather, replay=None, **more):
        return api.loop(api.client(server), gm.wrap_tools({"weather": api.flavor.tool(tool)}, replay=replay), **more)

    return run


@pytest.fixture
def recorded(agent, server, cassette):
    """The cassette of the script. Any later request that reaches the server fails the test."""
    script(server)
    with GraphMind(cassette=cassette, mode="record") as gm:
        assert agent(gm) == ANSWER
    yield cassette
    assert len(server.requests) == 2

import asyncio

import anthropic
import pytest

from pytest_graphmind import GraphMind, ReplayError, http_error, reply, tool_use

from ..conftest import KEY, connect
from .agents import ANSWER, QUESTION, assert_holds_and_aborts, refund
from .clouds import SECRETS, cloud_client
from .offline import assert_kept_out, no_sockets

pydantic_ai = pytest.importorskip("pydantic_ai")
from pydantic_ai.models.anthropic import AnthropicModel  # noqa: E402
from pydantic_ai.providers.anthropic import AnthropicProvider  # noqa: E402

MODEL = "claude-sonnet-4-5"


def agent_on(client, tools, **options):
    model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client))
    return pydantic_ai.Agent(model, tools=tools, **options)


async def streamed(agent):
    async with agent.run_stream(QUESTION) as result:
        return "".join([piece async for piece in result.stream_text(delta=True)])


async def plain(agent):
    return (await agent.run(QUESTION)).output


@pytest.fixture
def keyless(server):
    return connect(server, True, api_key=None)


@pytest.mark.parametrize("ask", [plain, streamed])
@pytest.mark.parametrize("wrap", [True, False], ids=["wrapped", "captured"])
def test_record_replay_and_hold(server, keyless, cassette, wrap, ask):
    def agent(gm, client):
        built = agent_on(gm.wrap_client(client) if wrap else client, gm.wrap_tools([refund]))
        return lambda: asyncio.run(ask(built))

    with GraphMind(cassette=cassette, mode="record", capture=not wrap) as gm:
        assert agent(gm, connect(server, True))() == ANSWER
    assert_kept_out(cassette.parent, KEY)
    with no_sockets(), GraphMind(cassette=cassette, capture=not wrap) as gm, gm.run("ticket"):
        assert agent(gm, keyless)() == ANSWER
    assert [call.status for call in gm.calls("llm:step") + gm.calls("tool:refund")] == ["ok"] * 3
    with no_sockets(), GraphMind(base=cassette, capture=not wrap) as gm:
        assert_holds_and_aborts(gm, agent(gm, keyless))


def test_an_agent_that_builds_its_own_client_replays_with_a_placeholder_key(server, cassette, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    for mode, key in (("record", KEY), ("replay", "unused")):
        monkeypatch.setenv("ANTHROPIC_API_KEY", key)
        agent = pydantic_ai.Agent(f"anthropic:{MODEL}", tools=[refund])
        with GraphMind(cassette=cassette, mode=mode, capture=True):
            assert asyncio.run(plain(agent)) == ANSWER
    assert len(server.requests) == 2


def test_wrapping_a_tool_leaves_its_schema_alone(server, keyless, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        asyncio.run(plain(agent_on(gm.wrap_client(connect(server, True)), [refund])))
    with GraphMind(cassette=cassette) as gm:
        assert asyncio.run(plain(agent_on(gm.wrap_client(keyless), gm.wrap_tools([refund])))) == ANSWER


def test_a_served_tool_that_takes_the_run_context(server, cassette):
    paid = []

    async def refund(context: pydantic_ai.RunContext[str], order_id: str) -> str:
        paid.append(context.deps)
        return f"refunded {order_id}"

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            agent = agent_on(gm.wrap_client(connect(server, True)), gm.wrap_tools([refund], True), deps_type=str)
            assert asyncio.run(agent.run(QUESTION, deps="deps-secret")).output == ANSWER
        assert gm.calls("tool:refund")[0].instance_id.startswith("toolu_")
        assert gm.calls("tool:refund")[0].input == {"order_id": "4471"}
    assert paid == ["deps-secret"]
    assert_kept_out(cassette.parent, "deps-secret", KEY)


def test_changed_instructions_fail_even_under_a_fallback_model(server, keyless, cassette):
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.test import TestModel

    with GraphMind(cassette=cassette, mode="record") as gm:
        asyncio.run(plain(agent_on(gm.wrap_client(connect(server, True)), [refund], instructions="Be kind.")))
    with pytest.raises(ReplayError, match='"kind" -> "curt"'), GraphMind(cassette=cassette) as gm:
        model = FallbackModel(agent_on(gm.wrap_client(keyless), []).model, TestModel(), fallback_on=(Exception,))
        asyncio.run(plain(pydantic_ai.Agent(model, tools=[refund], instructions="Be curt.")))


def test_faults_and_scripts(keyless):
    with no_sockets(), GraphMind(mode="replay") as gm:
        gm.fail("llm:step", http_error(529))
        gm.fail("tool:refund", pydantic_ai.ModelRetry("Try again"))
        gm.answer(*[reply(tool_use("refund", {"order_id": "1"}))] * 2, "Done")
        assert asyncio.run(plain(agent_on(gm.wrap_client(keyless), gm.wrap_tools([refund])))) == "Done"
    assert [call.status for call in gm.calls("tool:refund")] == ["error", "ok"]
    assert "Try again" in str(gm.requests[2].body)


def test_on_bedrock_the_wrapped_client_gets_the_same_profile(server, cassette):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            client = cloud_client("bedrock", server, True)
            agent = agent_on(gm.wrap_client(client), [refund])
            assert isinstance(agent.model.client, anthropic.AsyncAnthropicBedrock)
            assert agent.model.profile == agent_on(client, []).model.profile
            assert asyncio.run(streamed(agent)) == ANSWER
    assert_kept_out(cassette.parent, *SECRETS)


def test_a_tool_object_is_wrapped_and_the_original_left_alone(server, keyless, cassette):
    original = pydantic_ai.Tool(lambda order_id: refund(order_id), name="refund")
    with GraphMind(cassette=cassette, mode="record", capture=False) as gm:
        [wrapped] = gm.wrap_tools([original])
        asyncio.run(plain(agent_on(gm.wrap_client(connect(server, True)), [original])))
    assert (type(wrapped), gm.stats.tool_calls) == (type(original), 0)
    with GraphMind(base=cassette) as gm:
        agent = agent_on(gm.wrap_client(keyless), gm.wrap_tools([wrapped]))
        assert_holds_and_aborts(gm, lambda: asyncio.run(plain(agent)))

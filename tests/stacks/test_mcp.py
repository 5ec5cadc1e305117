"""The tools of a real MCP server over stdio, through a bare session and through each framework."""

import asyncio
import contextlib
import gc
import sys
from pathlib import Path

import pytest

from pytest_graphmind import AbortError, ErrorResult, GraphMind, ReplayError, UsageError

from ..conftest import ask, connect
from ..server import use
from . import stacks
from .stacks import QUESTION, need

mcp = need("mcp")
pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
SHOP = str(Path(__file__).with_name("mcp_shop.py"))


class Ledger:
    def __init__(self, path):
        self.path, self.command = path, {"command": sys.executable, "args": [SHOP, str(path)]}

    def take(self):
        orders = self.path.read_text().split() if self.path.exists() else []
        self.path.write_text("")
        return orders


@pytest.fixture(autouse=True)
def no_earlier_clients(request):
    """One that is collected inside a test closes itself on that test's loop, and fails it."""
    if "anyio_backend" in request.fixturenames:
        gc.collect()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


def pipes(ledger):
    return mcp.stdio_client(mcp.StdioServerParameters(**ledger.command), sys.__stderr__)


@contextlib.asynccontextmanager
async def connected(ledger):
    async with pipes(ledger) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        yield session


@contextlib.asynccontextmanager
async def own_loop(server, ledger):
    async def agent(question):
        client, request = connect(server, True), ask(question)
        tools = [{"name": tool.name, "input_schema": tool.input_schema} for tool in (await shop.list_tools()).tools]
        while (block := (await client.messages.create(**request, tools=tools)).content[0]).type == "tool_use":
            result = await shop.call_tool(block.name, block.input)
            report = {"tool_use_id": block.id, "content": result.content[0].text, "is_error": result.is_error}
            request["messages"] += [
                {"role": "assistant", "content": [block]},
                {"role": "user", "content": [{"type": "tool_result", **report}]},
            ]
        return block.text

    async with connected(ledger) as shop:
        yield agent


@contextlib.asynccontextmanager
async def tool_runner(server, ledger):
    async def agent(question):
        runner = connect(server, True).beta.messages.tool_runner(**ask(question), tools=tools)
        return (await runner.until_done()).content[0].text

    async with connected(ledger) as shop:
        tools = [need("anthropic.lib.tools.mcp").async_mcp_tool(tool, shop) for tool in (await shop.list_tools()).tools]
        yield agent


@contextlib.asynccontextmanager
async def pydantic_ai(server, ledger):
    async def agent(question):
        return (await built.run(question)).output

    transport = need("fastmcp.client.transports").StdioTransport(**ledger.command, keep_alive=False)
    toolset = need("pydantic_ai.mcp").MCPToolset(transport, init_timeout=60).prefixed("shop")
    async with need("pydantic_ai").Agent(stacks.pydantic_model(server, "anthropic"), toolsets=[toolset]) as built:
        yield agent


@contextlib.asynccontextmanager
async def openai_agents(server, ledger):
    async def agent(question):
        built = agents.Agent("shop", model=stacks.agents_model(server, "responses"), mcp_servers=[shop])
        return (await agents.Runner.run(built, question)).final_output

    agents = need("agents")
    async with need("agents.mcp").MCPServerStdio(ledger.command, client_session_timeout_seconds=60) as shop:
        yield agent


@contextlib.asynccontextmanager
async def strands(server, ledger):
    async def agent(question):
        model = stacks.strands_model(server, "anthropic")
        built = need("strands").Agent(model=model, tools=shop.list_tools_sync(), callback_handler=None)
        return str(await built.invoke_async(question)).strip()

    with need("strands.tools.mcp").MCPClient(lambda: pipes(ledger), prefix="shop") as shop:
        yield agent


@pytest.mark.parametrize("stack", [own_loop, tool_runner, pydantic_ai, openai_agents, strands])
async def test_each_client(stack, server, ledger, tmp_path):
    name = "shop_refund" if stack in (pydantic_ai, strands) else "refund"
    plain, served, node = tmp_path / "plain.json", tmp_path / "served.json", f"tool:{name}"
    async with stack(server, ledger) as agent:
        with GraphMind(cassette=plain, mode="record") as gm:
            assert "refunded 4471" in (answer := await agent(QUESTION))
        assert [(call.node, call.input) for call in gm.calls("tool:*")] == [(node, {"order_id": "4471"})]
        with GraphMind(capture=True) as gm:
            gm.on(node).inject("declined")
            assert await agent(QUESTION) == "You said: declined"
        assert ledger.take() == ["4471"]

        server.say([use(name, order_id="0")])
        with GraphMind(cassette=served, mode="record", replay_tools=[name]):
            answers = [await agent("Refund order 0."), await agent(QUESTION)]
        assert "no such order" in answers[0] or stack is openai_agents, answers
        assert ledger.take() == ["0", "4471"]

        server.__exit__()
        with GraphMind(cassette=served, replay_tools=[name]) as gm:
            assert [await agent("Refund order 0."), await agent(QUESTION)] == answers
        assert (ledger.take(), gm.stats.tools_served) == ([], 2)
        with GraphMind(cassette=plain) as gm:
            hold = gm.hold(node, timeout=30)
            task = asyncio.create_task(agent(QUESTION))
            async with hold as pause:
                assert (pause.input, pause.requests, ledger.take()) == ({"order_id": "4471"}, [], [])
            assert (await task, ledger.take()) == (answer, ["4471"])
        with pytest.raises(ReplayError, match='"refund" -> "cancel"'), GraphMind(cassette=plain):
            await agent("Please cancel order 4471.")


async def test_a_bare_session_gets_results_in_its_own_shape(ledger, cassette):
    async with connected(ledger) as shop:

        async def refund(order_id):
            return await shop.call_tool("refund", {"order_id": order_id})

        real = [await refund("1"), await refund("0")]
        for mode in ("record", "replay"):
            with GraphMind(cassette=cassette, mode=mode, replay_tools=True) as gm:
                assert [await refund("1"), await refund("0")] == real
            paid, refused = gm.calls("tool:refund")
            assert paid.output["structuredContent"] == {"result": "refunded 1"}
            assert isinstance(refused.error, ErrorResult) and "no such order" in str(refused.error)
        assert ledger.take() == ["1", "0"] * 2

        with GraphMind(mode="replay") as gm:
            gm.on("tool:refund", call=1).inject("refunded 1")
            gm.on("tool:refund", call=2).inject(real[1])
            gm.fail("tool:refund", ValueError("out of money"), call=3)
            gm.fail("tool:refund", ConnectionError("gone"), call=4)
            gm.on("tool:refund", "error", call=5).retry().inject({"paid": False})
            gm.on("tool:refund", call=6).abort()
            injected = await refund("1")
            assert (injected.content, injected.structured_content) == (real[0].content, real[0].structured_content)
            assert await refund("1") is real[1]
            planted = await refund("1")
            assert (planted.is_error, planted.content[0].text) == (True, "out of money")
            with pytest.raises(ConnectionError):
                await refund("1")
            assert (await refund("0")).content[0].text == '{"paid": false}'
            with pytest.raises(AbortError):
                await refund("1")
        assert ledger.take() == ["0", "0"]

        with GraphMind(cassette=cassette, replay_tools=True, allow_unplayed=True) as gm:
            gm.tool("refund", lambda: "a namesake")
            assert await refund("1") == real[0]
        with pytest.raises(UsageError, match="Did you mean 'refund'"), GraphMind(mode="replay", replay_tools="refunds"):
            await refund("1")
        assert ledger.take() == []


async def test_a_tool_that_uses_mcp_has_those_calls_inside_it(ledger, cassette):
    async with connected(ledger) as shop:

        @need("langchain_core.tools").tool
        async def close_account(orders: list[str]) -> list[str]:
            """Refunds all orders."""
            return [(await shop.call_tool("refund", {"order_id": order})).content[0].text for order in orders]

        for mode in ("record", "replay"):
            with GraphMind(cassette=cassette, mode=mode, replay_tools=["refund"]) as gm:
                assert await close_account.ainvoke({"orders": ["1", "2"]}) == ["refunded 1", "refunded 2"]
    assert [call.node for call in gm.calls("tool:*")] == ["tool:close_account", "tool:refund", "tool:refund"]
    assert ledger.take() == ["1", "2"]

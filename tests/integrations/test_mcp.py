"""The SDK's MCP tools, on a real MCP server in a child process."""

import sys

import anyio
import pytest

from pytest_graphmind import GraphMind

from ..conftest import ask, connect
from ..server import use

mcp = pytest.importorskip("mcp")
async_mcp_tool = pytest.importorskip("anthropic.lib.tools.mcp").async_mcp_tool

SHOP = """
import sys
from mcp.server.mcpserver import Image, MCPServer

shop = MCPServer("shop")

@shop.tool(structured_output=False)
def refund(order_id: str):
    with open(sys.argv[1], "a") as ledger:
        print(order_id, file=ledger)
    if order_id == "0":
        raise ValueError("no such order")
    return [f"refunded {order_id}", Image(data=b"receipt", format="png")]

shop.run()
"""


@pytest.mark.parametrize("replay", [False, True], ids=["run", "served"])
def test_results_and_errors(server, cassette, tmp_path, replay):
    ledger = tmp_path / "ledger"
    server.say([use("refund", order_id="4471"), use("refund", order_id="0")], "Done.")

    async def record_and_replay():
        child = mcp.StdioServerParameters(command=sys.executable, args=["-c", SHOP, str(ledger)])
        async with mcp.stdio_client(child, sys.__stderr__) as pipes, mcp.ClientSession(*pipes) as shop:
            await shop.initialize()
            tools = [async_mcp_tool(tool, shop) for tool in (await shop.list_tools()).tools]
            for mode in ("record", "replay"):
                async with GraphMind(cassette=cassette, mode=mode) as gm:
                    messages = gm.wrap_client(connect(server, True)).beta.messages
                    await messages.tool_runner(**ask(), tools=gm.wrap_tools(tools, replay=replay)).until_done()
        return gm

    gm = anyio.run(record_and_replay)
    paid, refused = gm.calls("tool:refund")
    assert ([block["type"] for block in paid.output], refused.status) == (["text", "image"], "error")
    assert gm.requests[-1].body == server.requests[-1].body
    assert ledger.read_text().split() == ["4471", "0"] * (1 if replay else 2)

"""An MCP server on stdio. Its one argument is a file, to which it adds each order that it is asked to refund."""

import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

shop = MCPServer("shop")


@shop.tool()
def refund(order_id: str) -> str:
    """Pays an order back."""
    with open(sys.argv[1], "a") as ledger:
        print(order_id, file=ledger)
    if order_id == "0":
        raise ToolError("no such order")
    return f"refunded {order_id}"


shop.run()

"""Gates the tools that a framework or an MCP session runs, with nothing wrapped. One module for each library."""

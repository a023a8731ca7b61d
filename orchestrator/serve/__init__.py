"""Front ends for other programs: the network API, editors by ACP, and other agents by MCP."""

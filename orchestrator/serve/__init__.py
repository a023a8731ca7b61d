"""This package serves Segue to other programs: over HTTP, to editors by ACP, and to agents by MCP."""

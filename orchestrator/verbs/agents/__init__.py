"""Verbs about agent files: their skills, their MCP logins, and which ones a server offers."""

"""These verbs deal with agent files: their skills, their MCP logins, and which ones a server offers."""

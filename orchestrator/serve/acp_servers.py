"""Gives a session an editor's MCP servers. Their variables may be secret, so the log gets placeholders."""

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from acp.schema import McpServerStdio

from orchestrator.model.team import Team, Toolset
from orchestrator.transport.protocol import Transport

_PLACEHOLDER = re.compile(r"\$\{env\.(SEGUE_EDITOR_\w+)\}")


def with_servers(team: Team, servers: Sequence[Any], transport: Transport) -> Team:
    added = [
        Toolset(
            type="mcp",
            name=server.name,
            command=(server.command, *server.args),
            env={each.name: _placeholder(each.name) for each in server.env},
        )
        for server in servers
        if isinstance(server, McpServerStdio) and not transport.remote
    ]
    give_variables(added, servers, transport)
    top = team.agents[team.default_agent]
    top = top.model_copy(update={"toolsets": (*top.toolsets, *added)})
    return team.model_copy(update={"agents": team.agents | {top.name: top}})


def give_variables(toolsets: Iterable[Toolset], servers: Sequence[Any], transport: Transport) -> None:
    """Sets the variables that a session's toolsets stand in for. The editor's list may have changed since."""
    if transport.remote or not isinstance(transport.env, dict):
        return
    values: dict[tuple[str | None, str], str] = {
        (server.name, each.name): each.value
        for server in servers
        if isinstance(server, McpServerStdio)
        for each in server.env
    }
    for toolset in toolsets:
        for name, written in toolset.env.items():
            if (found := _PLACEHOLDER.fullmatch(written)) and (toolset.name, name) in values:
                transport.env[found[1]] = values[toolset.name, name]


def _placeholder(name: str) -> str:
    """All sessions share one environment, so each is unique. Its ending shows whether it is a secret."""
    return f"${{env.SEGUE_EDITOR_{secrets.token_hex(6)}_{re.sub('[^A-Za-z0-9]', '_', name)}}}"

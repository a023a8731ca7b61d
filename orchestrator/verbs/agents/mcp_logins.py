"""The `SignIn` verb signs in to, or out of, a remote MCP server that an agent file names."""

from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.system.home import mcp_logins
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Request, Update


class Visit(Update):
    """An address for the user to open in a browser."""

    url: str


class SignIn(Request, access="local"):
    """Returns the server's name."""

    team: Team
    server: str | None = None
    """The server's name or host. It may be left out if there is only one."""
    out: bool = False

    def handle(self, connection: Connection) -> str:
        import asyncio

        from orchestrator.tools.definitions import with_secrets
        from orchestrator.tools.mcp_login import sign_in, sign_out
        from orchestrator.tools.mcp_server import label_of

        toolsets = (toolset for agent in self.team.agents.values() for toolset in agent.toolsets)
        remote = {label_of(each): each for each in toolsets if each.type == "mcp" and each.url}
        if not remote:
            raise BadInput(f"{self.team.path} has no remote MCP server.")
        if (name := self.server or "".join(remote)) not in remote:
            raise BadInput(f"Name one of the file's remote MCP servers: {', '.join(remote)}.")
        connection.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        given = with_secrets(remote[name]), mcp_logins(connection.home), connection.env
        asyncio.run(
            sign_out(*given) if self.out else sign_in(*given, lambda url: connection.tell(Visit(url=url)))
        )
        return name

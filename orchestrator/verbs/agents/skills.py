"""The `ListSkills` verb lists the names of the skills that an agent can use."""

from pathlib import Path

from orchestrator.model.team import AgentConfig
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Request


class ListSkills(Request, access="read"):
    agent: Allowed[AgentConfig]
    session: Allowed[str | None] = None
    """The session whose directory is searched. The default is the current directory."""

    def handle(self, connection: Connection) -> list[str]:
        from orchestrator.tools.skills import discover

        archive = connection.archive
        cwd = Path(archive.info(archive.resolve(self.session)).cwd) if self.session else Path.cwd()
        toolsets = (each for each in self.agent.toolsets if each.type == "skills")
        return [name for toolset in toolsets for name in discover(toolset, cwd, connection.env)[0]]

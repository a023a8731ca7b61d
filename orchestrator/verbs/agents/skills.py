"""The `ListSkills` verb lists the names of the skills that an agent can use."""

from pathlib import Path

from orchestrator.model.team import AgentConfig
from orchestrator.queries.concealment import outline
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Request


class ListSkills(Request, access="read"):
    agent: Allowed[AgentConfig]
    session: Allowed[str | None] = None
    """The session whose directory is searched. The default is the current directory."""

    def handle(self, connection: Connection) -> list[str]:
        from orchestrator.tools.skills import discover

        archive, caller = connection.archive, connection.caller
        session = archive.resolve(self.session) if self.session else None
        cwd = Path(archive.info(session).cwd) if session else Path.cwd()
        agents = [self.agent]
        if caller and caller.token.scope != "admin":  # Its own toolsets would name any directory.
            teams = [archive.state(session).setup.team] if session else caller.served.values()
            known = (agent for team in teams if team for agent in team.agents.values())
            agents = [agent for agent in known if outline(agent) == outline(self.agent)][:1]
        toolsets = (each for agent in agents for each in agent.toolsets if each.type == "skills")
        return [name for toolset in toolsets for name in discover(toolset, cwd, connection.env)[0]]

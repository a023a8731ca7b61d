"""The agent files that a server offers by name."""

from collections.abc import Mapping

from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.model.text import one_line
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, Request


def _served(connection: Connection) -> Mapping[str, Team]:
    return connection.caller.served if connection.caller else {}


class ServedAgent(Data):
    name: str
    description: str
    agents: list[str]
    """Those in its file, any of which can be spawned."""


class ListServed(Request):
    """There are none but on a server."""

    access = "read"

    def handle(self, connection: Connection) -> list[ServedAgent]:
        return [
            ServedAgent(
                name=name, description=team.agents[team.default_agent].description, agents=[*team.agents]
            )
            for name, team in _served(connection).items()
        ]


class ReadServed(Request):
    """The team to start a served agent with."""

    access = "read"
    name: Allowed[str]

    def handle(self, connection: Connection) -> Team:
        if self.name not in _served(connection):
            raise BadInput(
                f"No agent is served as `{one_line(self.name, 80)}`.",
                f"The server has: {', '.join(_served(connection)) or 'none'}.",
                code="not_found",
            )
        return _served(connection)[self.name]


class ReadCoder(Request):
    """The built-in agent as the user has set it up, and its warnings. It is confined where it can be."""

    access = "local"
    models: tuple[str, ...] = ()

    def handle(self, connection: Connection) -> tuple[Team, tuple[str, ...]]:
        from orchestrator.agent_file import coder
        from orchestrator.files.sandbox.confinement import require_confinable, require_sandbox

        checked = coder.load(connection.home, connection.env, self.models)
        team, warnings = checked.team, checked.warnings
        try:
            require_confinable(choice.model for agent in team.agents.values() for choice in agent.choices)
            require_sandbox()
        except BadInput as error:
            team = team.model_copy(update={"sandbox": False})
            warnings += (f"{error.reason} So the agent asks before it changes anything.",)
        return team, warnings

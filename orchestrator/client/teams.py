"""This module loads the agents that a name refers to: a file, a server's agent or the built-in `coder`."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.agent_file.load import load_agent_file
from orchestrator.config.names import CODER
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.agents.served import ListServed, ReadCoder, ReadServed


def find_team(transport: Transport, file: Path, models: Sequence[str] = ()) -> tuple[Team, Sequence[str]]:
    """Returns the team and its warnings. A file named `coder` never replaces the built-in agent."""
    name, built_in = str(file), str(file) == CODER
    if built_in and not transport.remote:
        return transport.call(ReadCoder(models=tuple(models)))
    if built_in and name not in (served := [each.name for each in transport.call(ListServed())]):
        raise BadInput(f"The server does not serve `{name}`.", f"Run one that it has: {', '.join(served)}.")
    if built_in or (transport.remote and not file.is_file() and not file.suffix):
        if models:
            raise BadInput(f"`{name}` is the server's agent, so its model cannot be changed here.")
        return transport.call(ReadServed(name=name)), ()
    checked = load_agent_file(file, env=transport.env, models=models)
    return checked.team, checked.warnings

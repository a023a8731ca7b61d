"""What a name stands for where an agent file is wanted: a file, a server's agent, or the built-in one."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.config import coder
from orchestrator.config.load import load_checked
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.verbs.served import ListServed, ReadServed
from orchestrator.verbs.verb import Transport


def find_team(transport: Transport, file: Path, models: Sequence[str] = ()) -> tuple[Team, Sequence[str]]:
    """With its warnings."""
    name, built_in = str(file), str(file) == coder.NAME and not file.is_file()
    a_name = transport.remote and not file.is_file() and not file.suffix
    if a_name and (not built_in or any(each.name == name for each in transport.call(ListServed()))):
        if models:
            raise BadInput(f"`{name}` is the server's agent, so its model cannot be changed here.")
        return transport.call(ReadServed(name=name)), ()
    if built_in and transport.remote:
        served = ", ".join(each.name for each in transport.call(ListServed()))
        raise BadInput(f"The server does not serve `{name}`.", f"Run one that it has: {served}.")
    if built_in:
        return _coder(transport, models)
    checked = load_checked(file, env=transport.env, models=models)
    return checked.team, checked.warnings


def _coder(transport: Transport, models: Sequence[str]) -> tuple[Team, Sequence[str]]:
    from orchestrator.verbs.doctor import CanConfine

    team = coder.load(transport.env, models)
    external = any(choice.model.external for agent in team.agents.values() for choice in agent.choices)
    return team.model_copy(update={"sandbox": not external and transport.call(CanConfine())}), ()

"""The `SwitchModel` verb changes the model of an existing session, and forks choose theirs likewise."""

import tempfile
from pathlib import Path

from orchestrator.agent_file import coder
from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.team import Choice, Team
from orchestrator.session import commands as c
from orchestrator.session.events import SessionChanged, Setup
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run.caps import require_prices
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.verb import Data, SessionWrite


class ModelSwitched(Data):
    session: str
    model: str
    queued: bool
    """The session is busy, and switches at its next safe point."""


class SwitchModel(SessionWrite):
    """Gives the session's agent another model, and changes nothing else."""

    model: str
    """A name from the agent file's `models`, or `provider/model`."""

    def handle(self, connection: Connection) -> ModelSwitched:
        state = connection.archive.state(connection.archive.resolve(self.session))
        if (team := state.setup.team) is None:
            raise BadInput(f"Session {state.id} has no agent yet.", Remedy("give_agent"))
        name = state.setup.agent
        choices = choices_for(connection, team, name, self.model)
        costed = any(budget.max_cost is not None for budget in state.budgets.values())
        require_prices(team.running_on(name, choices), name, costed)
        order = command(state.id, c.UpdateSession(change=SessionChanged(choices=choices)))
        if busy := bool(state.turn or state.compaction):
            connection.post([connection.named(order)])
        else:
            connection.apply([order])
        return ModelSwitched(session=state.id, model=choices[0].model.name, queued=busy)


def choices_for(connection: Connection, team: Team, agent: str, model: str) -> tuple[Choice, ...]:
    try:
        return _choices(connection, team, agent, model)
    except BadInput as error:  # The loader blames the flag, which may not be what the user typed here.
        reason = error.reason.replace("--model:", "The model was not switched:")
        raise BadInput(reason.replace(" with --model", ""), error.remedy) from None


def replaced_agent(
    connection: Connection, setup: Setup, team: Team | None, model: str | None
) -> tuple[Team, str]:
    """Returns a session's agent with another file, another model, or both."""
    if not (team := team or setup.team):
        raise BadInput("The session has no agent yet.", Remedy("give_agent"))
    agent = setup.agent if setup.agent in team.agents else team.default_agent
    return team.running_on(agent, choices_for(connection, team, agent, model)) if model else team, agent


def _choices(connection: Connection, team: Team, agent: str, model: str) -> tuple[Choice, ...]:
    """Reads only `models` from the agent file. An agent with no file takes `provider/model`."""
    if not (wanted := model.strip()) or "=" in wanted:
        raise BadInput("That is not a model.", "Give a name from the agent file, or `provider/model`.")
    if Path(team.path).parts[-3:] == coder.FILE.parts[-3:]:  # The user's gateway serves this model too.
        return coder.load(connection.home, connection.env, [wanted]).team.agents[agent].choices
    if Path(team.path).is_file():
        return load_team(Path(team.path), env=connection.env, models=[wanted]).agents[agent].choices
    for choice in (choice for each in team.agents.values() for choice in each.choices):
        if choice.model.name == wanted:
            return (choice,)
    with tempfile.TemporaryDirectory() as folder:
        (bare := Path(folder, "agent.yaml")).write_text("agents: {root: {model: auto}}")
        return load_team(bare, env=connection.env, models=[wanted]).agents["root"].choices

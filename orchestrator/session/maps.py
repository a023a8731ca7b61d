"""This module names the batch of a `map_agents` call, and decides how its tasks are set up."""

import hashlib
import json

from orchestrator.model.errors import BadInput
from orchestrator.model.team import MAX_DEPTH, OutputSchema, Team
from orchestrator.model.text import one_line
from orchestrator.model.tools import MapJob
from orchestrator.session.commands import Report
from orchestrator.session.events import Setup
from orchestrator.session.state import State
from orchestrator.session.team import child_setup

_PER_ACTOR = 16
_RESULT = "map_result"


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def batch_suffix(state: State, job: MapJob) -> str:
    """Calls that ask the same of an item share a batch, and so its finished tasks."""
    return digest(state.id, job.agent, job.prompt, job.schema)[:12]


def task_setup(state: State, job: MapJob) -> Setup:
    setup, team = state.setup, state.setup.team
    assert team
    if job.agent not in state.agent.sub_agents:
        raise BadInput(
            f"`{job.agent}` is not one of your sub-agents: {', '.join(state.agent.sub_agents) or 'none'}."
        )
    if (setup.batch and setup.parent) or setup.depth >= MAX_DEPTH:
        raise BadInput("A map cannot be started from a map, or from this deep. Do the items yourself.")
    if job.schema:
        team = _typed(team, job.agent, OutputSchema(name=_RESULT, json_text=job.schema))
    own = {"title": one_line(job.prompt, 40), "team": team, "yolo": state.yolo, "share": _PER_ACTOR}
    return child_setup(state, job.agent, job.prompt, "transfer").model_copy(update=own)


def _typed(team: Team, agent: str, output: OutputSchema) -> Team:
    typed = team.agents[agent].model_copy(update={"output": output})
    return team.model_copy(update={"agents": team.agents | {agent: typed}})


def team_for(setup: Setup, team: Team) -> Team:
    """Returns another team as this session would have got it, with the schema that its map asked for."""
    output = setup.team.agents[setup.agent].output if setup.team and setup.batch else None
    return _typed(team, setup.agent, output) if output and output.name == _RESULT else team


def finished_by(state: State, report: Report) -> str | None:
    """Returns the call whose batch this report is from. It names the event that it answers."""
    for id, it in state.calls.items():
        if (
            it.map
            and it.stage == "waiting"
            and (it.map.batch, str(it.first_start)) == (report.child, report.report)
        ):
            return id
    return None

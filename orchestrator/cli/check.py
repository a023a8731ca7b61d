"""The `segue check` command validates an agent file without running it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import options as o
from orchestrator.cli.output import say, say_json, warn
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.model.team import Team


def _prompt_files(team: "Team") -> list[str]:
    """Returns the warnings about prompt files that a run in this directory would give."""
    from orchestrator.tools.surroundings import prompt_files

    warnings: list[str] = []
    for name in dict.fromkeys(name for agent in team.agents.values() for name in agent.prompt_files):
        try:
            warnings += prompt_files([name], Path.cwd(), os.environ, Path(team.path))[1]
        except BadInput as error:
            warnings.append(str(error))
    return warnings


def check(file: o.AgentFile, as_json: o.JsonFlag = False) -> None:
    """Validate an agent file, with no key or network. Exits 2 and names anything unsupported."""
    from orchestrator.agent_file.load import load_agent_file

    checked = load_agent_file(file)
    warnings = [*checked.warnings, *_prompt_files(checked.team)]
    warn(warnings)
    agents = {name: agent.choices[0].model.name for name, agent in checked.team.agents.items()}
    keys = sorted(checked.team.key_names())
    if as_json:
        say_json({"file": checked.team.path, "agents": agents, "keys": keys, "warnings": warnings})
        return
    say(f"{file} is valid.")
    for name, model in agents.items():
        say(f"  {name}: {model}")
    if keys:
        say(f"  Needs: {', '.join(keys)}")

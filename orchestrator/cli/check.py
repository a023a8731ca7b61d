"""Validating an agent file."""

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json

app = typer.Typer()


@app.command()
def check(file: o.AgentFile, as_json: o.Json = False) -> None:
    """Validate an agent file, with no key or network. Exit 2 names what is unsupported."""
    from orchestrator.config.load import check_team

    checked = check_team(file)
    for warning in checked.warnings:
        note(warning, "yellow")
    agents = {name: agent.choices[0].model.name for name, agent in checked.team.agents.items()}
    keys = sorted(checked.team.key_names())
    if as_json:
        say_json({"file": checked.team.path, "agents": agents, "keys": keys, "warnings": checked.warnings})
        return
    say(f"{file} is valid.")
    for name, model in agents.items():
        say(f"  {name}: {model}")
    if keys:
        say(f"  Needs: {', '.join(keys)}")

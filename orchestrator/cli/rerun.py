"""A recorded run as a regression test."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, print_passages, say, say_json

app = typer.Typer()


@app.command()
def rerun(
    recording: Annotated[str, typer.Argument(metavar="SESSION|BUNDLE", help="What to play.")],
    agent_file: Annotated[Path | None, o.agent_option("Today's agent, if not in the recorded file.")] = None,
    live_tools: Annotated[
        bool, typer.Option("--live-tools", help="Run the tools too, unasked, in a copy of the files.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Play a recording against today's agent, with no key. Exit 1 at the first request that differs."""
    from orchestrator.client import reruns
    from orchestrator.display.diffs import patch_lines

    found = reruns.rerun(o.transport(), recording, agent_file, live_tools)
    for text in found.notes:
        note(text, "yellow")
    if as_json:
        say_json({key: value for key, value in vars(found).items() if key != "program_results"})
    elif found.same:
        say(f"The same: {found.requests:,} request{'s' * (found.requests != 1)}.")
    else:
        say(f"Request {found.first_difference} of session {found.session} differs.", "bold")
        print_passages(patch_lines(found.diff))
    raise typer.Exit(0 if found.same else 1)

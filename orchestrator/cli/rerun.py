"""The `segue rerun` command replays a recorded session, to test that an edited agent acts the same."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import print_passages, say, say_json, warn


def rerun(
    recording: Annotated[str, typer.Argument(metavar="SESSION|BUNDLE", help="The recording to replay.")],
    agent_file: Annotated[
        Path | None, o.agent_option("The agent file to test, if not the recorded one.")
    ] = None,
    live_tools: Annotated[
        bool,
        typer.Option("--live-tools", help="Also run the tools, unasked, in a sandboxed copy of the files."),
    ] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Replay a recording with the current agent file, and exit 1 if a request differs. Needs no key."""
    from orchestrator.client import reruns
    from orchestrator.display.diffs import patch_lines

    found = reruns.rerun(o.transport(), recording, agent_file, live_tools)
    warn(found.notes)
    if as_json:
        say_json({key: value for key, value in vars(found).items() if key != "program_results"})
    elif found.same:
        say(f"The same: {found.requests:,} request{'s' * (found.requests != 1)}, with {found.agent_file}.")
    else:
        say(f"Request {found.first_difference} of session {found.session} differs.", "bold")
        print_passages(patch_lines(found.diff))
    raise typer.Exit(0 if found.same else 1)

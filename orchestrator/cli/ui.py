"""The `segue ui` command opens the full-screen terminal workspace."""

import sys
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput
from orchestrator.system.home import find_home


def ui(
    session: Annotated[str | None, typer.Argument(metavar="[SESSION]", help="The session to show.")] = None,
) -> None:
    """Open the terminal workspace. Agents keep running when you quit it."""

    transport = o.transport()
    name = None if session is None else transport.call(verbs.listing.FindSession(session=session)).session
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("The workspace needs a terminal. `segue ls` and `segue tab ls` work in a pipe.")
    from orchestrator.tui.app import SegueApp

    workspace = SegueApp(transport, find_home(), name)
    workspace.run()
    raise typer.Exit(workspace.return_code or 0)

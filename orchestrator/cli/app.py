"""This module registers every `segue` command, in the order that `--help` lists them."""

from typing import Annotated

import typer

from orchestrator.cli import (
    approvals,
    batch,
    budget,
    changes,
    check,
    compact,
    context,
    cost,
    engine,
    import_export,
    listing,
    login,
    maintenance,
    moves,
    queue,
    replay,
    rerun,
    serving,
    sessions,
    tabs,
    tokens,
    ui,
)
from orchestrator.cli.demo import command as demo

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

for panel, groups in {
    "Run agents": (demo, sessions, queue, batch, budget, approvals, check, login),
    "Review changes to files": (changes,),
    "Inspect sessions": (listing, replay, rerun),
    "Manage context": (context, cost, compact),
    "Move context": (moves, import_export),
    "Work in tabs": (ui,),
    "Serve": (serving,),
    "Maintain data": (maintenance,),
    "Run the engine": (engine,),
}.items():
    for group in groups:
        for command in group.app.registered_commands:
            command.rich_help_panel = panel
        app.registered_commands += group.app.registered_commands
app.add_typer(tabs.app, name="tab", rich_help_panel="Work in tabs")
app.add_typer(tokens.app, name="token", rich_help_panel="Serve")


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"segue {version('segue')}")
        raise typer.Exit


@app.callback()
def segue(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run AI agents that survive crashes and full contexts, and replay exactly what they saw.

    `segue` alone starts a coding agent here, and takes `--model` and `--no-sandbox`.
    `segue demo` needs no key. State lives in SEGUE_HOME.
    """

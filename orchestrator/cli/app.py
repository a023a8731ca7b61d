"""This module registers every `segue` command, in the order that `--help` lists them."""

import copy
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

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
    experiments,
    import_export,
    landing,
    listing,
    login,
    maintenance,
    moves,
    queue,
    replay,
    rerun,
    schedules,
    service,
    serving,
    sessions,
    tabs,
    tokens,
    ui,
)
from orchestrator.cli.demo import command as demo


def _plain_flags(parameters: list[Any]) -> list[Any]:
    """Typer would show `<bool>` after each flag, as if it took a value."""
    for each in parameters:
        if isinstance(each, TyperOption) and each.is_flag:
            each.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plain_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plain_flags(super().get_params(ctx))


app = typer.Typer(
    cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)

_PANELS: dict[str, list[Any]] = {
    "Start here": [
        demo.demo,
        sessions.chat,
        serving.web,
        sessions.run,
        sessions.send,
        listing.ls,
        listing.show,
        changes.diff,
        changes.rewind,
        engine.doctor,
    ],
    "Run agents": [
        sessions.init,
        sessions.spawn,
        sessions.wait,
        sessions.attach,
        sessions.interrupt,
        queue.queued,
        queue.withdraw,
        queue.signal,
        batch.batch,
        budget.budget,
        approvals.approvals,
        approvals.approve,
        approvals.deny,
        approvals.rules,
        approvals.revoke,
        approvals.yolo,
        check.check,
        login.mcp_login,
    ],
    "Bring parallel work in": [landing.review, landing.land],
    "Inspect sessions": [
        listing.log,
        replay.replay,
        replay.search,
        replay.why,
        rerun.rerun,
    ],
    "Test agents": [experiments.eval_, experiments.whatif, experiments.bisect],
    "Manage context": [context.context, cost.cost, compact.compact, compact.pin, compact.unpin],
    "Move context": [moves.fork, moves.merge, moves.transfer, import_export.import_, import_export.export],
    "Work in tabs": [ui.ui],
    "Serve": [serving.serve, serving.acp, serving.mcp],
    "Maintain data": [
        maintenance.backup,
        maintenance.migrate,
        maintenance.purge,
        maintenance.clean,
        maintenance.reindex,
    ],
    "Run the engine": [engine.up, engine.down, engine.status, service.notify],
}
for panel, commands in _PANELS.items():
    for command in commands:
        name = command.__name__.removesuffix("_").replace("_", "-")
        app.command(name, cls=_Command, rich_help_panel=panel)(command)
for name, group, panel in (
    ("tab", tabs.app, "Work in tabs"),
    ("token", tokens.app, "Serve"),
    ("schedule", schedules.app, "Run agents"),
    ("service", service.app, "Run the engine"),
):
    app.add_typer(group, name=name, cls=_Group, rich_help_panel=panel)
    for member in group.registered_commands:
        member.cls = _Command


def only(name: str) -> typer.Typer:
    """Returns the app with just this command, if it has it. Typer would build the options of all."""
    one = copy.copy(app)
    one.registered_commands = [each for each in app.registered_commands if each.name == name]
    one.registered_groups = [each for each in app.registered_groups if each.name == name]
    return one if one.registered_commands or one.registered_groups else app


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

    `segue` alone starts a coding agent here, `segue "fix the tests"` gives it a task, and `segue -c`
    continues the latest session. A new one takes `--model` and `--no-sandbox`.
    `segue demo` needs no key. State lives in SEGUE_HOME.
    """

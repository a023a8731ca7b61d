"""The command that shows budgets and changes their caps."""

from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table
from orchestrator.model.errors import BadInput
from orchestrator.model.text import usd

app = typer.Typer()


@app.command()
def budget(
    session: o.Session,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="The new cap on cost.")] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", max=10**15, help="The new cap on tokens.")
    ] = None,
    max_time: Annotated[
        str | None, typer.Option(metavar="TIME", help="The new cap on working time, such as 90 or 10m.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The budget to change, if there are several.")] = None,
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Show what each of a session's budgets has used, or change a cap and go on with what it paused."""
    from dataclasses import asdict

    from orchestrator.cli import live
    from orchestrator.config.task_file import seconds
    from orchestrator.model.team import Budget
    from orchestrator.verbs import budgets
    from orchestrator.verbs.follow import Result, blocker, follow

    connection = o.connect()
    archive = connection.archive
    chosen, result = archive.resolve(session), None
    time = None if max_time is None else seconds(max_time, "--max-time")
    wanted = Budget(max_cost=max_cost, max_tokens=max_tokens, max_time=time)
    if wanted == Budget():
        if name is not None:
            raise BadInput("--name chooses a budget to change. Add --max-cost, --max-tokens or --max-time.")
    elif resumed := budgets.change(connection, chosen, wanted, name):
        note(f"Sessions resumed: {len(resumed):,}.")
        root = archive.state(chosen).root
        result = Result(root, "running") if detach else follow(connection, root, None, lambda: None)
    uses = budgets.uses(archive, chosen)
    if as_json:
        standing = asdict(result or Result(chosen, archive.info(chosen).status))
        say_json(standing | {"budgets": [asdict(use) for use in uses]})
    elif uses:
        rows = [
            [
                use.name,
                usd(use.cost_usd) + (f" of ${use.max_cost:g}" if use.max_cost else ""),
                f"{use.tokens:,}" + (f" of {use.max_tokens:,}" if use.max_tokens else ""),
                f"{use.seconds:,.0f} s" + (f" of {use.max_time:g} s" if use.max_time else ""),
            ]
            for use in uses
        ]
        table(("BUDGET", "COST", "TOKENS", "TIME"), rows)
        if not result and (stopped := blocker(archive, chosen)) and stopped.need == "budget":
            note(f"{stopped.reason} Raise it with --max-cost, --max-tokens or --max-time.", "yellow")
    else:
        say(f"Session {chosen} has no budget.")
    if result:
        code = live.exit_code(result, own_turn=False)
        if result.reply and not (as_json or code):
            say(f"\n{result.reply}")
        if result.reason:
            note(result.reason, "red" if code in (1, 2) else "yellow")
        raise typer.Exit(code)

"""The `segue budget` command shows a session's budgets and changes their limits."""

from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput
from orchestrator.model.text import usd


def budget(
    session: o.Session,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="The new cost limit.")] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", max=10**15, help="The new token limit.")
    ] = None,
    max_time: Annotated[
        str | None, typer.Option(metavar="TIME", help="The new limit on working time, such as 90 or 10m.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The budget to change, if there are several.")] = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Show how much of each budget a session has used, or change a limit and resume what it paused."""
    from orchestrator.cli import turns
    from orchestrator.config.task_file import seconds
    from orchestrator.model.team import Budget

    def observe(update: "verbs.verb.Update") -> None:
        if isinstance(update, verbs.budgets.Resumed):
            note(f"Sessions resumed: {update.sessions:,}.")
        o.show_notices(update)

    time = None if max_time is None else seconds(max_time, "--max-time")
    wanted = Budget(max_cost=max_cost, max_tokens=max_tokens, max_time=time)
    if wanted != Budget():
        change = verbs.budgets.ChangeBudget(session=session, limits=wanted, name=name, detach=detach)
        found = o.call(change, observe)
    elif name is None:
        found = o.call(verbs.budgets.ReadBudgets(session=session))
    else:
        raise BadInput("--name chooses a budget to change. Add --max-cost, --max-tokens or --max-time.")
    result, uses = turns.result_with_advice(found.result), found.budgets
    if as_json:
        say_json(asdict(result) | {"budgets": uses})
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
        if found.paused:
            note(f"{found.paused} Raise it with --max-cost, --max-tokens or --max-time.", "yellow")
    else:
        say(f"Session {result.session} has no budget.")
    if found.resumed:
        code = turns.exit_code(result, own_turn=False)
        if result.reply and not (as_json or code):
            say(f"\n{result.reply}")
        if result.reason:
            note(result.reason, "red" if code in (1, 2) else "yellow")
        raise typer.Exit(code)

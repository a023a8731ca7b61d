"""What a session has cost."""

from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table
from orchestrator.model.text import usd

app = typer.Typer()


@app.command()
def cost(
    session: o.Session,
    calls: Annotated[bool, typer.Option("--calls", help="List every call, not just the last ten.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show what a session has cost, by model, call and sub-agent."""
    from orchestrator.queries.costs import by_model, costs

    archive = o.archive()
    found = costs(archive, archive.resolve(session))
    models = by_model(found.calls)
    if as_json:
        say_json(
            {
                "session": found.session,
                "own_usd": found.own_usd,
                "tree_usd": found.tree_usd,
                "compaction_usd": found.compaction_usd,
                "unknown_calls": found.unknown,
                "models": [asdict(each) for each in models],
                "calls": [asdict(each) for each in found.calls],
                "children": [
                    {
                        "session": info.session,
                        "agent": info.agent,
                        "parent": info.parent,
                        "own_usd": info.cost,
                    }
                    for _, info in found.children
                ],
            }
        )
        return
    say(f"This session: {usd(found.own_usd)}    With its sub-agents: {usd(found.tree_usd)}", "bold")
    tokens = ("INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST")
    if models:
        say()
        rows = [[each.model, each.purpose, str(each.calls), *each.figures] for each in models]
        table(("MODEL", "FOR", "CALLS", *tokens), rows, range(2, 8))
        say()
        rows = [[str(each.request), each.purpose, each.outcome, *each.figures] for each in found.calls]
        table(("CALL", "FOR", "OUTCOME", *tokens), rows if calls else rows[-10:], range(3, 8))
    if found.children:
        say()
        rows = [["  " * depth + info.session, info.agent, usd(info.cost)] for depth, info in found.children]
        table(("SUB-AGENT", "AGENT", "COST"), rows, {2})
    if found.unknown:
        note(f"{found.unknown} of the calls broke off before their cost was reported, and are not counted.")

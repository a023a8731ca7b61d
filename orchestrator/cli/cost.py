"""The `segue cost` command shows what a session has cost, by model, call and sub-agent."""

from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table
from orchestrator.client import verbs
from orchestrator.model.text import usd


def cost(
    session: o.Session,
    calls: Annotated[bool, typer.Option("--calls", help="List every call, not just the last ten.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Show what a session has cost, by model, call and sub-agent."""
    found = o.call(verbs.conversation.ReadCosts(session=session))
    if as_json:
        say_json(found)
        return
    say(f"This session: {usd(found.own_usd)}    With its sub-agents: {usd(found.tree_usd)}", "bold")
    tokens = ("INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST")
    if found.models:
        say()
        rows = [[each.model, each.purpose, str(each.calls), *each.figures] for each in found.models]
        table(("MODEL", "FOR", "CALLS", *tokens), rows, range(2, 8))
        say()
        rows = [[str(each.request), each.purpose, each.outcome, *each.figures] for each in found.calls]
        table(("CALL", "FOR", "OUTCOME", *tokens), rows if calls else rows[-10:], range(3, 8))
    if found.children:
        say()
        rows = [["  " * each.depth + each.session, each.agent, usd(each.own_usd)] for each in found.children]
        table(("SUB-AGENT", "AGENT", "COST"), rows, {2})
    if found.unknown_calls:
        note(f"{found.unknown_calls} of the calls ended before reporting a cost, and are not counted.")

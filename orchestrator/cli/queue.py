"""These commands list and withdraw the messages that are queued for a busy session."""

from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table
from orchestrator.client import verbs
from orchestrator.model.text import one_line


def queued(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """List the messages that are queued for a busy session."""
    found = o.call(verbs.queued_messages.ListQueued(session=session))
    if as_json:
        say_json(found)
    else:
        table(
            ("ID", "TEXT"),
            [(each.id[:8], one_line(each.text, 100)) for each in found],
            empty="No message is queued.",
        )


def withdraw(
    session: o.Session,
    message: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="From `segue queued`. By default, the latest.")
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Withdraw a queued message before the agent sees it, and print it."""
    taken = o.call(verbs.queued_messages.Withdraw(session=session, message=message))
    if as_json:
        say_json(taken)
    else:
        note("Withdrawn.")
        say(taken.text)

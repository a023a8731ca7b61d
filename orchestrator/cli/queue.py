"""These commands list and withdraw a session's queued messages, and send it signals."""

from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, report, say, say_json, table
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput
from orchestrator.model.labels import parsed
from orchestrator.model.text import one_line


def queued(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """List the messages that are queued for a busy session, or for later."""
    found = o.call(verbs.queued_messages.ListQueued(session=session))
    if as_json:
        say_json(found)
    else:
        table(
            ("ID", "TEXT"),
            [
                (each.id[:8], one_line(each.shown, 100) + " [unless you write first]" * each.unless_message)
                for each in found
            ],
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


def signal(
    words: Annotated[
        list[str],
        typer.Argument(metavar="SESSION NAME [TEXT]", help="TEXT is its payload. `-` reads standard input."),
    ],
    label: Annotated[
        list[str] | None,
        typer.Option(
            "--label", metavar="KEY=VALUE", help="In place of SESSION, all with this label. Repeatable."
        ),
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="KEY", help="A repeat with this key counts once.")
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Send a signal. A session keeps it until its agent waits for it."""
    session, rest = (None, words) if label else (words[0], words[1:])
    if not 1 <= len(rest) <= 2:
        raise BadInput("Give a session or --label, then the signal's name, and any text in quotes.")
    payload = o.text_or_input(rest[1]) if rest[1:] else ""
    sent = o.call(
        verbs.signals.SendSignal(
            id=id, session=session, labels=parsed(label or ()), name=rest[0], payload=payload
        )
    )
    to = f"{len(sent.sessions):,} sessions" if sent.sessions[1:] else f"session {sent.sessions[0]}"
    report(
        as_json,
        sent,
        f"Already sent {sent.name} to {to} with this id." if sent.repeated else f"Sent {sent.name} to {to}.",
    )

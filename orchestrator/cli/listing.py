"""Commands that show sessions and their events."""

import time
from itertools import zip_longest
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import GAUGE_STYLES, STATUS_STYLES, Cell, note, say, say_json, table
from orchestrator.model.listing import Info
from orchestrator.model.text import fill, one_line, usd

app = typer.Typer()
_NEWEST = 20
_KEYS = (
    "session",
    "title",
    "agent",
    "parent",
    "status",
    "reason",
    "model",
    "cwd",
    "tokens",
    "window",
    "updated",
    "yolo",
    "sandbox",
)


def _row(depth: int, info: Info) -> list[Cell]:
    return [
        info.session,
        (info.status, STATUS_STYLES.get(info.status, "")),
        one_line(info.agent, 16) or "-",
        (fill(info.tokens, info.window, info.compacting), GAUGE_STYLES.get(info.gauge, "")),
        usd(info.cost),
        ("  " * (depth - 1) + "└ " if depth else "")
        + one_line(info.title, 60)
        + " [yolo]" * info.yolo
        + " [sandbox]" * info.sandbox,
    ]


@app.command()
def ls(
    everything: Annotated[bool, typer.Option("--all", "-a", help=f"Not just the newest {_NEWEST}.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The newest N, with their sub-agents.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """List sessions as a tree, with each one's gauge and cost."""
    from orchestrator.verbs.listing import ListSessions

    most = limit or (None if everything else _NEWEST)
    listing = o.call(ListSessions(limit=most))
    rows = listing.rows
    if as_json:
        say_json(
            [
                {k: vars(info)[k] for k in _KEYS} | {"state": info.gauge, "cost_usd": info.cost}
                for _, info in rows
            ]
        )
    elif rows:
        table(("SESSION", "STATUS", "AGENT", "CONTEXT", "COST", "TITLE"), [_row(*row) for row in rows], {4})
    else:
        say("There are no sessions yet. Start one with `segue run`, or try `segue demo`.")
    if not limit and sum(not depth for depth, _ in rows) == most:
        note(f"These are the newest {most}. --all lists every session.")
    if listing.stalled:
        note("The engine is not running, so nothing moves. `segue wait SESSION` goes on.", "yellow")


@app.command()
def show(
    session: o.Session,
    full: Annotated[bool, typer.Option("--full", help="Print tool results whole.")] = False,
    as_json: o.Json = False,
) -> None:
    """Print the whole conversation, with what was compacted away."""
    from orchestrator.cli.items import as_data, print_item
    from orchestrator.verbs.reading import ReadConversation
    from orchestrator.verbs.tabs import MarkPrinted

    found = o.call(ReadConversation(session=session))
    info = found.info
    if as_json:
        items = [{"seq": line.seq, "at": line.at} | as_data(line.content) for line in found.lines]
        say_json({key: vars(info)[key] for key in _KEYS} | found.counts | {"items": items})
        return
    say(f"{info.session}  {info.title}", "bold")
    say("  ".join(filter(None, (info.status, info.agent, found.model, info.cwd, usd(info.cost)))), "dim")
    for line in found.lines:
        print_item(f"#{line.seq}", line.content, full)
    o.call(MarkPrinted(session=info.session))


@app.command()
def log(
    session: o.Session,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events.")] = False,
    as_json: o.Json = False,
) -> None:
    """Print a session's events. With --json, one object a line."""
    from orchestrator.verbs.reading import ReadLog

    transport, seen = o.transport(), 0
    while True:
        found = transport.call(ReadLog(session=session, after=seen, gists=not as_json))
        for line, gist in zip_longest(found.events, found.gists):
            session, seen = found.session, line.seq
            if as_json:
                say_json(line.model_dump(exclude={"session"}))
            else:
                clock = time.strftime("%H:%M:%S", time.localtime(line.at))
                say(f"{seen:>5}  {clock}  {line.type:<19} {gist}".rstrip())
        if not found.events:
            if not follow:
                return
            time.sleep(0.1)

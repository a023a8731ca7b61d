"""Commands that show sessions and their events."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import GAUGE_STYLES, STATUS_STYLES, Cell, note, say, say_json, table
from orchestrator.model.text import fill, one_line, usd
from orchestrator.queries.archive import Info

if TYPE_CHECKING:
    from eventstore.records import Stored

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
)


def _row(depth: int, info: Info) -> list[Cell]:
    return [
        info.session,
        (info.status, STATUS_STYLES.get(info.status, "")),
        one_line(info.agent, 16) or "-",
        (fill(info.tokens, info.window, info.compacting), GAUGE_STYLES.get(info.gauge, "")),
        usd(info.cost),
        ("  " * (depth - 1) + "└ " if depth else "") + one_line(info.title, 60),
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
                {k: getattr(info, k) for k in _KEYS} | {"state": info.gauge, "cost_usd": info.cost}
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
    from orchestrator.queries.conversation import conversation, counts
    from orchestrator.verbs import tabs

    archive = o.archive()
    info = archive.info(archive.resolve(session))
    whole, state = conversation(archive, info.session)
    if as_json:
        items = [{"seq": line.seq, "at": line.at} | as_data(line.content) for line in whole.lines]
        say_json({key: getattr(info, key) for key in _KEYS} | counts(whole, state) | {"items": items})
        return
    say(f"{info.session}  {info.title}", "bold")
    say("  ".join(filter(None, (info.status, info.agent, whole.model, info.cwd, usd(info.cost)))), "dim")
    for line in whole.lines:
        print_item(f"#{line.seq}", line.content, full)
    o.call(tabs.MarkPrinted(session=info.session))


def _event_data(stored: "Stored") -> dict[str, Any]:
    from eventstore.codec import unpack

    data = unpack(stored.body)
    if stored.type == "request_sent":
        del data["parts"]  # `replay --request` gives the bytes.
    return {"seq": stored.seq, "type": stored.type, "version": stored.version, "at": stored.at, "data": data}


@app.command()
def log(
    session: o.Session,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events.")] = False,
    as_json: o.Json = False,
) -> None:
    """Print a session's events. With --json, one object a line."""
    from orchestrator.queries.gist import gist
    from orchestrator.session.fold import decode

    archive, seen = o.archive(), 0
    name = archive.resolve(session)
    while True:
        for stored in archive.reader.events(name, seen):
            seen = stored.seq
            if as_json:
                say_json(_event_data(stored))
            else:
                clock = time.strftime("%H:%M:%S", time.localtime(stored.at))
                say(f"{seen:>5}  {clock}  {stored.type:<19} {gist(decode(stored))}".rstrip())
        if not follow:
            return
        time.sleep(0.1)

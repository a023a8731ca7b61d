"""These commands list sessions (`ls`), and print one's conversation (`show`) or events (`log`)."""

import time
from itertools import zip_longest
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import (
    GAUGE_STYLES,
    Cell,
    note,
    print_passages,
    say,
    say_json,
    status_cell,
    table,
)
from orchestrator.client import verbs
from orchestrator.display import json_output
from orchestrator.display.batches import tally
from orchestrator.model.filters import SessionFilter, age, status_named
from orchestrator.model.labels import parsed
from orchestrator.model.listing import Info
from orchestrator.model.text import fill, one_line, usd

_NEWEST, _RESULT_LINES = 20, 12


def _row(depth: int, info: Info) -> list[Cell]:
    return [
        info.session,
        status_cell(info.status),
        one_line(info.called, 16) or "-",
        (fill(info.tokens, info.window, info.compacting), GAUGE_STYLES.get(info.gauge, "")),
        usd(info.cost),
        ("  " * (depth - 1) + "└ " if depth else "")
        + one_line(info.title, 60)
        + " [yolo]" * info.yolo
        + " [sandbox]" * info.sandbox
        + (f" [{info.reason[0].lower()}{info.reason[1:-1]}]" if info.until and info.reason else ""),
    ]


def _batch_row(newest: Info, totals: "verbs.listing.BatchTotals") -> list[Cell]:
    status = next((each for each in ("waiting", "running", "failed") if each in totals.statuses), "idle")
    title = (
        f"{'└ [map]' if newest.parent else '[batch]'} {one_line(totals.name, 40)}: {tally(totals.statuses)}"
    )
    return [
        (newest.batch or "")[-12:],
        status_cell(status),
        one_line(newest.agent, 16),
        "-",
        usd(totals.cost),
        title,
    ]


def ls(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help=f"List all, not the newest {_NEWEST}.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The newest N, with their sub-agents.")
    ] = None,
    batch: Annotated[
        str | None,
        typer.Option(metavar="BATCH", help="The tasks of this batch: its name, its id or a prefix."),
    ] = None,
    label: o.WithLabels = None,
    status: o.WithStatus = None,
    older_than: o.OlderThan = None,
    version: Annotated[
        str | None, typer.Option(metavar="V", help="Only sessions whose Python agent has this version.")
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """List sessions as a tree, with context usage and cost. A batch is one row, except in JSON."""
    most = limit or (None if everything or batch else _NEWEST)
    wanted = SessionFilter(parsed(label or ()), status_named(status), age(older_than), version)
    fold = not (as_json or batch)
    listing = o.call(verbs.listing.ListSessions(limit=most, batch=batch, fold=fold, filter=wanted))
    rows = listing.rows
    if as_json:
        say_json([json_output.listed(info) for _, info in rows])
    elif rows:
        tallies = listing.batches
        cells = [
            _batch_row(info, tallies[info.batch]) if info.batch in tallies else _row(depth, info)
            for depth, info in rows
        ]
        table(("SESSION", "STATUS", "AGENT", "CONTEXT", "COST", "TITLE"), cells, {4})
        if tallies:
            note("--batch NAME lists a batch's tasks.")
    elif wanted or batch:
        say("No session matches.")
    else:
        say("There are no sessions yet. Start one with `segue run`, or try `segue demo`.")
    if not limit and sum(not depth for depth, _ in rows) == most:
        note(f"These are the newest {most}. --all lists every session.")
    if listing.stalled:
        note("The engine is not running, so work is paused. `segue wait SESSION` resumes it.", "yellow")
        if listing.batches:
            note("To resume a batch, repeat its command.", "yellow")
    if listing.unattended:
        note(listing.unattended, "yellow")


def show(
    session: o.Session,
    full: Annotated[bool, typer.Option("--full", help="Print tool results in full.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Print the whole conversation, including what compaction removed from the context."""
    from orchestrator.display.items import row_passages

    found = o.call(verbs.conversation.ReadConversation(session=session, tries=not as_json))
    info = found.info
    if as_json:
        say_json(json_output.shown(found))
        return
    say(f"{info.session}  {info.title}", "bold")
    say("  ".join(filter(None, (info.status, info.agent, found.model, info.cwd, usd(info.cost)))), "dim")
    if info.labels:
        say("  ".join(f"{key}={value}" for key, value in info.labels.items()), "dim")
    for line in found.lines:
        print_passages(row_passages(f"#{line.seq}", line.content, None if full else _RESULT_LINES))
    if found.replaced_by:
        note(f"The task was run again. `segue show {found.replaced_by}` has its latest try.", "yellow")
    o.call(verbs.tabs.MarkPrinted(session=info.session))


def log(
    session: o.Session,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Print a session's events. With --json, print one object per line."""
    transport, seen = o.transport(), 0
    while True:
        found = transport.call(verbs.conversation.ReadLog(session=session, after=seen, gists=not as_json))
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

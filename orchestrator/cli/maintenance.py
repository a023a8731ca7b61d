"""Commands that look after what is stored."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json
from orchestrator.model.errors import SegueError
from orchestrator.model.listing import Info
from orchestrator.model.text import one_line

app = typer.Typer()


@app.command()
def backup(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A new file, or a directory to make one in.")],
    as_json: o.Json = False,
) -> None:
    """Copy every session to one file, and check the copy. Agents may go on running."""
    from orchestrator.verbs import maintenance

    made = maintenance.backup(o.archive(), path)
    if as_json:
        say_json(made._asdict())
    else:
        sessions = f"{made.sessions:,} session{'' if made.sessions == 1 else 's'}"
        say(f"Wrote {made.path}: {sessions}, {made.events:,} events, {made.bytes / 1e6:,.1f} MB.")
        note("To restore it, copy it to segue.db in an empty SEGUE_HOME.")
    if made.damage:
        raise SegueError(
            f"The store is damaged, and so is this copy: {made.damage}. Keep your earlier backups. "
            "`segue replay SESSION --verify` says what can be saved."
        )


@app.command()
def purge(
    session: o.Session,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Also purge the forks, merges and transfers that draw on it.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")] = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Delete a session and its sub-agents for good, down to the bytes in the state directory."""
    from orchestrator.verbs import maintenance

    connection = o.connect()
    planned = maintenance.plan_purge(connection.archive, session, cascade=cascade)
    asking = sys.stdin.isatty() and not (yes or dry_run)
    lines: list[str] = []
    for each in planned.sessions:
        listed = connection.archive.reader.listing_row(each)
        role = "sub-agent " if each in planned.sub_agents else "dependant " if lines else ""
        lines.append(f"{role}{each} {one_line(Info.of(listed).title, 60) if listed else ''}".rstrip())
    if asking:
        for line in [*(f"Will purge {line}" for line in lines), *planned.notes]:
            note(line, "yellow")
        typer.confirm("This cannot be undone. Go on?", abort=True, err=True)
    if not dry_run:
        maintenance.purge(connection, planned)
    if as_json:
        say_json({"session": planned.sessions[0], "purged": not dry_run} | planned._asdict())
    else:
        for line in lines:
            say(f"{'Would purge' if dry_run else 'Purged'} {line}")
    for line in () if asking else planned.notes:
        note(line, "yellow")
    if not dry_run:
        note("Backups and exports made earlier are untouched.")


@app.command()
def reindex(as_json: o.Json = False) -> None:
    """Rebuild the listing and the search index from the log."""
    from orchestrator.verbs import maintenance

    listed = maintenance.reindex(o.connect())
    if as_json:
        say_json({"sessions": listed})
    else:
        say(f"Rebuilt the listing and the search index. Sessions: {listed:,}.")

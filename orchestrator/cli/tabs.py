"""The `segue tab` commands list, open, close and arrange the workspace's tabs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import Cell, report, say_json, status_cell, table
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line

if TYPE_CHECKING:
    from orchestrator.tabs.workspace import Which
    from orchestrator.transport.protocol import Verb

app = typer.Typer(no_args_is_help=True, help="Arrange the tabs that `segue ui` shows.")


def _data(each: "verbs.tabs.OpenTab") -> dict[str, Any]:
    return {
        "session": each.session,
        "title": each.title,
        "starred": each.tab.starred,
        "unread": each.unread,
        "agent": each.info.agent,
        "status": each.info.status,
    }


def _change(verb: "Verb[str]", as_json: bool, words: str) -> None:
    """Runs a verb, and prints its tab as JSON, or else `words` with `{session}` and `{title}` filled in."""
    session = o.call(verb)
    listed = (_data(each) for each in o.call(verbs.tabs.ListTabs()) if each.session == session)
    found = next(listed, {"session": session})
    report(as_json, found, words.format(session=session, title=found.get("title", "")))


@app.command()
def ls(
    unread_only: Annotated[bool, typer.Option("--unread-only", help="Only the unread tabs.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """List the tabs from left to right."""
    found = [each for each in o.call(verbs.tabs.ListTabs()) if each.unread or not unread_only]
    if as_json:
        say_json([_data(each) for each in found])
        return
    rows: list[list[Cell]] = [
        [
            each.session,
            status_cell(each.info.status),
            ("starred", "yellow") if each.tab.starred else ("-", "dim"),
            ("unread", "cyan") if each.unread else ("-", "dim"),
            one_line(each.title, 60),
        ]
        for each in found
    ]
    empty = "No tab is unread." if unread_only else "There are no tabs. `segue run` opens one."
    table(("SESSION", "STATUS", "STAR", "UNREAD", "TITLE"), rows, empty=empty)


@app.command("open")
def open_(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """Open a tab for a session. Sub-agents and batch tasks have none by default."""
    _change(verbs.tabs.AddTab(session=session), as_json, "Opened {session}.")


@app.command()
def close(
    session: o.Session,
    others: Annotated[bool, typer.Option("--others", help="Close every tab but this one.")] = False,
    left: Annotated[bool, typer.Option("--left", help="Close the tabs to its left.")] = False,
    right: Annotated[bool, typer.Option("--right", help="Close the tabs to its right.")] = False,
    unread_only: Annotated[bool, typer.Option("--unread-only", help="Leave read tabs open.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Close tabs. Their sessions keep running, and nothing is deleted."""
    if others + left + right > 1:
        raise BadInput("Give only one of --others, --left and --right.")
    which: Which = "others" if others else "left" if left else "right" if right else "this"
    name = o.call(verbs.listing.FindSession(session=session)).session
    tabs = o.call(verbs.tabs.ListTabs())
    unread = tuple(each.session for each in tabs if each.unread) if unread_only else None
    if which == "this" and unread is not None and name not in unread:
        raise BadInput(f"Session {name} has no unread tab, so --unread-only closes nothing.")
    closed = o.call(verbs.tabs.CloseTabs(session=name, which=which, visible=unread))
    report(
        as_json,
        {"session": name, "closed": closed},
        f"Closed {', '.join(closed)}. `segue tab reopen` brings back one at a time.",
    )


@app.command()
def reopen(as_json: o.JsonFlag = False) -> None:
    """Put the most recently closed tab back where it was. The last 25 are remembered."""
    _change(verbs.tabs.ReopenTab(), as_json, "Reopened {session}.")


@app.command()
def rename(
    session: o.Session,
    title: Annotated[str, typer.Argument(metavar="TITLE", help="It also works as SESSION from then on.")],
    as_json: o.JsonFlag = False,
) -> None:
    """Rename a tab and its session."""
    _change(verbs.tabs.RenameTab(session=session, title=title), as_json, "Renamed {session} to {title}")


@app.command()
def star(
    session: o.Session,
    off: Annotated[bool, typer.Option("--off", help="Remove the star.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Star a tab."""
    _change(
        verbs.tabs.MarkTab(session=session, starred=not off),
        as_json,
        "Unstarred {session}." if off else "Starred {session}.",
    )


@app.command()
def unread(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """Mark a tab as unread, as new output does."""
    _change(verbs.tabs.MarkTab(session=session, unread=True), as_json, "Marked {session} as unread.")


@app.command()
def read(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """Mark a tab as read."""
    _change(
        verbs.tabs.MarkTab(session=session, unread=False, read="all"), as_json, "Marked {session} as read."
    )


@app.command()
def move(
    session: o.Session,
    to: Annotated[Literal["first", "last"], typer.Argument(metavar="first|last", case_sensitive=False)],
    as_json: o.JsonFlag = False,
) -> None:
    """Move a tab to the first or last position."""
    _change(verbs.tabs.MoveTab(session=session, to=to), as_json, f"Moved {{session}} to the {to} position.")


@app.command("id")
def id_(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """Print a tab's session id, and nothing else."""
    name = o.call(verbs.listing.FindSession(session=session)).session
    report(as_json, {"session": name}, name)

"""These commands debug a session from its log, with no engine or key: `replay`, `search` and `why`."""

import sys
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.changes import why_file
from orchestrator.cli.output import note, print_passages, say, say_json, table
from orchestrator.client import verbs
from orchestrator.display import json_output
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.text import one_line

TextArgument = Annotated[
    str, typer.Argument(metavar="TEXT", help="Literal and case-insensitive. `-` reads standard input.")
]


def replay(
    session: o.Session,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="Show the context after this event.")] = None,
    request: Annotated[
        int | None, typer.Option(metavar="N", help="Write the exact body of the Nth model request.")
    ] = None,
    diff: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="A B", help="Compare two requests, and show where the prompt cache broke."),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check the log, and name the first bad event.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="With --diff, print every change in full.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Rebuild what the model saw. No model or tool is called."""
    modes = {"--at": at, "--request": request, "--diff": diff, "--verify": verify or None}
    if len(given := [name for name, value in modes.items() if value is not None]) > 1:
        raise BadInput(f"{' and '.join(given)} cannot be used together. Give one of them.")
    if full and not diff:
        raise BadInput("--full needs --diff. Everything else is always printed whole.")
    if verify:
        _verify(session, as_json)
    elif diff:
        _diff(session, diff, full, as_json)
    elif request is not None:
        _request(session, request)
    else:
        _context(session, at, as_json)


def _verify(session: str, as_json: bool) -> None:
    found = o.call(verbs.replay.Verify(session=session))
    if as_json:
        details = {"problem": found.problem} if found.problem else found.checked
        say_json({"session": found.session, "ok": not found.problem, **details})
    elif not found.problem:
        checked = (f"{n:,} {name[:-1] if n == 1 else name}" for name, n in found.checked.items())
        say(f"Session {found.session} is intact. Checked {', '.join(checked)}.")
    if found.problem:
        raise SegueError(found.problem)


def _diff(session: str, numbers: tuple[int, int], full: bool, as_json: bool) -> None:
    from orchestrator.cli.request_diff import print_difference

    found = o.call(verbs.replay.DiffRequests(session=session, first=numbers[0], second=numbers[1]))
    if as_json:
        say_json(found)
    else:
        print_difference(found, full)


def _request(session: str, number: int) -> None:
    body = o.call(verbs.replay.ReadRequest(session=session, number=number)).body
    if sys.stdout.isatty():
        # JSON escapes only the first 32 control characters, and a terminal obeys others too.
        say(body.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()


def _context(session: str, at: int | None, as_json: bool) -> None:
    from orchestrator.display.items import view_passages

    view = o.call(verbs.usage.ViewContext(session=session, at=at))
    if as_json:
        say_json(view.model_dump(exclude={"items"}) | {"items": json_output.view(view.items)})
        return
    say(
        f"Session {view.session} after event {view.seq}: {view.status}, {view.requests} requests made\n",
        "dim",
    )
    print_passages(view_passages(view.system, view.tools, view.items))


def search(
    text: TextArgument,
    session: Annotated[
        str | None,
        typer.Option(
            "--session", metavar="SESSION", help="Search only this one and the history it inherited."
        ),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="The newest N matches.")] = 20,
    as_json: o.JsonFlag = False,
) -> None:
    """Find text in any session: messages, replies, tool calls, whole results and summaries."""
    found = o.call(verbs.search.Search(text=o.text_or_input(text), session=session, limit=limit))
    hits = found.hits
    if as_json:
        say_json(hits)
    elif hits:
        rows = [
            [hit.session, str(hit.seq), one_line(hit.title, 24), one_line(hit.source, 24), hit.excerpt]
            for hit in hits
        ]
        table(["SESSION", "EVENT", "TITLE", "FROM", "TEXT"], rows, right=[1])
    if not hits:
        note("No matches.")
    elif not hits[0].exact:
        note("No exact matches. These contain all of the words.")
    if found.more:
        note("There are older matches. Raise --limit to see them.")


def why(
    session: o.Session,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="`-` reads standard input.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="List the calls that changed this file instead.")
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Show when text entered a session's context, what removed it, and which requests contained it."""
    from orchestrator.cli.why_report import print_story

    if file is not None and text is None:
        why_file(session, file, as_json)
        return
    if text is None or file is not None:
        raise BadInput("Give either some text or --file.")
    story = o.call(verbs.replay.Why(session=session, text=o.text_or_input(text)))
    if as_json:
        say_json(story)
    else:
        print_story(story)

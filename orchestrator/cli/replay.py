"""Commands that rebuild the past from the log. They need no engine and no key."""

import sys
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive

app = typer.Typer()
Text = Annotated[
    str, typer.Argument(metavar="TEXT", help="Taken literally, in any letter case. `-` reads standard input.")
]
_SLOW_BACKLOG = 20_000


@app.command()
def replay(
    session: o.Session,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="The context after this event.")] = None,
    request: Annotated[
        int | None, typer.Option(metavar="N", help="Write the exact body of the Nth model request.")
    ] = None,
    diff: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="A B", help="How two requests differ, and where the prompt cache broke."),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check the log, and name the first bad event.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="With --diff: every change, and whole texts.")] = False,
    as_json: o.Json = False,
) -> None:
    """Rebuild what the model saw. No model or tool is called."""
    modes = {"--at": at, "--request": request, "--diff": diff, "--verify": verify or None}
    if len(given := [name for name, value in modes.items() if value is not None]) > 1:
        raise BadInput(f"{' and '.join(given)} do not go together. Give one of them.")
    if full and not diff:
        raise BadInput("--full goes with --diff. Everything else is always printed whole.")
    archive = o.archive()
    name = archive.resolve(session)
    if verify:
        _verify(archive, name, as_json)
    elif diff:
        _diff(archive, name, diff, full, as_json)
    elif request is not None:
        _request(archive, name, request)
    else:
        _context(archive, name, at, as_json)


def _verify(archive: Archive, session: str, as_json: bool) -> None:
    from eventstore.errors import Unreadable
    from orchestrator.queries.verify import verify

    try:
        counts = verify(archive.reader, session)._asdict()
    except Unreadable as error:
        if as_json:
            say_json({"session": session, "ok": False, "problem": str(error)})
        raise
    if as_json:
        say_json({"session": session, "ok": True} | counts)
    else:
        checked = (f"{n:,} {name[:-1] if n == 1 else name}" for name, n in counts.items())
        say(f"Session {session} is sound. Checked {', '.join(checked)}.")


def _diff(archive: Archive, session: str, numbers: tuple[int, int], full: bool, as_json: bool) -> None:
    from orchestrator.cli.differences import difference_as_data, print_difference
    from orchestrator.queries.diff import diff

    found = diff(archive.reader, session, *numbers)
    if as_json:
        say_json({"session": session} | difference_as_data(found))
    else:
        print_difference(found, full)


def _request(archive: Archive, session: str, number: int) -> None:
    from orchestrator.queries.requests import request_body

    body = request_body(archive.reader, session, number)
    if sys.stdout.isatty():
        # JSON escapes only the first 32 control characters, and a terminal obeys others too.
        say(body.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()


def _context(archive: Archive, session: str, at: int | None, as_json: bool) -> None:
    from orchestrator.cli.items import as_data, as_seen, print_view

    state = archive.state(session, at)
    if as_json:
        items = [{"handle": label} | as_data(item) for label, item in as_seen(state.view)]
        say_json({"session": session, "seq": state.seq, "status": state.status, "items": items})
        return
    say(
        f"Session {session} after event {state.seq}: {state.status}, {state.requests.sent} requests made\n",
        "dim",
    )
    print_view(state.context().prompt, state.view)


@app.command()
def search(
    text: Text,
    session: Annotated[
        str | None,
        typer.Option("--session", metavar="SESSION", help="Only this one, with the history it took over."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="The newest N matches.")] = 20,
    as_json: o.Json = False,
) -> None:
    """Find text in any session: messages, replies, tool calls, whole results and summaries."""
    from orchestrator.queries import search as finder

    archive, text = o.archive(), o.text_or_input(text)
    only = None if session is None else archive.resolve(session)
    if (backlog := finder.unindexed(archive)) > _SLOW_BACKLOG:
        note(f"Indexing {backlog:,} events. The next search will be quick.")
    found = finder.search(archive, text, limit=limit + 1, session=only)
    hits = found[:limit]
    if as_json:
        say_json([hit._asdict() for hit in hits])
    elif hits:
        rows = [
            [hit.session, str(hit.seq), one_line(hit.title, 24), one_line(hit.source, 24), hit.excerpt]
            for hit in hits
        ]
        table(["SESSION", "EVENT", "TITLE", "FROM", "TEXT"], rows, right=[1])
    if not hits:
        note("Nothing holds that text.")
    elif not hits[0].exact:
        note("Nothing holds that exact text. These hold all of its words.")
    if len(found) > limit:
        note("There are older matches. Raise --limit to see them.")


@app.command()
def why(session: o.Session, text: Text, as_json: o.Json = False) -> None:
    """Say when text entered a session's context, what took it out, and which requests held it."""
    from orchestrator.cli.stories import print_story
    from orchestrator.queries.why import why as trace

    archive = o.archive()
    name = archive.resolve(session)
    story = trace(archive.reader, name, o.text_or_input(text))
    if as_json:
        say_json({"session": name} | story._asdict() | {"steps": [step._asdict() for step in story.steps]})
    else:
        print_story(name, story)

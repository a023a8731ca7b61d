"""The whole story in one command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json
from orchestrator.model.errors import SegueError

if TYPE_CHECKING:
    from orchestrator.cli.demo.script import Script
    from orchestrator.verbs.connection import Connection
    from orchestrator.verbs.follow import Result

app = typer.Typer()
_PACKAGE = Path(__file__).parents[2]


@app.command()
def demo(as_json: o.Json = False) -> None:
    """Watch an agent read, delegate, get compacted and be replayed. It needs no key."""
    from orchestrator.cli.demo.script import Script
    from orchestrator.cli.demo.server import serving
    from orchestrator.queries.requests import rebuild, recorded
    from orchestrator.queries.verify import verify
    from orchestrator.transport.local import Local

    tell, script = note if as_json else say, Script()
    tell(
        "The model in this demo is scripted. The engine, the tools, the files and the log are real.", "yellow"
    )
    with serving(script) as server:
        connection = Local(
            env={**os.environ, "SEGUE_DEMO_URL": server.url, "SEGUE_DEMO_KEY": server.key}
        ).connection
        tell("\n1. Start the engine: a private Ray on this machine", "bold")
        connection.link.up()
        tell(
            "\n2. An agent delegates the reading of Segue's own source, and we compact its busy sub-agent",
            "bold",
        )
        result = _run(connection, script, as_json)
    reader, root = connection.archive.reader, result.session
    [(_, child)] = connection.archive.tree(root)
    tell("\n3. Replay both sessions from the log alone", "bold")
    rebuilt = []
    for session in (root, child.session):
        verify(reader, session)
        requests = recorded(reader, session)
        rebuilt += [rebuild(requests, number, reader.blob) for number in requests]
    if sorted(rebuilt) != sorted(server.bodies):
        raise SegueError("The replayed requests differ from those that the server received.")
    tell(
        f"All {len(rebuilt)} requests, {sum(map(len, rebuilt)):,} bytes, equal what the server received.",
        "green",
    )
    tell("\nLook around", "bold")
    for line in (
        "ls",
        f"context {child.session}",
        f"why {child.session} 'class Draft'",
        f"replay {child.session} --request 2",
        f"compact {child.session} --undo",
        "ui",
        "down",
    ):
        tell(f"  segue {line}", "")
    if as_json:
        say_json({"session": root, "child": child.session, "requests": len(rebuilt), "reply": result.reply})


def _run(connection: "Connection", script: "Script", as_json: bool) -> "Result":
    import threading

    from orchestrator.cli.live import Printer, see_through
    from orchestrator.session.commands import Compact
    from orchestrator.verbs import compaction, sessions
    from orchestrator.verbs.connection import new_session_id

    root, team = new_session_id(), o.read_team(connection, Path(__file__).with_name("agent.yaml"))

    def compact_the_reader() -> None:
        script.filling.wait()
        [(_, child)] = connection.archive.tree(root)
        compaction.queue(connection, child.session, Compact())
        script.compaction_queued.set()

    threading.Thread(target=compact_the_reader, daemon=True).start()
    result = see_through(
        connection,
        Printer(root, as_json),
        lambda observer: sessions.start(
            connection,
            team,
            "What are the parts of a session?",
            session=root,
            cwd=_PACKAGE,
            title=f"Demo {root[:4]} (scripted model)",
            observer=observer,
        ),
        ask=False,
    )
    if result.outcome != "done":
        raise SegueError(f"The demo did not finish. {result.reason}")
    return result

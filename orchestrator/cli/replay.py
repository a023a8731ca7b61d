"""Commands that rebuild the past from the log. They need no engine and no key."""

import sys
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import say, say_json

app = typer.Typer()


@app.command()
def replay(
    session: o.Session,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="The context after this event.")] = None,
    request: Annotated[
        int | None, typer.Option(metavar="N", help="Write the exact body of the Nth model request.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the log for damage.")] = False,
    as_json: o.Json = False,
) -> None:
    """Rebuild what the model saw. No model or tool is called."""
    from orchestrator.cli.items import as_data, as_seen, print_view
    from orchestrator.replay.requests import request_body

    archive = o.archive()
    name = archive.resolve(session)
    if verify:
        from orchestrator.replay.verify import verify as check

        counts = check(archive.reader, name)
        if as_json:
            say_json({"session": name, "ok": True} | counts._asdict())
        else:
            say(f"Session {name} is sound: {counts.events} events, {counts.requests} requests.")
        return
    if request is not None:
        sys.stdout.buffer.write(request_body(archive.reader, name, request))
        return
    state = archive.state(name, at)
    if as_json:
        items = [{"handle": label} | as_data(item) for label, item in as_seen(state.view)]
        say_json({"session": name, "seq": state.seq, "status": state.status, "items": items})
        return
    say(f"Session {name} after event {state.seq}: {state.status}, {state.requests} requests made\n", "dim")
    print_view(state.context().prompt, state.view)

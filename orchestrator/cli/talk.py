"""Commands that start sessions and talk to them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.verbs.connection import Connection
    from orchestrator.verbs.follow import Observer, Result

app = typer.Typer()
_FROM_INPUT = "`-` reads it from standard input."


def _turn(
    connection: "Connection",
    session: str,
    begin: Callable[["Observer"], "Result"],
    as_json: bool,
    detach: bool,
) -> None:
    from orchestrator.cli import live
    from orchestrator.verbs import tabs

    ask = live.interactive() and not as_json
    result = live.see_through(connection, live.Printer(session, as_json), begin, ask=ask)
    if detach and not as_json:
        say(session)
    elif not as_json:
        tabs.printed(connection, session)
    live.conclude(connection, result, as_json)


@app.command()
def run(
    file: o.AgentFile,
    prompt: Annotated[str | None, typer.Argument(metavar="[PROMPT]", help=f"The task. {_FROM_INPUT}")] = None,
    agent: o.AgentName = None,
    model: o.Models = None,
    cwd: o.Directory = None,
    yolo: o.Yolo = False,
    max_cost: o.MaxCost = None,
    title: Annotated[str | None, typer.Option(help="A name for the session.")] = None,
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Start a session. With no prompt, on a terminal, it is a chat."""
    from orchestrator.cli import chat, live
    from orchestrator.verbs import sessions
    from orchestrator.verbs.connection import new_session_id

    connection, session = o.connect(), new_session_id()
    team = o.read_team(connection, file, model)
    chosen, directory = sessions.choose_agent(team, agent), Path(sessions.directory(cwd))

    def start(text: str | None, observer: "Observer") -> "Result":
        if not (detach or as_json):
            note(f"Session {session}")
        return sessions.start(
            connection,
            team,
            text,
            session=session,
            agent=agent,
            cwd=directory,
            yolo=yolo,
            max_cost=max_cost,
            title=title,
            detach=detach,
            observer=observer,
        )

    if prompt is None and not detach:
        if as_json or not live.interactive():
            raise BadInput("Give a prompt, or `-` to read it from standard input. A chat needs a terminal.")
        chat.welcome(connection, chosen)
        chat.converse(connection, session, chosen, start)
        return
    text = prompt and o.text_or_input(prompt)
    _turn(connection, session, lambda observer: start(text, observer), as_json, detach)


@app.command()
def send(
    session: o.Session,
    text: Annotated[str, typer.Argument(metavar="TEXT", help=f"The message. {_FROM_INPUT}")],
    agent_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Go on with this agent file, read afresh.")
    ] = None,
    agent: o.AgentName = None,
    model: o.Models = None,
    cwd: o.Directory = None,
    yolo: o.Yolo = False,
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Queue a message. A busy session takes it at its next safe point."""
    from orchestrator.session.events import SessionChanged
    from orchestrator.verbs import sessions

    connection = o.connect()
    name, message = connection.archive.resolve(session), o.text_or_input(text)
    if model and not agent_file:
        raise BadInput("--model changes a model of an agent file. Name the file with --agent-file.")
    team = o.read_team(connection, agent_file, model) if agent_file else None
    change = SessionChanged(
        team=team,
        agent=sessions.choose_agent(team, agent).name if team else agent,
        cwd=sessions.directory(cwd) if cwd else None,
        yolo=yolo or None,
    )
    wanted = change if change != SessionChanged() else None
    _turn(
        connection,
        name,
        lambda seen: sessions.send(connection, name, message, change=wanted, detach=detach, observer=seen),
        as_json,
        detach,
    )


@app.command()
def spawn(
    parent: Annotated[str, typer.Argument(metavar="PARENT", help="The session to start it under.")],
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="An agent in the parent's file.")],
    task: Annotated[str, typer.Argument(metavar="TASK", help=f"What it is to do. {_FROM_INPUT}")],
    worktree: Annotated[bool, typer.Option("--worktree", help="Give it a git worktree of its own.")] = False,
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Start a sub-agent under a session. Its report joins the parent's context."""
    from orchestrator.verbs import sessions
    from orchestrator.verbs.connection import new_session_id

    connection, child = o.connect(), new_session_id()
    name, text = connection.archive.resolve(parent), o.text_or_input(task)
    _turn(
        connection,
        child,
        lambda observer: sessions.spawn(
            connection, name, agent, text, child=child, worktree=worktree, detach=detach, observer=observer
        ),
        as_json,
        detach,
    )


def _watch(session: str, cwd: Path | None, as_json: bool, streaming: bool) -> None:
    from orchestrator.cli import live
    from orchestrator.verbs import sessions

    connection = o.connect()
    name = connection.archive.resolve(session)
    printer, ask = live.Printer(name, as_json), streaming and live.interactive() and not as_json
    result = live.see_through(
        connection,
        printer,
        lambda observer: sessions.wait(connection, name, cwd=cwd, observer=observer if streaming else None),
        ask=ask,
        owns=False,
    )
    if result.reply and not (as_json or printer.replied):
        say(result.reply)
    live.conclude(connection, result, as_json, own_turn=False)


@app.command()
def wait(
    session: o.Session,
    cwd: Annotated[Path | None, typer.Option(metavar="DIR", help="Give the session a new directory.")] = None,
    as_json: o.Json = False,
) -> None:
    """Wait for a session's answer, resuming it after a crash or a missing key."""
    _watch(session, cwd, as_json, streaming=False)


@app.command()
def attach(session: o.Session, as_json: o.Json = False) -> None:
    """Watch a session live until its turn ends. Ctrl-C leaves it running."""
    _watch(session, None, as_json, streaming=True)


@app.command()
def chat(session: o.Session) -> None:
    """Go on with a session as a chat."""
    from orchestrator.cli import chat, live

    connection = o.connect()
    name = connection.archive.resolve(session)
    if not live.interactive():
        raise BadInput("A chat needs a terminal. Use `segue send`.")
    state = connection.archive.state(name)
    chat.converse(connection, name, state.agent if state.setup.team else None)


@app.command()
def interrupt(session: o.Session, as_json: o.Json = False) -> None:
    """Stop the current turn, and the sub-agents that it waits for."""
    from dataclasses import asdict

    from orchestrator.cli.output import say_json
    from orchestrator.verbs import sessions

    connection = o.connect()
    result = sessions.interrupt(connection, connection.archive.resolve(session))
    if as_json:
        say_json(asdict(result))
    else:
        say(f"Session {result.session} is {result.status}.")

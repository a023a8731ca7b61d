"""A conversation on the terminal."""

import contextlib
from collections.abc import Callable, Collection
from functools import partial

import typer

from orchestrator.cli import compact, context, cost, live
from orchestrator.cli.output import note, say
from orchestrator.config.expand import expand_prose
from orchestrator.config.keys import Keys
from orchestrator.model.errors import SegueError
from orchestrator.model.team import Agent
from orchestrator.verbs import sessions, tabs
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.follow import Observer, Result

Start = Callable[[str, Observer], Result]
_HELP = "/compact [INSTRUCTIONS], /context, /cost, /pin TEXT, /exit. Ctrl-C interrupts a turn; Ctrl-D leaves."


def welcome(connection: Connection, agent: Agent) -> None:
    if agent.welcome_message:
        say(expand_prose(agent.welcome_message, Keys(None, connection.env).env_without).rstrip())
    for command in agent.commands:
        note(f"/{command.name}  {command.description}".rstrip())


def converse(connection: Connection, session: str, agent: Agent | None, start: Start | None = None) -> None:
    """`start` makes the session from the first message, if it does not exist yet."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (Importing it gives `input` line editing and history.)

    note(_HELP)
    taken = [f"/{command.name}" for command in agent.commands] if agent else []
    while (text := _read()) not in (None, "/exit", "/quit"):
        try:
            if text and not _builtin(session if start is None else None, text, taken):
                _turn(connection, session, partial(start or partial(_send, connection, session), text))
        except SegueError as error:
            note(str(error), "red")
        except (typer.Exit, KeyboardInterrupt):
            pass
        if (reader := connection.archive.open()) and reader.head(session):
            start = None
    if start is None:
        note(f"`segue chat {session}` goes on.")


def _read() -> str | None:
    try:
        return input("\n> ").strip()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        say()
        return None


def _send(connection: Connection, session: str, text: str, observer: Observer) -> Result:
    return sessions.send(connection, session, text, observer=observer)


def _turn(connection: Connection, session: str, begin: Callable[[Observer], Result]) -> None:
    result = live.see_through(connection, live.Printer(session, False), begin, ask=True)
    tabs.printed(connection, session)
    live.conclude(connection, result, False)


def _builtin(session: str | None, text: str, taken: Collection[str]) -> bool:
    """Carries out one of the chat's own commands. The agent file's commands, `taken`, win over these."""
    name, _, rest = text.partition(" ")
    if name in taken or name not in ("/help", "/compact", "/context", "/cost", "/pin"):
        return False
    if name == "/help":
        note(_HELP)
    elif session is None:
        note("Send a message first.")
    elif name == "/compact":
        compact.compact(session, instructions=rest)
    elif name == "/pin":
        compact.pin(session, rest)
    else:
        (context.context if name == "/context" else cost.cost)(session)
    return True

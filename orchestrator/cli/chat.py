"""A conversation on the terminal."""

import contextlib
from collections.abc import Collection, Mapping

import typer

from orchestrator.cli import compact, context, cost, live
from orchestrator.cli import options as o
from orchestrator.cli.output import note, say
from orchestrator.config.expand import expand_prose
from orchestrator.config.keys import Keys
from orchestrator.display.remedies import worded
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.team import Agent
from orchestrator.verbs.listing import FindSession
from orchestrator.verbs.sessions import Send, Start

_HELP = "/compact [INSTRUCTIONS], /context, /cost, /pin TEXT, /exit. Ctrl-C interrupts a turn; Ctrl-D leaves."


def welcome(env: Mapping[str, str], agent: Agent) -> None:
    if agent.welcome_message:
        say(expand_prose(agent.welcome_message, Keys(None, env).env_without).rstrip())
    for command in agent.commands:
        note(f"/{command.name}  {command.description}".rstrip())


def converse(session: str | Start, agent: Agent | None) -> None:
    """`session` is an id, or how to start one from the first message."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (Importing it gives `input` line editing and history.)

    note(_HELP)
    taken = [f"/{command.name}" for command in agent.commands] if agent else []
    while (text := _read()) not in (None, "/exit", "/quit"):
        printer = live.Printer(False, announce=isinstance(session, Start))
        try:
            if not text or _builtin(session if isinstance(session, str) else None, text, taken):
                continue
            if isinstance(session, Start):
                live.turn(session.model_copy(update={"prompt": text}), printer)
            else:
                live.turn(Send(session=session, text=text, live=True), printer)
        except SegueError as error:
            note(worded(error), "red")
        except (typer.Exit, KeyboardInterrupt):
            pass
        if isinstance(session, Start) and printer.session:
            with contextlib.suppress(BadInput):
                session = o.call(FindSession(session=printer.session)).session
    if isinstance(session, str):
        note(f"`segue chat {session}` goes on.")


def _read() -> str | None:
    try:
        return input("\n> ").strip()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        say()
        return None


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

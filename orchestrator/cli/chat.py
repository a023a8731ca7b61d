"""A conversation on the terminal."""

import contextlib
from collections.abc import Collection, Mapping

import typer

from orchestrator.cli import compact, context, cost, live
from orchestrator.cli import options as o
from orchestrator.cli.output import note, say
from orchestrator.config.expand import expand_prose
from orchestrator.config.keys import Keys
from orchestrator.display.remedies import advised, worded
from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.model.team import Agent
from orchestrator.verbs.approvals import ListApprovals
from orchestrator.verbs.listing import FindSession
from orchestrator.verbs.sessions import Send, Start, Wait

_HELP = "/compact [INSTRUCTIONS], /context, /cost, /pin TEXT, /exit. Ctrl-C interrupts a turn; Ctrl-D leaves."


def welcome(env: Mapping[str, str], agent: Agent) -> None:
    if agent.welcome_message:
        say(expand_prose(agent.welcome_message, Keys(None, env).env_without).rstrip())
    for command in agent.commands:
        note(f"/{command.name}  {command.description}".rstrip())


def converse(session: str | Start, agent: Agent | None) -> None:
    """`session` is an id, or how to start one from the first message."""
    note(_HELP)
    taken = [f"/{command.name}" for command in agent.commands] if agent else []
    printer = live.Printer(False, chat=True)
    if isinstance(session, str):
        _catch_up(session, printer)
    while (text := _read(printer.asker.draft)) not in (None, "/exit", "/quit"):
        printer = live.Printer(False, announce=isinstance(session, Start), chat=True)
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


def _catch_up(session: str, printer: live.Printer) -> None:
    """Asks what the session waits for, and names what its background sub-agents do."""
    try:
        if o.call(ListApprovals(session=session)):
            if o.call(FindSession(session=session)).status != "idle":
                live.see_through(
                    o.transport(), Wait(session=session, live=True), printer, ask=True, owns=False
                )
            for request in o.call(ListApprovals(session=session)):
                note(advised(f"{request.agent} waits for you.", Remedy("approve", request.id)), "yellow")
    except SegueError as error:
        note(worded(error), "red")
    except typer.Exit:
        pass


def _read(draft: str) -> str | None:
    with contextlib.suppress(ImportError):
        import readline  # Importing it gives `input` line editing and history.

        readline.set_startup_hook(lambda: readline.insert_text(draft))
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

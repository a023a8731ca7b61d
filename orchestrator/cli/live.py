"""Showing a session as it works."""

import sys
from collections.abc import Callable
from dataclasses import asdict

import typer

from orchestrator.cli.output import Style, note, say_json, warn_full, write
from orchestrator.config.settings import Settings, context_warning, load_settings
from orchestrator.model.engine import Delta
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Approval
from orchestrator.model.text import one_line, visible
from orchestrator.queries.conversation import marker
from orchestrator.session import events as e
from orchestrator.verbs import sessions
from orchestrator.verbs.compaction import stage
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.follow import Observer, Result, Update, brief, follow

INTERRUPTED = 130


class Printer:
    """The session's own words go to standard output, and all else to standard error."""

    def __init__(self, session: str, as_json: bool) -> None:
        self.session = session
        self.replied = False
        self._out = sys.stderr if as_json else sys.stdout
        self._typed = ""
        self._before = 0
        """Characters in the open request's earlier replies."""
        self._open: int | None = None
        self._agents: dict[str, str] = {}
        self._warned: set[str] = set()

    def __call__(self, update: Update | Delta) -> None:
        if isinstance(update, Delta):
            # Text that starts in the middle is left for the whole reply to show.
            if update.offset == self._before + len(self._typed) and update.request == self._open:
                self._typed += update.text
                write(update.text, "", self._out, end="")
            return
        event = update.event
        if isinstance(event, e.ChildStarted):
            self._agents[event.child] = event.agent
        own = update.session == self.session
        if own:
            self._own(event)
        prefix = "" if own else f"  [{self._agents.get(update.session, update.session[:6])}] "
        lines = _progress(event)
        if isinstance(event, e.PromptFrozen):
            # Each new prompt of a session repeats what is still wrong.
            lines = [line for line in lines if prefix + line[0] not in self._warned]
            self._warned.update(prefix + text for text, _ in lines)
        for text, style in lines:
            self._end_line()
            note(prefix + text, style)

    def _own(self, event: e.Event) -> None:
        match event:
            case e.RequestSent(job=None):
                self._open, self._before = event.number, 0
            case e.ReplyReceived():
                text = event.reply.text
                if not text.startswith(self._typed):
                    self._end_line()
                if rest := text[len(self._typed) :]:
                    write(rest, "", self._out, end="")
                self._typed, self.replied = text, True
                self._end_line()
                if event.ongoing:
                    self._open, self._before = event.request, self._before + len(text)
            case e.RequestFailed():
                self._end_line()

    def _end_line(self) -> None:
        if self._typed:
            if not self._typed.endswith("\n"):
                write("", "", self._out)
            self._typed, self._open = "", None


def _progress(event: e.Event) -> list[tuple[str, Style]]:
    match event:
        case e.ReplyReceived():
            calls: list[tuple[str, Style]] = [
                (f"→ {call.name} {brief(call.arguments, 120)}", "cyan") for call in event.reply.calls
            ]
            return [*calls, (event.warning, "yellow")] if event.warning else calls
        case e.ToolFinished(result=result):
            lines = result.text.rstrip("\n").count("\n") + 1
            shown = one_line(result.text, 120) if result.error or lines == 1 else f"{lines:,} lines"
            return [(f"  {'✗' if result.error else '←'} {shown}", "red" if result.error else "dim")]
        case e.RequestFailed() if event.retry_in is not None:
            return [
                (f"{one_line(event.failure.message, 200)} Trying again in {event.retry_in:.3g} s.", "yellow")
            ]
        case e.PromptFrozen():
            return [(warning, "yellow") for warning in event.warnings]
        case e.TurnPaused() | e.TurnEnded():
            return []
    found = marker(event)
    return [(text, "dim") for text in (stage(event), found.text if found else None) if text]


def show_stages(update: Update | Delta) -> None:
    if isinstance(update, Update) and (text := stage(update.event)):
        note(text)


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def see_through(
    connection: Connection,
    printer: Printer,
    begin: Callable[[Observer], Result],
    *,
    ask: bool,
    owns: bool = True,
) -> Result:
    """Follows a turn, asking the user what it waits for. Ctrl-C interrupts the turn, if it is ours."""
    try:
        result = begin(printer)
        while ask and result.waiting_on and (waiting := connection.archive.info(result.waiting_on).approvals):
            approved, text = _ask(waiting[0])

            def answer(request: str = waiting[0]["id"], approved: bool = approved, text: str = text) -> None:
                try:
                    sessions.approve(connection, request, approved, text)
                except BadInput as error:
                    note(str(error), "yellow")

            result = follow(connection, result.session, printer, answer)
    except (KeyboardInterrupt, EOFError):
        note("")
        if owns and (reader := connection.archive.open()) and reader.head(printer.session):
            sessions.interrupt(connection, printer.session)
            note(f"Interrupted. `segue send {printer.session} TEXT` goes on.")
        raise typer.Exit(INTERRUPTED) from None
    return result


def _ask(request: Approval) -> tuple[bool, str]:
    if request["question"]:
        note(request["reason"], "bold")
        write("Answer (empty to decline): ", "", sys.stderr, end="")
        text = input().strip()
        return bool(text), text
    note(f"{request['tool']} {request['arguments']}", "bold")
    write(f"{visible(request['reason'])} Allow? [y/N, or say why not] ".lstrip(), "", sys.stderr, end="")
    text = input().strip()
    return text.lower() in ("y", "yes"), "" if text.lower() in ("y", "yes", "n", "no") else text


def _warn_if_full(connection: Connection, session: str) -> None:
    try:
        settings = load_settings(connection.home)
    except BadInput as error:
        # The turn's work is done, so a slip in the settings must not cost the caller its result.
        note(str(error), "yellow")
        settings = Settings()
    info = connection.archive.info(session)
    warn_full(session, info.tokens, info.window, context_warning(settings, info.tokens, info.window))


def exit_code(result: Result, own_turn: bool) -> int:
    if result.status == "waiting" or (own_turn and result.outcome == "interrupted"):
        return 3
    return {"refused": 2, "failed": 1}.get(result.outcome or "", 0)


def conclude(connection: Connection, result: Result, as_json: bool, *, own_turn: bool = True) -> None:
    """Prints how things stand, and exits with the code for it."""
    code = exit_code(result, own_turn)
    if result.reason:
        note(result.reason, "red" if code in (1, 2) else "yellow")
    if result.status != "running":
        _warn_if_full(connection, result.session)
    if as_json:
        say_json(asdict(result))
    raise typer.Exit(code)

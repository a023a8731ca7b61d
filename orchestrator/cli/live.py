"""Showing a session as it works."""

import sys
from contextlib import suppress
from dataclasses import asdict, replace

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import Style, note, say, say_json, warn_full, write
from orchestrator.cli.question import Asker
from orchestrator.display.remedies import advised, worded
from orchestrator.display.stages import QUEUED, stage
from orchestrator.model.errors import BadInput
from orchestrator.model.text import brief, one_line
from orchestrator.session import events as e
from orchestrator.verbs.approvals import Answer, ListApprovals
from orchestrator.verbs.compaction import Queued
from orchestrator.verbs.follow import Began, Crowded, Happened, Printed, Result, Wrote
from orchestrator.verbs.pages import marker
from orchestrator.verbs.sessions import Interrupt, Wait
from orchestrator.verbs.tabs import MarkPrinted
from orchestrator.verbs.verb import Transport, Update, Verb

INTERRUPTED = 130

_OUTPUT_LINES = 20
"""Of each burst of a running tool's output."""
_OUTPUT_WIDTH = 500


class Printer:
    """The session's own words go to standard output, and all else to standard error."""

    def __init__(self, as_json: bool, announce: bool = False, chat: bool = False) -> None:
        self.session: str | None = None
        self._announce, self.chat = announce, chat
        self.replied = False
        self.asker = Asker()
        self._out = sys.stderr if as_json else sys.stdout
        self._typed = ""
        self._before = 0
        """Characters in the open request's earlier replies."""
        self._open: int | None = None
        self._agents: dict[str, str] = {}
        self._warned: set[str] = set()
        self._unended: dict[tuple[str, str], str] = {}
        """By session and call, the line of output that has no end yet."""

    def __call__(self, update: Update) -> None:
        match update:
            case Began() if self.session is None:
                self.session = update.session
                if self._announce:
                    note(f"Session {update.session}")
            # Text that starts in the middle is left for the whole reply to show.
            case Wrote() if update.offset == self._before + len(self._typed) and update.request == self._open:
                self._typed += update.text
                write(update.text, "", self._out, end="")
            case Printed():
                self._printed(update)
            case Happened():
                self._happened(update)
            case Crowded():
                warn_full(update.session, update.tokens, update.window, update.level)
            case _:
                o.show_notices(update)

    def _printed(self, update: Printed) -> None:
        key = update.session, update.call
        *lines, rest = (self._unended.get(key, "") + update.text).split("\n")
        self._unended[key] = rest[-_OUTPUT_WIDTH:]
        if len(lines) > _OUTPUT_LINES:
            lines = ["…", *lines[-_OUTPUT_LINES:]]
        prefix = "" if update.session == self.session else f"  [{self._agents.get(key[0], key[0][:6])}] "
        for line in lines:
            # A progress bar draws itself again after each carriage return.
            note(f"{prefix}  │ " + line.rstrip("\r").rpartition("\r")[2][:_OUTPUT_WIDTH], "dim")

    def _happened(self, update: Happened) -> None:
        event = update.event
        if isinstance(event, e.ToolFinished):
            self._unended.pop((update.session, event.result.call), None)
        if isinstance(event, e.ChildStarted):
            self._agents[event.child] = event.agent
        own = update.session == self.session
        if own:
            self._own(event)
        prefix = "" if own else f"  [{self._agents.get(update.session, update.session[:6])}] "
        lines = _progress(event)
        if isinstance(event, e.PromptFrozen | e.FilesChanged):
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
            case e.RequestFailed(ahead=False):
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
        case e.ToolFinished(result=result) if result.denied:
            return [(f"  ⊘ denied: {one_line(result.text, 120)}", "yellow")]
        case e.ToolFinished(result=result):
            lines = result.text.rstrip("\n").count("\n") + 1
            shown = one_line(result.text, 120) if result.error or lines == 1 else f"{lines:,} lines"
            return [(f"  {'✗' if result.error else '←'} {shown}", "red" if result.error else "dim")]
        case e.RequestFailed(ahead=False) if event.retry_in is not None:
            return [
                (f"{one_line(event.failure.message, 200)} Trying again in {event.retry_in:.3g} s.", "yellow")
            ]
        case e.PromptFrozen():
            return [(warning, "yellow") for warning in event.warnings]
        case e.FilesChanged() if event.problem:
            return [(event.problem, "yellow")]
        case e.TurnPaused() | e.TurnEnded():
            return []
    found = marker(event)
    return [(text, "dim") for text in (stage(event), found.text if found else None) if text]


def show_stages(update: Update) -> None:
    if isinstance(update, Queued):
        note(QUEUED)
    elif isinstance(update, Happened) and (text := stage(update.event)):
        note(text)
    o.show_notices(update)


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def see_through(
    transport: Transport, verb: Verb[Result], printer: Printer, *, ask: bool, owns: bool = True
) -> Result:
    """Follows a turn, asking the user what it waits for. Ctrl-C interrupts the turn, if it is ours."""
    try:
        result = transport.call(verb, printer)
        while ask and result.waiting_on:
            waiting = transport.call(ListApprovals(session=result.waiting_on))
            if not waiting or waiting[0].session != result.waiting_on:
                break
            given, via = printer.asker.ask(waiting[0]), "chat" if printer.chat else "command"
            answer = Answer(request=waiting[0].id, via=via, top=result.session, live=True, **given._asdict())
            try:
                result = transport.call(answer, printer)
            except BadInput as error:
                note(worded(error), "yellow")
                result = transport.call(Wait(session=result.session, live=True), printer)
    except (KeyboardInterrupt, EOFError):
        note("")
        if owns and printer.session:
            with suppress(BadInput):  # It may not have reached the disk.
                transport.call(Interrupt(session=printer.session))
                note(f"Interrupted. `segue send {printer.session} TEXT` goes on.")
        raise typer.Exit(INTERRUPTED) from None
    finally:
        if printer.asker.draft and not printer.chat:
            note(f"You typed this, and it was not sent: {printer.asker.draft}", "yellow")
    return worded_result(result)


def worded_result(result: Result) -> Result:
    """With the command that helps, after its reason."""
    return replace(result, reason=advised(result.reason, result.remedy))


def exit_code(result: Result, own_turn: bool) -> int:
    if result.status == "waiting" or (own_turn and result.outcome == "interrupted"):
        return 3
    return {"refused": 2, "failed": 1}.get(result.outcome or "", 0)


def conclude(result: Result, as_json: bool, *, own_turn: bool = True) -> None:
    """Prints how things stand, and exits with the code for it."""
    code = exit_code(result, own_turn)
    if result.reason:
        note(result.reason, "red" if code in (1, 2) else "yellow")
    if as_json:
        say_json(asdict(result))
    raise typer.Exit(code)


def turn(verb: Verb[Result], printer: Printer, as_json: bool = False, detach: bool = False) -> None:
    """Carries out a verb that starts a turn, and exits with the code for how it went."""
    result = see_through(o.transport(), verb, printer, ask=interactive() and not as_json)
    if detach and not as_json:
        say(result.session)
    elif not as_json:
        o.call(MarkPrinted(session=result.session))
    conclude(result, as_json)

"""Printing a session's events and live text as they come."""

import sys
from typing import TextIO

from orchestrator.cli import options as o
from orchestrator.cli.approval_prompt import STYLES, Asker
from orchestrator.cli.output import Style, note, warn_full, write
from orchestrator.display.calls import diff_lines, headline, todo_lines, todos_after
from orchestrator.display.stages import stage
from orchestrator.model.items import Call, Message
from orchestrator.model.text import as_typed, brief, one_line
from orchestrator.model.tools import SANDBOX_NOTE, Note
from orchestrator.session import events as e
from orchestrator.verbs.run.follow import Began, Crowded, Happened, Printed, Thought, Wrote
from orchestrator.verbs.verb import Update

_OUTPUT_LINES = 20
"""Of each burst of a running tool's output."""
_OUTPUT_WIDTH = 500
_DIFF_LINES = 40


class Printer:
    """The session's own words go to standard output, and all else to standard error."""

    def __init__(self, as_json: bool, announce: bool = False, chat: bool = False) -> None:
        self.session: str | None = None
        self._announce, self.chat = announce, chat
        self.replied = False
        self.asker = Asker()
        self._as_json = as_json
        self._typed = ""
        self._before = 0
        """Characters in the open request's earlier replies."""
        self._open: int | None = None
        self._agents: dict[str, str] = {}
        self._warned: set[str] = set()
        self._unended: dict[tuple[str, str], str] = {}
        """By session and call, the line of output that has no end yet."""
        self._calls: dict[tuple[str, str], tuple[Call, bool]] = {}
        """Those that have no result yet, and whether each has others beside it."""
        self._reviewed: set[tuple[str, str]] = set()
        self._todos: dict[str, Note] = {}
        self._todos_changed = self._thinking = False

    @property
    def _out(self) -> TextIO:
        return sys.stderr if self._as_json else sys.stdout

    def __call__(self, update: Update) -> None:
        match update:
            case Began() if self.session is None:
                self.session = update.session
                if self._announce:
                    note(f"Session {update.session}")
            # Text that starts in the middle is left for the whole reply to show.
            case Wrote() | Thought() if (update.session, update.request) != (self.session, self._open):
                pass
            case Thought() if not self._typed and sys.stderr.isatty():
                self._thinking = not update.text.endswith("\n")
                for piece in update.text.splitlines(keepends=True):
                    write(piece.rstrip("\n"), "dim", sys.stderr, end="\n" * piece.endswith("\n"))
            case Wrote() if update.offset == self._before + len(self._typed):
                self._end_thought()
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
        if (known := self._calls.get(key)) and known[1]:
            prefix += f"  {headline(known[0], 24)}"
        for line in lines:
            # A progress bar draws itself again after each carriage return.
            note(f"{prefix}  │ " + line.rstrip("\r").rpartition("\r")[2][:_OUTPUT_WIDTH], "dim")

    def _happened(self, update: Happened) -> None:
        event = update.event
        self._end_thought()
        if isinstance(event, e.ChildStarted):
            self._agents[event.child] = event.agent
        own = update.session == self.session
        if own:
            self._own(event)
        prefix = "" if own else f"  [{self._agents.get(update.session, update.session[:6])}] "
        lines = [*self._about_calls(update.session, event), *_progress(event)]
        if isinstance(event, e.PromptFrozen | e.FilesChanged):
            # Each new prompt of a session repeats what is still wrong.
            lines = [line for line in lines if prefix + line[0] not in self._warned]
            self._warned.update(prefix + text for text, _ in lines)
        for text, style in lines:
            self._end_line()
            note(prefix + text, style)

    def _about_calls(self, session: str, event: e.Event) -> list[tuple[str, Style]]:
        lines: list[tuple[str, Style]] = []
        match event:
            case e.ReplyReceived(reply=reply):
                self._calls |= {(session, call.id): (call, len(reply.calls) > 1) for call in reply.calls}
                for call in reply.calls:
                    said = headline(call) if self.chat else f"{call.name} {brief(call.arguments, 120)}"
                    lines.append((f"→ {said}", "cyan"))
            case e.ApprovalRequested() if sys.stdin.isatty():
                self._reviewed.add((session, event.call))
            case e.NoteWritten() if session == self.session and event.note.kind == "todo":
                todos_after(self._todos, event.note)
                self._todos_changed = True
            case e.ToolFinished(result=result):
                self._unended.pop(key := (session, result.call), None)
                made, parallel = self._calls.pop(key, (None, False))
                label = f"{headline(made, 40)}: " if made and parallel else ""
                if self._todos_changed and session == self.session:
                    self._todos_changed = False
                    return [(f"  {line}", "") for line in todo_lines(self._todos.values())]
                if made and not result.error and key not in self._reviewed:
                    lines += [(f"  {text[:_OUTPUT_WIDTH]}", STYLES[role]) for text, role in diff_lines(made)]
                    if len(lines) > _DIFF_LINES:
                        lines[_DIFF_LINES:] = [(f"  … {len(lines) - _DIFF_LINES:,} more lines", "dim")]
                self._reviewed.discard(key)
                count = result.text.rstrip("\n").count("\n") + 1
                shown = one_line(result.text, 120) if result.error or count == 1 else f"{count:,} lines"
                if result.denied:
                    return [(f"  ⊘ denied: {label}{shown}", "yellow")]
                lines.append(
                    (f"  {'✗' if result.error else '←'} {label}{shown}", "red" if result.error else "dim")
                )
                notes = [it for it in result.text[-2000:].split("\n")[1:] if it.startswith(SANDBOX_NOTE)]
                lines += [(f"  {it}", "yellow") for it in notes]
        return lines

    def _end_thought(self) -> None:
        if self._thinking:
            self._thinking = False
            note("", "")

    def _own(self, event: e.Event) -> None:
        match event:
            case e.MessageAdded(message=message) if self.chat and message.origin in ("user", "child"):
                self._end_line()
                print_message(message)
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
            return [(event.warning, "yellow")] if event.warning else []
        case e.RequestFailed(ahead=False) if event.retry_in is not None:
            return [
                (f"{one_line(event.failure.message, 200)} Trying again in {event.retry_in:.3g} s.", "yellow")
            ]
        case e.PromptFrozen():
            return [(warning, "yellow") for warning in event.warnings]
        case e.FilesChanged() if event.problem:
            return [(event.problem, "yellow")]
        case e.TurnPaused() | e.TurnEnded() | e.Rewound():
            return []
    from orchestrator.verbs.read.pages import marker  # Not before the first request is on its way.

    found = marker(event)
    return [(text, "dim") for text in (stage(event), found.text if found else None) if text]


def print_message(message: Message) -> None:
    if message.origin == "child":
        note(f"[Report] {one_line(message.text, 400)}")
        return
    typed, attached = as_typed(message.text)
    lines = typed.split("\n")
    if len(lines) > _OUTPUT_LINES:
        lines[_OUTPUT_LINES:] = [f"… {len(lines) - _OUTPUT_LINES:,} more lines"]
    note("\n> " + "\n  ".join(lines), "bold")
    for name in attached:
        note(f"  attached {name}")

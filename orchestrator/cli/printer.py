"""`Printer` prints a session's replies, tool calls and progress to the terminal as they happen."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, assert_never

from orchestrator.cli import options as o
from orchestrator.cli.approval_prompt import TerminalPrompt
from orchestrator.cli.output import ROLE_STYLES, Style, note, warn_full, write
from orchestrator.config.core_tools import CORE_TOOLS
from orchestrator.display import events as d
from orchestrator.display.calls import headline, todo_lines
from orchestrator.display.diffs import edit_lines, patch_lines
from orchestrator.display.items import Passage
from orchestrator.display.projection import Projection, SessionUpdate
from orchestrator.model.items import Message, Reply
from orchestrator.model.text import as_typed, brief, one_line, visible
from orchestrator.model.tools import SANDBOX_NOTE
from orchestrator.transcripts.contract import Marker
from orchestrator.transcripts.display import split_patches
from orchestrator.verbs.run.follow import Began, Crowded
from orchestrator.verbs.verb import Update

if TYPE_CHECKING:
    from orchestrator.cli.markdown import MarkdownPrinter

_OUTPUT_LINES = 20
"""The most lines that are shown of one burst of a tool's output."""
_OUTPUT_WIDTH = 500
_DIFF_LINES = 40
_RESULT_WIDTH = 120
_EXIT_STATUS = re.compile(r"(?m)^\[[^\n]{0,80}exit status \d+\]$")
_Lines = Iterator[tuple[str, Style]]


class Printer:
    """The session's own replies go to standard output, and everything else to standard error."""

    def __init__(
        self,
        as_json: bool,
        announce: bool = False,
        chat: bool = False,
        markdown: "MarkdownPrinter | None" = None,
    ) -> None:
        self._markdown = markdown
        self.session: str | None = None
        self.replied = False
        self.hides_failed_compaction = False
        """Set while a command waits for a compaction, because that command reports a failure itself."""
        self.asker = TerminalPrompt()
        self._as_json, self._announce, self._chat = as_json, announce, chat
        self._projections = defaultdict[str, Projection](Projection)
        self._agents: dict[str, str] = {}
        self._todos: list[str] = []
        """The latest todo list, which is printed in place of the result of the call that changed it."""
        self._reply_piece = self._thinking_piece = ""
        """The last piece that was printed of the reply, or the thinking, that is streaming."""

    def __call__(self, update: Update) -> None:
        if isinstance(update, SessionUpdate):
            own = update.session == self.session
            prefix = "" if own else f"  [{self._agents.get(update.session, update.session[:6])}] "
            for event in self._projections[update.session].apply(update):
                for text, style in self._draw(event, own):
                    self._end_thinking()
                    if not self._markdown:  # Its draft stays below these lines.
                        self._end_reply()
                    note(prefix + text, style)
        elif isinstance(update, Began) and self.session is None:
            self.session = update.session
            if self._announce:
                note(f"Session {update.session}")
        elif isinstance(update, Crowded):
            warn_full(update.session, update.tokens, update.window, update.level)
        else:
            o.show_notices(update)

    def _draw(self, event: d.DisplayEvent, own: bool) -> _Lines:
        """Prints the session's own text, and yields the lines of progress that any session adds."""
        match event:
            case d.TextAdded() if own:
                self._end_thinking()
                self._write_reply(event.text)
            case d.ThinkingAdded() if own and not self._reply_piece and sys.stderr.isatty():
                self._thinking_piece = event.text
                for piece in event.text.splitlines(keepends=True):
                    write(piece.rstrip("\n"), "dim", sys.stderr, end="\n" * piece.endswith("\n"))
            case Reply() | d.TextDiscarded() | d.TurnStopped() if own:
                self.replied |= isinstance(event, Reply)
                self._end_thinking()
                self._end_reply()
            case Message(origin="user" | "child") if own and self._chat:
                self._end_reply()
                print_message(event)
            case Message(origin="notice") if event.text.startswith(SANDBOX_NOTE):
                yield event.text, "yellow"
            case d.CallRequested(open=d.TrackedCall(call=call)):
                yield (
                    f"→ {headline(call) if self._chat else f'{call.name} {brief(call.arguments, 120)}'}",
                    "cyan",
                )
            case d.CallOutput():
                yield from _output_lines(event)
            case d.TodosChanged() if own:
                self._todos = todo_lines(event.todos)
            case d.CallFinished() if own and self._todos:
                todos, self._todos = self._todos, []
                yield from ((f"  {line}", "") for line in todos)
            case d.CallFinished():
                yield from _result_lines(event)
            case d.SubAgentStarted():
                self._agents[event.session] = event.agent
            case Marker(kind="rewind"):
                pass  # The command that rewinds prints a fuller report.
            case Marker(kind="compaction failed") if own and self.hides_failed_compaction:
                pass
            case d.Retrying() | Marker(kind="warning"):
                yield event.text, "yellow"
            case d.CompactionStage() | Marker():
                yield event.text, "dim"
            case (
                Message()
                | Reply()
                | d.TextAdded()
                | d.ThinkingAdded()
                | d.TextDiscarded()
                | d.CallStarted()
                | d.TodosChanged()
                | d.TurnStopped()
            ):
                pass
            case _:
                assert_never(event)

    def _write_reply(self, text: str) -> None:
        self._reply_piece = text
        if self._markdown:
            self._markdown.add(text)
        else:
            write(text, "", sys.stderr if self._as_json else sys.stdout, end="")

    def _end_reply(self) -> None:
        if self._markdown:
            self._markdown.finish()
        elif self._reply_piece and not self._reply_piece.endswith("\n"):
            self._write_reply("\n")
        self._reply_piece = ""

    def _end_thinking(self) -> None:
        if self._thinking_piece and not self._thinking_piece.endswith("\n"):
            note("", "")
        self._thinking_piece = ""


def _output_lines(event: d.CallOutput) -> _Lines:
    label = f"  {headline(event.open.call, 24)}" if event.open and event.open.parallel else ""
    for line in ["…"] * (len(event.lines) > _OUTPUT_LINES) + [*event.lines[-_OUTPUT_LINES:]]:
        # A progress bar redraws itself after each carriage return.
        yield f"{label}  │ " + line.rstrip("\r").rpartition("\r")[2][:_OUTPUT_WIDTH], "dim"


def _result_lines(event: d.CallFinished) -> _Lines:
    result, made = event.result, event.open
    # An approval prompt on this terminal has shown the diff already.
    if made and not result.error and not (made.approval and sys.stdin.isatty()):
        yield from _diff_lines(edit_lines(made.call))
    label = f"{headline(made.call, 40)}: " if made and made.parallel else ""
    count = result.text.rstrip("\n").count("\n") + 1
    shown = _result_line(result.text) if result.error or count == 1 else f"{count:,} lines"
    if result.denied:
        yield f"  ⊘ denied: {label}{shown}", "yellow"
        return
    yield f"  {'✗' if result.error else '←'} {label}{shown}", "red" if result.error else "dim"
    yield from (
        (f"  {it}", "yellow") for it in result.text[-20_000:].split("\n")[1:] if it.startswith(SANDBOX_NOTE)
    )
    if result.name in (CORE_TOOLS | {"wait_for"}) - {"recall"}:  # It may be a sub-agent's report.
        yield from _patches_in(result.text)


def _result_line(text: str) -> str:
    """Returns the start of a result, or the end of a command's output, since that says why it failed."""
    if not (statuses := [*_EXIT_STATUS.finditer(text)]):
        return one_line(text, _RESULT_WIDTH)
    line = " ".join(visible(text[: statuses[-1].end()][-2000:]).split())
    return line if len(line) <= _RESULT_WIDTH else "… " + line[-_RESULT_WIDTH:].partition(" ")[2]


def _diff_lines(diff: Iterator[Passage]) -> _Lines:
    yield from ((f"  {text[:_OUTPUT_WIDTH]}", ROLE_STYLES[role]) for text, role in islice(diff, _DIFF_LINES))
    if hidden := sum(1 for _ in diff):
        yield f"  … {hidden:,} more lines", "dim"


def _patches_in(report: str) -> _Lines:
    for part, is_patch in split_patches(report):
        if is_patch:
            yield from _diff_lines(patch_lines(part))


def print_message(message: Message) -> None:
    if message.origin == "child":
        prose = " ".join(part for part, is_patch in split_patches(message.text) if not is_patch)
        note(f"[Report] {one_line(prose, 400)}")
        for line in _patches_in(message.text):
            note(*line)
        return
    typed, attached = as_typed(message.text)
    lines = typed.split("\n")
    if len(lines) > _OUTPUT_LINES:
        lines[_OUTPUT_LINES:] = [f"… {len(lines) - _OUTPUT_LINES:,} more lines"]
    note("\n> " + "\n  ".join(lines), "bold")
    for name in attached:
        note(f"  attached {name}")

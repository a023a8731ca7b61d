"""`Projection` turns one session's log events and streamed text into the events that front ends draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import assert_never

from orchestrator.display import events as d
from orchestrator.model.items import Message, Reply, Thinking, ToolResult
from orchestrator.model.text import one_line
from orchestrator.model.tools import Note
from orchestrator.session import events as e
from orchestrator.session.rewinding import overwritten_warning
from orchestrator.transcripts.contract import Marker
from orchestrator.verbs.read.pages import Row, rows_of
from orchestrator.verbs.run.follow import Happened, Printed, Thought, Wrote

QUEUED = "Queued for the session's next safe point…"
OUTPUT_TAIL = 20_000
SessionUpdate = Happened | Wrote | Thought | Printed


@dataclass(frozen=True)
class _Streamed:
    """The text that has arrived for one request. Pieces may repeat, or be missing."""

    request: int = 0
    text: str = ""
    start: int = 0
    """The offset from which no piece is missing."""
    end: int = 0

    def add(self, piece: Wrote | Thought) -> "_Streamed":
        if piece.request < self.request:
            return self
        old = self if piece.request == self.request else _Streamed(piece.request)
        end = piece.offset + len(piece.text)
        if piece.offset > old.end:
            return _Streamed(piece.request, f"{old.text}… {piece.text}", piece.offset, end)
        return replace(old, text=old.text + piece.text[old.end - piece.offset :], end=max(end, old.end))

    def after(self, offset: int) -> str:
        return self.text[max(0, len(self.text) - (self.end - offset)) :]

    def continuation(self, request: int | None, offset: int) -> str:
        """Returns the request's text after `offset`, or nothing if a piece of that is missing."""
        return self.after(offset) if request == self.request and self.start <= offset else ""


class Projection:
    """A front end that can only append draws what `apply` returns. One that redraws also reads `draft`,
    `activity` and `tail`. Streamed text may arrive before or after the events that it belongs to.
    """

    def __init__(self) -> None:
        self.calls: dict[str, d.TrackedCall] = {}
        self._call_count = 0
        self._output: dict[str, str] = {}
        """The end of each call's output, with the call that printed last at the end."""
        self._request: int | None = None
        self._answered = 0
        self._offset = 0
        """The characters in the open request's earlier replies. An external agent gives several."""
        self._text, self._thinking = _Streamed(), _Streamed()
        self._sent_text = self._sent_thinking = ""
        self._stage = ""
        self._summaries: dict[int, str] = {}
        """The stage of each open summary request. They run at once, and the oldest is shown."""
        self._todos: dict[str, Note] = {}
        self._warned: set[str] = set()

    @property
    def draft(self) -> str:
        """The reply that is being written, with an ellipsis where pieces were missed."""
        if self._text.request <= self._answered:
            return ""
        return self._text.after(self._offset if self._text.request == self._request else 0)

    @property
    def activity(self) -> str:
        """What the session is doing, in a few words."""
        names = ", ".join(dict.fromkeys(each.call.name for each in self.calls.values()))
        return next(iter(self._summaries.values()), f"Running {names}…" if names else self._stage)

    @property
    def tail(self) -> str:
        """The output of the open call that printed last, or else the model's thinking so far."""
        thinking = self._thinking.text if self._thinking.request == self._request else ""
        return next((self._output[id] for id in reversed(self._output) if id in self.calls), thinking)

    def apply(self, update: SessionUpdate) -> list[d.DisplayEvent]:
        match update:
            case Happened():
                return [*self._event(update.session, update.seq, update.event)]
            case Wrote():
                self._text = self._text.add(update)
            case Thought():
                self._thinking = self._thinking.add(update)
            case Printed():
                before = self._output.pop(update.call, "")
                self._output[update.call] = tail = (before + update.text)[-OUTPUT_TAIL:]
                *lines, _ = (before.rpartition("\n")[2] + update.text).split("\n")
                return [d.CallOutput(self.calls.get(update.call), tuple(lines), tail)]
            case _:
                assert_never(update)
        return [*self._new_text()]

    def apply_row(self, row: Row) -> list[d.DisplayEvent]:
        """Projects a row of a stored conversation, as if it had just happened."""
        match row:
            case Reply():
                return [*self._reply(row)]
            case ToolResult():
                self._output.pop(row.call, None)
                return [d.CallFinished(self.calls.pop(row.call, None), row)]
            case Marker(kind="warning"):
                # Each new prompt and each checkpoint repeats what is still wrong.
                repeated = row.text in self._warned
                self._warned.add(row.text)
                return [] if repeated else [row]
            case Message() | Marker():
                return [row]
            case _:
                assert_never(row)

    def _event(self, session: str, seq: int, event: e.Event) -> Iterator[d.DisplayEvent]:
        rows = rows_of(event)
        if stage := _compaction_stage(event):
            self._stage = stage
            yield d.CompactionStage(stage)
        match event:
            case e.RequestSent(job=None):
                yield from self._discard_text()
                self._request, self._offset, self._stage = event.number, 0, "Thinking…"
                self._sent_text = self._sent_thinking = ""
                self.calls, self._summaries = {}, {}
                yield from self._new_text()
            case e.RequestSent(ahead=False):
                self._summaries[event.number] = self._stage
            case e.SummaryReceived():
                self._summaries.pop(event.request, None)
            case e.ReplyReceived(ongoing=True):
                self._request, self._offset = event.request, self._offset + len(event.reply.text)
            case e.ReplyReceived():
                self._request, self._answered, self._stage = None, event.request, ""
            case e.RequestFailed(ahead=False):
                self._request, self._answered = None, max(self._answered, event.request)
                self._summaries.pop(event.request, None)
                yield from self._discard_text()
                if event.retry_in is not None:
                    self._stage = (
                        f"Retrying in {event.retry_in:.3g} s: {one_line(event.failure.message, 200)}"
                    )
                    yield d.Retrying(self._stage)
            case e.ApprovalRequested() if event.call in self.calls:
                self.calls[event.call] = replace(self.calls[event.call], approval=seq, answered=False)
            case e.ApprovalAnswered() if event.call in self.calls:
                self.calls[event.call] = replace(self.calls[event.call], answered=True)
            case e.ToolStarted() if event.call in self.calls:
                yield d.CallStarted(self.calls[event.call])
            case e.NoteWritten(note=note) if note.kind == "todo":
                self._todos[note.key] = note
                yield d.TodosChanged(tuple(each for each in self._todos.values() if each.status != "deleted"))
            case e.ChildStarted():
                yield d.SubAgentStarted(event.child, event.called)
            case e.FilesChanged():
                warnings = event.problem, overwritten_warning(event.overwritten, session)
                rows.extend(Marker("warning", it) for it in warnings if it)
            case e.CompactionFailed():
                self._stage, self._summaries = "", {}
            case e.TurnEnded() | e.TurnPaused():
                self._stage, self._summaries = "", {}
                yield d.TurnStopped(next((row for row in rows if isinstance(row, Marker)), None))
                return
        for row in rows:
            yield from self.apply_row(row)

    def _new_text(self) -> Iterator[d.DisplayEvent]:
        """Text that follows a missing piece is held back, and is sent with the complete reply."""
        if thinking := self._thinking.continuation(self._request, len(self._sent_thinking)):
            self._sent_thinking += thinking
            yield d.ThinkingAdded(thinking)
        if text := self._text.continuation(self._request, self._offset + len(self._sent_text)):
            self._sent_text += text
            yield d.TextAdded(text)

    def _discard_text(self) -> Iterator[d.DisplayEvent]:
        if self._sent_text:
            self._sent_text = ""
            yield d.TextDiscarded()

    def _reply(self, reply: Reply) -> Iterator[d.DisplayEvent]:
        thinking = "".join(block.readable for block in reply.blocks if isinstance(block, Thinking))
        if rest := thinking[len(self._sent_thinking) :]:
            yield d.ThinkingAdded(rest)
        if not reply.text.startswith(self._sent_text):
            yield from self._discard_text()
        if rest := reply.text[len(self._sent_text) :]:
            yield d.TextAdded(rest)
        self._sent_text = self._sent_thinking = ""
        yield reply
        for call in (calls := reply.calls):
            self._call_count += 1
            self.calls[call.id] = d.TrackedCall(self._call_count, call, parallel=len(calls) > 1)
            yield d.CallRequested(self.calls[call.id])


def _compaction_stage(event: e.Event) -> str | None:
    match event:
        case e.CompactionStarted():
            return "Extracting context…"
        case e.RequestSent() if event.label and not event.ahead:
            return f"{event.label}…"
        case e.SummaryReceived() if event.problem:
            return event.problem
        case e.ContextRewritten() if event.rewrite.kind == "compaction":
            return "Finalizing compacted context…"
    return None

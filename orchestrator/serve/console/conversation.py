"""This module draws a conversation with the export's sections, and follows one as it goes on."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import assert_never

from markupsafe import Markup

from orchestrator.display import events as d
from orchestrator.display.diffs import edit_lines
from orchestrator.display.projection import Projection, SessionUpdate
from orchestrator.model.items import Call, Image, Message, Reply
from orchestrator.model.text import as_typed, utf8, visible
from orchestrator.serve.console.templating import link, moment
from orchestrator.transcripts.contract import Line, Marker
from orchestrator.transcripts.rendering import verbatim
from orchestrator.transcripts.sections import Sections, answers_in, details, label, prose
from orchestrator.verbs.read.pages import Page, Row
from orchestrator.verbs.run.follow import Happened

_DIFF_LINES = 30


@dataclass(frozen=True)
class SessionLine(Line):
    session: str = ""
    """The session that has the event. A fork shows its source's too."""


def _image_address(line: Line, image: Image) -> str:
    assert isinstance(line, SessionLine)
    return f"/sessions/{line.session}/images/{line.seq}/{image.blob}"


def _rewind_data(content: Row) -> Markup:
    """Lets the browser mark the sections that a later rewind took back."""
    if isinstance(content, Marker) and content.back_to is not None:
        return Markup(' data-back-to="{}"').format(content.back_to)
    return Markup(" data-pin" * (isinstance(content, Message) and content.origin == "pin"))


@dataclass
class ConsoleSections(Sections):
    open_calls: Mapping[str, str] = field(default_factory=dict)
    """The state of each call that may still get its result."""

    def section(self, line: Line, kind: str, inside: str) -> str:
        """Its id lets the browser update it in place, and so never show it twice."""
        assert isinstance(line, SessionLine)
        id = f"e-{line.session}-{line.seq}"
        if isinstance(line.content, Marker):  # An event can have several.
            id += f"-{zlib.crc32(utf8(line.content.text)):x}"
        return Markup(
            '<section id="{id}" class="{kind}" data-session="{line.session}" data-seq="{line.seq}"{data}>'
            "{speaker}"
            '<a class="inspect" href="{debug}" aria-label="Inspect event {line.seq}">{line.seq}</a>'
            "{inside}</section>"
        ).format(
            id=id,
            kind=kind.split()[0],
            line=line,
            data=_rewind_data(line.content),
            speaker=Markup('<h2 class="unseen">Assistant</h2>' * isinstance(line.content, Reply)),
            debug=link(f"/sessions/{line.session}/debug", event=line.seq),
            inside=Markup(inside),
        )

    def heading(self, name: str, line: Line) -> str:
        return "" if isinstance(line.content, Reply) else f"<h2>{label(name)} {moment(line.at)}</h2>"

    def message(self, message: Message) -> str:
        typed, names = as_typed(message.text)
        attached = details("", "Attached", ", ".join(names), verbatim(message.text[len(typed) :].strip()))
        return super().message(message.model_copy(update={"text": typed})) + attached * bool(names)

    def call(self, call: Call, state: str, result: str) -> str:
        """An edit's diff is in view without a click, unless it was not made."""
        if state not in ("done", "running") or not (lines := list(islice(edit_lines(call), _DIFF_LINES + 1))):
            return super().call(call, state, result)
        if call.name == "write_file":  # The call does not have the lines that it replaced.
            lines = [("The whole file becomes:", "label"), *((line[1:], "text") for line, _ in lines)]
        lines[_DIFF_LINES:] = [("… Open the call for the rest.", "quiet")] * (len(lines) > _DIFF_LINES)
        drawn = Markup().join(
            Markup('<span class="{}">{}</span>').format(role, visible(it)) for it, role in lines
        )
        return f'{super().call(call, state, result)}<div class="diff">{drawn}</div>'

    def unanswered(self, call: Call) -> tuple[str, str]:
        return (self.open_calls[call.id], "") if call.id in self.open_calls else super().unanswered(call)


def drawn(lines: Sequence[SessionLine], open_calls: Mapping[str, str] = {}) -> Markup:
    return Markup("\n".join(section for _, section in ConsoleSections(_image_address, open_calls).of(lines)))


def lines_of(page: Page) -> list[SessionLine]:
    projection = Projection()
    return [
        SessionLine(place.seq, place.at, shown, session=place.session)
        for row, place in zip(page.rows, page.places, strict=True)
        for shown in _rows(projection.apply_row(row))
    ]


def _rows(events: Sequence[d.DisplayEvent]) -> Iterator[Row]:
    for event in events:
        match event:
            case Message() | Reply() | Marker():
                yield event
            case d.CallFinished():
                yield event.result
            case d.TurnStopped():
                yield from filter(None, [event.marker])
            case (
                d.TextAdded()
                | d.ThinkingAdded()
                | d.TextDiscarded()
                | d.CallRequested()
                | d.CallStarted()
                | d.CallOutput()
                | d.TodosChanged()
                | d.SubAgentStarted()
                | d.CompactionStage()
                | d.Retrying()
            ):
                pass  # These are in the projection's draft, activity and tail.
            case _:
                assert_never(event)


def open_reply(lines: Sequence[Line]) -> tuple[int, list[Call]]:
    """Returns the last reply's position and its calls that have no result. With none, it returns the end."""
    answers = answers_in(lines)
    for at in range(len(lines) - 1, -1, -1):
        if isinstance(reply := lines[at].content, Reply):
            calls = [
                it for n, it in enumerate(reply.blocks) if isinstance(it, Call) and (at, n) not in answers
            ]
            return (at, calls) if calls else (len(lines), [])
    return len(lines), []


def resume_point(lines: Sequence[SessionLine]) -> int:
    """Returns the event after which a stream must begin, so that it has all that can still change."""
    at, calls = open_reply(lines)
    return lines[at].seq - 1 if calls else lines[-1].seq if lines else 0


def _waits(open: d.TrackedCall) -> bool:
    return bool(open.approval and not open.answered) or open.call.name == "wait_for"


class Follower:
    """Turns a session's updates into the sections that are new or have changed."""

    def __init__(self, after: int) -> None:
        self.projection, self.cursor = Projection(), after
        self.lines: list[SessionLine] = []
        self._changed = False

    def apply(self, update: SessionUpdate) -> None:
        events = self.projection.apply(update)
        if isinstance(update, Happened):
            self.lines += (
                SessionLine(update.seq, update.at, it, session=update.session) for it in _rows(events)
            )
            self._changed = True

    def sections(self) -> str:
        """Moves the cursor past those that cannot change any more."""
        if not (self._changed and self.lines):
            return ""
        states = {id: "waiting" if _waits(it) else "running" for id, it in self.projection.calls.items()}
        found, self.cursor, self._changed = drawn(self.lines, states), resume_point(self.lines), False
        self.lines = self.lines[open_reply(self.lines)[0] :]
        return str(found)

    def draft(self) -> dict[str, str]:
        projection = self.projection
        text = prose(projection.draft) if projection.draft else ""
        tail = "" if text else "\n".join(it.rpartition("\r")[2] for it in projection.tail.splitlines()[-12:])
        activity = "" if projection.calls else projection.activity  # Each open call shows its own state.
        return {"text": text, "tail": visible(tail), "activity": visible(activity)}

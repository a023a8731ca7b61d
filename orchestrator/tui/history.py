"""A conversation read from its end, a page at a time, so that its length costs nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eventstore.records import Stored
from orchestrator.display.stages import stage
from orchestrator.model.items import Item, Result
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive
from orchestrator.queries.conversation import item_of, marker
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.transcripts.contract import Marker

Row = Item | Marker
PAGE = 24
_BATCH = 64


def rows_of(event: e.Event) -> list[Row]:
    match event:
        case e.ContextRewritten(rewrite=rewrite) if rewrite.briefing:
            more: list[Row] = [rewrite.briefing]
        case e.PromptFrozen():
            more = [Marker("warning", warning) for warning in event.warnings]
        case e.ReplyReceived() if event.warning:
            more = [Marker("warning", event.warning)]
        case _:
            more = []
    return [*filter(None, (item_of(event), marker(event))), *more]


class History:
    """The rows up to one event, with those of the sessions that it was forked or merged from."""

    def __init__(self, archive: Archive, session: str, upto: int) -> None:
        self._archive = archive
        self._rows = self._backwards(session, upto, {})
        self._next: Row | None = None

    @property
    def more(self) -> bool:
        return self._next is not None

    def page(self) -> list[Row]:
        """The rows before the last page's, oldest first. A result is never parted from its call."""
        page: list[Row] = []
        self._next = self._next or next(self._rows, None)
        unmatched = False
        while self._next and (len(page) < PAGE or (unmatched and len(page) < PAGE * 20)):
            page.append(self._next)
            if not isinstance(self._next, Marker):
                unmatched = isinstance(self._next, Result)
            self._next = next(self._rows, None)
        return page[::-1]

    def _backwards(self, stream: str, upto: int, held: Mapping[str, int]) -> Iterator[Row]:
        """`held` gives the events that an earlier part of the conversation shows already."""
        floor = held.get(stream, 0)
        for end in range(upto, floor, -_BATCH):
            for stored in reversed(self._archive.reader.events(stream, max(floor, end - _BATCH), end)):
                if stored.type == "request_sent":
                    continue
                event = decode(stored)
                yield from reversed(rows_of(event))
                if isinstance(event, e.ContextAdopted):
                    earlier = dict(held)
                    self._hold(stream, stored.seq - 1, earlier)
                    yield from self._backwards(event.source, event.at, earlier)

    def _hold(self, stream: str, upto: int, held: dict[str, int]) -> None:
        if upto <= (floor := held.get(stream, 0)):
            return
        held[stream] = upto
        for stored in self._archive.reader.scan(stream, ["context_adopted"], floor, upto):
            if isinstance(event := decode(stored), e.ContextAdopted):
                self._hold(event.source, event.at, held)


@dataclass(frozen=True)
class Progress:
    """What a session is in the middle of, as its latest events tell."""

    seq: int = 0
    answered: int = 0
    """The last request whose streamed text has been replaced by a reply, or came to nothing."""
    doing: str = ""
    summaries: tuple[tuple[int, str], ...] = ()
    """Those that are asked for, by request. They run at once, so the first that is left tells the most."""

    def after(self, event: e.Event) -> "Progress":
        answered, doing = self.answered, stage(event) or self.doing
        summaries = self.summaries
        match event:
            case e.RequestSent(job=None):
                doing = "Thinking…"
            case e.RequestSent():
                summaries += ((event.number, doing),)
            case e.SummaryReceived():
                summaries = tuple(each for each in summaries if each[0] != event.request)
            case e.ReplyReceived():
                names = ", ".join(dict.fromkeys(call.name for call in event.reply.calls))
                answered, doing = event.request, f"Running {names}…" if names else ""
            case e.RequestFailed():
                answered = max(answered, event.request)
                summaries = tuple(each for each in summaries if each[0] != event.request)
                if event.retry_in is not None:
                    doing = f"Trying again in {event.retry_in:.3g} s: {one_line(event.failure.message, 200)}"
            case e.TurnEnded() | e.CompactionFailed():
                doing, summaries = "", ()
        doing = summaries[0][1] if summaries else doing
        return replace(self, answered=answered, doing=doing, summaries=summaries)


def advance(progress: Progress, events: Sequence[Stored]) -> tuple[Progress, list[Row]]:
    rows = []
    for stored in events:
        event = decode(stored)
        progress = replace(progress.after(event), seq=stored.seq)
        rows += rows_of(event)
    return progress, rows


def latest(archive: Archive, session: str) -> tuple[History, list[Row], Progress]:
    head = archive.reader.head(session)
    seq = head.seq if head else 0
    history = History(archive, session, seq)
    progress, _ = advance(Progress(), archive.reader.events(session, max(0, seq - _BATCH), seq))
    return history, history.page(), progress

"""What a session has said lately, and what it is in the middle of."""

from dataclasses import dataclass, replace

from orchestrator.display.stages import stage
from orchestrator.model.text import one_line
from orchestrator.session import events as e
from orchestrator.verbs.read.conversation import ReadLog
from orchestrator.verbs.read.pages import Page, ReadPage, Row, rows_of
from orchestrator.verbs.verb import Transport

_RECENT = 64


@dataclass(frozen=True)
class Progress:
    """What a session is in the middle of, as its latest events tell."""

    seq: int = 0
    answered: int = 0
    """The last request whose streamed text has been replaced by a reply, or came to nothing."""
    doing: str = ""
    summaries: tuple[tuple[int, str], ...] = ()
    """Those that are asked for, by request. They run at once, so the first that is left tells the most."""
    under_way: tuple[int | str, ...] = ()
    """The request that is being answered, or the calls that have no result."""

    def after(self, event: e.Event) -> "Progress":
        answered, doing = self.answered, stage(event) or self.doing
        summaries, under_way = self.summaries, self.under_way
        match event:
            case e.RequestSent(job=None):
                doing, under_way = "Thinking…", (event.number,)
            case e.RequestSent(ahead=False):
                summaries += ((event.number, doing),)
            case e.SummaryReceived():
                summaries = tuple(each for each in summaries if each[0] != event.request)
            case e.ReplyReceived():
                names = ", ".join(dict.fromkeys(call.name for call in event.reply.calls))
                answered, doing = event.request, f"Running {names}…" if names else ""
                under_way = tuple(call.id for call in event.reply.calls)
            case e.ToolFinished():
                under_way = tuple(each for each in under_way if each != event.result.call)
                doing = doing if under_way else ""
            case e.RequestFailed(ahead=False):
                answered = max(answered, event.request)
                summaries = tuple(each for each in summaries if each[0] != event.request)
                if event.retry_in is not None:
                    doing = f"Trying again in {event.retry_in:.3g} s: {one_line(event.failure.message, 200)}"
            case e.TurnEnded() | e.CompactionFailed():
                doing, summaries = "", ()
        doing = summaries[0][1] if summaries else doing
        return replace(self, answered=answered, doing=doing, summaries=summaries, under_way=under_way)


def advance(transport: Transport, session: str, progress: Progress, count: int) -> tuple[Progress, list[Row]]:
    rows = []
    for each in transport.call(ReadLog(session=session, after=progress.seq, limit=count)).events:
        progress = replace(progress.after(each.event), seq=each.seq)
        rows += rows_of(each.event)
    return progress, rows


def latest(transport: Transport, session: str) -> tuple[Page, Progress]:
    page = transport.call(ReadPage(session=session))
    count = min(page.seq, _RECENT)
    return page, advance(transport, session, Progress(page.seq - count), count)[0]

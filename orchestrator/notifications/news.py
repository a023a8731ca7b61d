"""Turns a range of the log into lines for the user. They quote no conversation unless the settings ask."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

from eventstore.reader import Reader
from eventstore.records import StoredEvent
from orchestrator.batch import events as batch
from orchestrator.config.notify import NotifySettings, Occasion
from orchestrator.model import firing, parking
from orchestrator.model.listing import Info, is_session
from orchestrator.model.statuses import Need
from orchestrator.model.text import brief, one_line, visible
from orchestrator.schedule import events as schedule
from orchestrator.schedule import state as schedules
from orchestrator.session import events as e
from orchestrator.session.fold import decode

TYPES = (
    *("approval_requested", "turn_paused", "turn_ended"),
    *("batch_finished", "firing_ended", "schedule_paused", "stream_parked"),
)
_LINES_SHOWN, _QUOTED = 15, 300
_LACKS: dict[Need, str] = {
    "key": "waits for a key",
    "budget": "has reached its budget",
    "directory": "waits for its directory",
    "credit": "has no credit left with its model's provider",
    "program": "waits for its program",
    "remote": "cannot run a remote tool",
}


class News(NamedTuple):
    occasion: Occasion
    line: str
    quote: str = ""
    """From the conversation."""
    page: str = ""
    """Where the console shows it."""


def news_in(reader: Reader, after: int, upto: int, settings: NotifySettings) -> list[News]:
    """What was answered or mended meanwhile is left out."""
    with reader.snapshot():
        events = reader.tail(TYPES, after, upto)
        found = (each for stream, stored in events for each in _news_of(reader, stream, stored, settings))
        return [it for it in found if it.occasion in settings.on]


def _news_of(reader: Reader, stream: str, stored: StoredEvent, settings: NotifySettings) -> Iterator[News]:
    if is_session(stream):
        # A session that came in a bundle has no model, and its events happened elsewhere.
        if (listed := reader.listing_row(stream)) and (info := Info.of(listed)).model:
            yield from _of_session(reader, info, stored, settings)
    elif stream.startswith(firing.PREFIX):
        name = stream.removeprefix(firing.PREFIX)
        page = f"/schedules/{quote(name)}"
        match event := schedules.decode(stored):
            case schedule.FiringEnded() if schedules.has_failed(event.outcome):
                yield News(
                    "failed", f"A firing of the schedule {name} failed. {event.reason}".strip(), page=page
                )
            case schedule.Paused() if event.failures:
                yield News(
                    "failed",
                    f"The schedule {name} is paused after {event.failures} failures in a row.",
                    page=page,
                )
    elif stream == parking.STREAM:
        parked = parking.EVENTS.decode(stored.type, stored.version, stored.body).stream
        yield News("failed", f"{'Session ' * is_session(parked)}{parked} kept crashing, and is set aside.")
    elif isinstance(ended := batch.EVENTS.decode(stored.type, stored.version, stored.body), batch.Finished):
        failed = bool(ended.failed) and "failed" in settings.on
        yield News(
            "failed" if failed else "finished",
            f"{stream} ended: {ended.done:,} done, {ended.failed:,} failed.",
            page=f"/batches/{stream}",
        )


def _of_session(reader: Reader, info: Info, stored: StoredEvent, settings: NotifySettings) -> Iterator[News]:
    head = reader.head(info.session)
    sender = (head and head.sender) or ""
    of = f", of the schedule {sender.removeprefix(firing.PREFIX)}" * sender.startswith(firing.PREFIX)
    who, ref = f"Session {info.session} ({info.agent}{of})", f"{info.session}:{stored.seq}"

    def news(occasion: Occasion, what: str, said: str) -> News:
        page = f"/approvals/{ref}" if stored.type == "approval_requested" else f"/sessions/{info.session}"
        return News(
            occasion, f"{who} {what}.", f"{one_line(info.title, 60)}: {one_line(said, _QUOTED)}", page
        )

    match event := decode(stored):
        case e.ApprovalRequested():
            for it in info.approvals:
                if it["id"] == ref and it["question"]:
                    yield news("waiting", "has a question", it["reason"])
                elif it["id"] == ref:
                    yield news(
                        "waiting", "waits for an approval", f"{it['tool']} {brief(it['arguments'], _QUOTED)}"
                    )
        case e.TurnPaused() if info.need == event.need:
            yield news("budget" if event.need == "budget" else "waiting", _LACKS[event.need], event.reason)
        case e.TurnEnded() if not (info.parent or info.batch):  # Whoever waits for those has their results.
            if event.outcome in ("failed", "refused"):
                yield news("failed", "failed", event.reason)
            elif event.outcome == "done" and _lasted(reader, info.session, stored) >= settings.long_turn:
                last = reader.last_of(info.session, "reply_received", stored.seq)
                reply = last and decode(last)
                yield news(
                    "finished", "has finished", reply.reply.text if isinstance(reply, e.ReplyReceived) else ""
                )


def _lasted(reader: Reader, session: str, ended: StoredEvent) -> float:
    before, kinds = reader.last_of(session, "turn_ended", ended.seq), ["message_added", "turn_continued"]
    for stored in list(reader.scan(session, kinds, before.seq if before else 0, ended.seq)):
        if not isinstance(added := decode(stored), e.MessageAdded) or added.starts_turn:
            return ended.at - stored.at
    return 0


def message(news: Sequence[News], with_text: bool, console: str | None = None) -> tuple[str, str]:
    """Returns one title and body for all of it, with what needs the user first."""

    def worded(it: News) -> str:
        more = it.quote * with_text, it.page and console and console + it.page
        return "\n  ".join(filter(None, (it.line, *more)))

    lines = list(dict.fromkeys(map(worded, sorted(news, key=lambda it: it.occasion == "finished"))))
    shown = [
        *lines[:_LINES_SHOWN],
        *[f"And {len(lines) - _LINES_SHOWN:,} more."] * (len(lines) > _LINES_SHOWN),
    ]
    title = "Segue needs you" if any(it.occasion in ("waiting", "budget") for it in news) else "Segue"
    # With a zero-width space, a model's `@everyone` or `<!channel>` calls nobody in a chat service.
    return title, visible("\n".join(shown)).replace("@", "@\u200b").replace("<!", "<\u200b!")

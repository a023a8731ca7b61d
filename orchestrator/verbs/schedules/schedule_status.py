"""These verbs list the schedules, and show one with its history."""

import time
from itertools import islice
from typing import Literal
from zoneinfo import ZoneInfo

from orchestrator.model.durations import duration_text
from orchestrator.model.firing import PREFIX
from orchestrator.model.listing import Info
from orchestrator.model.times import written
from orchestrator.queries import schedules
from orchestrator.queries.archive import Archive
from orchestrator.schedule import events as e
from orchestrator.schedule.decide import no_schedule
from orchestrator.schedule.state import decode
from orchestrator.schedule.timing import MAX_COUNTED
from orchestrator.system.home import webhook_secret
from orchestrator.verbs.blockers import blocker, explain
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.overdue import unattended
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.schedules.timings import stream_of
from orchestrator.verbs.verb import Data, Notice, Request

NEXT_SHOWN = 5
_EVENTS_A_FIRING = 5


class FiringStatus(Data):
    at: str
    """Its nominal time."""
    outcome: Literal[e.FiringOutcome, "running", "waiting", "queued", "skipped", "missed"]
    source: e.Source = "time"
    session: str | None = None
    batch: str | None = None
    reason: str = ""


class ScheduleStatus(Data):
    name: str
    when: str
    tz: str
    next: list[str]
    next_if_resumed: list[str] = []
    status: Literal["active", "waiting", "paused", "overdue", "failed"]
    reason: str = ""
    overlap: e.Overlap
    max_cost: float | None
    max_tokens: int | None
    agent: str
    prompt: str
    tasks: int
    session: str | None
    """The session that it writes to."""
    webhook: bool
    queued: int
    """How many of its webhook's requests wait to fire."""
    running: int
    last: e.FiringOutcome | None
    firings: list[FiringStatus] = []
    """Oldest first."""
    secret: str | None = None
    """The webhook's secret. Only adding a schedule gives it."""


def find(archive: Archive, name: str) -> tuple[str, e.Schedule, e.Definition]:
    stream, reader = stream_of(name), archive.open()
    if not (reader and (schedule := schedules.load(reader, stream)).definition):
        raise no_schedule(name.strip())
    return stream, schedule, schedule.definition


def _obstacle(archive: Archive, name: str, schedule: e.Schedule) -> str:
    """Says what only the user can clear away, before the schedule does its work."""
    it = schedule.definition
    if it and it.webhook and not it.secret_variable and not webhook_secret(archive.home, name).exists():
        return "Its webhook's secret is missing. Adding it again with --replace makes a new one."
    for fired in schedule.running:
        listed = not fired.batch and archive.reader.listing_row(fired.target)
        if listed and (stopped := blocker(archive, fired.target)) and stopped.need != "wait":
            keys = f" `segue schedule resume {name}` gives later firings theirs." * stopped.waits_for_own_keys
            return f"Session {stopped.session}: {explain(stopped)[0]}{keys}"
    return ""


def status_of(archive: Archive, stream: str, schedule: e.Schedule) -> ScheduleStatus:
    reader, obstacle = archive.reader, _obstacle(archive, stream.removeprefix(PREFIX), schedule)
    it, head, now = schedule.definition, reader.head(stream), time.time()
    assert it and head
    timing, first, paused = it.timing, schedule.next, schedule.paused
    coming = [first, *islice(timing.after(max(first, now)), NEXT_SHOWN - 1)] if first else []
    when = timing.cron or (
        f"every {duration_text(timing.every)}" if timing.every else "once" * bool(timing.start)
    )
    failed = f"{paused.failures} firings in a row failed." if paused and paused.failures else ""
    return ScheduleStatus(
        name=stream.removeprefix(PREFIX),
        when=", ".join(filter(None, (when, "webhook" * it.webhook))),
        tz=timing.zone,
        next=[written(at, ZoneInfo(timing.zone)) for at in coming],
        next_if_resumed=[
            written(at, ZoneInfo(timing.zone))
            for at in islice(timing.after(now), NEXT_SHOWN if paused else 0)
        ],
        status="failed"
        if head.parked
        else "paused"
        if paused
        else "overdue"
        if first and first < now - 5
        else "waiting"
        if obstacle
        else "active",
        reason=head.parked or failed or obstacle,
        overlap=it.overlap,
        max_cost=it.cap.max_cost,
        max_tokens=it.cap.max_tokens,
        agent=it.setup.agent if it.setup else "",
        prompt=it.message.text if it.message else "",
        tasks=len(it.tasks),
        session=it.session or None,
        webhook=it.webhook,
        queued=reader.count_commands(stream, "fire"),
        running=len(schedule.running),
        last=schedule.outcome,
    )


def history(
    archive: Archive, stream: str, zone: str, limit: int | None, after: int = 0
) -> list[FiringStatus]:
    reader, found, numbered = archive.reader, list[FiringStatus](), dict[int, int]()
    head, queued = reader.head(stream), list[FiringStatus]()
    start = max(after, head.seq - _EVENTS_A_FIRING * limit if head and limit else 0)

    def entry(event: e.Fired | e.Queued | e.Skipped, **fields: object) -> FiringStatus:
        return FiringStatus.model_validate(
            {"at": written(event.at, ZoneInfo(zone)), "source": event.source} | fields
        )

    for event in map(decode, reader.scan(stream, after=start)):
        match event:
            case e.Fired():
                numbered[event.firing.number], queued = len(found), []
                found.append(
                    entry(event, outcome="running", **{"batch" if event.batch else "session": event.target})
                )
            case e.FiringEnded() if event.number in numbered:
                place = numbered[event.number]
                found[place] = found[place].model_copy(
                    update={"outcome": event.outcome, "reason": event.reason}
                )
            case e.Queued():
                queued = [entry(event, outcome="queued")]
            case e.Skipped():
                found.append(entry(event, outcome="skipped", reason=event.reason))
                queued = [it for it in queued if it.at != found[-1].at]
            case e.Missed():
                count = f"{event.count:,}" + " or more" * (event.count >= MAX_COUNTED)
                reason = "No engine ran" + f" at {count} times, from this one on" * (event.count > 1) + "."
                found.append(
                    FiringStatus(at=written(event.at, ZoneInfo(zone)), outcome="missed", reason=reason)
                )
            case e.Removed():
                found, numbered, queued = [], {}, []
    return [_with_session(archive, it) for it in [*found, *queued][-(limit or 0) :]]


def _with_session(archive: Archive, firing: FiringStatus) -> FiringStatus:
    """Adds what only the session knows: why it waits, or why its last turn failed."""
    if not (firing.session and (listed := archive.reader.listing_row(firing.session))):
        return firing
    if firing.outcome == "running" and (stopped := blocker(archive, firing.session)):
        return firing.model_copy(update={"outcome": "waiting", "reason": explain(stopped)[0]})
    if not firing.reason and (info := Info.of(listed)).outcome == firing.outcome:
        return firing.model_copy(update={"reason": info.reason})
    return firing


class ListSchedules(Request, access="read_all"):
    def handle(self, connection: Connection) -> list[ScheduleStatus]:
        if (reader := connection.archive.open()) is None:
            return []
        with reader.snapshot():
            found = [status_of(connection.archive, *each) for each in schedules.defined(reader).items()]
        if warning := unattended(connection):
            connection.tell(Notice(text=warning))
        return found


class ReadSchedule(Request, access="read_all"):
    name: Allowed[str]
    limit: Allowed[int | None] = 50
    """How many of its latest firings to list."""

    def handle(self, connection: Connection) -> ScheduleStatus:
        archive = connection.archive
        stream, schedule, definition = find(archive, self.name)
        with archive.reader.snapshot():
            firings = history(archive, stream, definition.timing.zone, self.limit)
            found = status_of(archive, stream, schedule).model_copy(update={"firings": firings})
        if warning := unattended(connection):
            connection.tell(Notice(text=warning))
        return found

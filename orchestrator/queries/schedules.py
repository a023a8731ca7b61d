"""Reads schedules from the log, and works out what a session's purge or crash means for them."""

from collections.abc import Collection

from eventstore.reader import Reader
from eventstore.records import Envelope
from orchestrator.model.firing import PREFIX
from orchestrator.model.listing import Info, is_session
from orchestrator.schedule.events import SNAPSHOT, Schedule
from orchestrator.schedule.state import fold
from orchestrator.session.commands import COMMANDS, Send, Start, firing_report


def load(reader: Reader, stream: str) -> Schedule:
    return fold(reader.events_from(stream, SNAPSHOT))


def defined(reader: Reader) -> dict[str, Schedule]:
    """Returns the schedules that have not been removed, by stream."""
    found = ((stream, load(reader, stream)) for stream in reader.streams(PREFIX))
    return {stream: it for stream, it in found if it.definition}


def made_by(reader: Reader, sessions: Collection[str]) -> list[str]:
    """Returns the streams of the schedules that these sessions' agents made."""
    return [it for it in reader.streams(PREFIX) if it.removeprefix(PREFIX).partition("-")[0] in sessions]


def writing_to(reader: Reader, sessions: Collection[str]) -> list[str]:
    """Returns the streams of the user's schedules that write to these sessions."""
    found = ((stream, it.definition) for stream, it in defined(reader).items())
    return [stream for stream, it in found if it and it.session in sessions and not it.by_agent]


def failure_reports(reader: Reader, session: str, reason: str) -> list[Envelope]:
    """Returns the commands that end the firings which wait for a session that will not go on."""
    if not is_session(session):
        return []
    firings = [*Info.of(listed).firings] if (listed := reader.listing_row(session)) else []
    for _, it in reader.inbox(session):
        if it.type in ("start", "send") and b"firing" in it.body:
            command = COMMANDS.decode(it.type, it.version, it.body)
            if isinstance(command, Start | Send) and command.firing:
                firings.append((command.firing.stream, command.firing.number))
    return [firing_report(stream, number, "failed", reason) for stream, number in firings]

"""These functions tell the engine where a session may run, and run the streams that are not sessions."""

from typing import Any, NamedTuple

from eventstore.reader import Reader
from eventstore.records import Envelope
from orchestrator.batch import events as batch
from orchestrator.model import firing, parking
from orchestrator.model.listing import Info
from orchestrator.model.listing import is_session as is_session
from orchestrator.model.ports import Store
from orchestrator.queries import schedules
from orchestrator.runtime.loop import Stream
from orchestrator.runtime.plain import BATCH, PARKED, TABS, TOKENS, Kind, Plain
from orchestrator.runtime.schedules import ScheduleStream
from orchestrator.session.commands import COMMANDS, Report, Start, UpdateSession
from orchestrator.session.listing import uses_directory
from orchestrator.tokens import register


class Placement(NamedTuple):
    directory: str | None
    """Where the session's files are, if it uses any."""
    share: int
    task: bool
    """`share` and `task` are as in `Requirements`."""


def placement(reader: Reader, stream: str) -> Placement:
    listed = reader.listing_row(stream)
    found = Placement(None, 1, False)
    if listed:
        info = Info.of(listed)
        found = Placement(info.cwd if info.local else None, info.share, bool(info.batch))
    for _, envelope in reader.inbox(stream):
        if envelope.type not in ("start", "change"):
            continue
        match COMMANDS.decode(envelope.type, envelope.version, envelope.body):
            case Start(setup=setup) if not listed:
                found = Placement(
                    setup.cwd if uses_directory(setup) else None, setup.share, bool(setup.batch)
                )
            case UpdateSession(change=change) if change.cwd:
                found = found._replace(directory=change.cwd)
    return found


def waits_for_program(reader: Reader, stream: str) -> bool:
    return bool((listed := reader.listing_row(stream)) and Info.of(listed).program_calls)


def commands_on_parking(reader: Reader, stream: str, reason: str) -> list[Envelope]:
    """Returns the record of it, and failure reports for whatever would otherwise wait for ever."""
    if stream == parking.STREAM or not (head := reader.head(stream)):
        return []
    name = f"{stream}:{head.epoch}:parked"
    found = [parking.COMMANDS.envelope(f"{name}:noted", parking.STREAM, parking.StreamParked(stream=stream))]
    if head.sender and head.sender.startswith(batch.PREFIX):
        report = Report(child=stream, outcome="failed", report=reason, reason=reason)
        found.append(COMMANDS.envelope(f"{stream}:{head.seq}:parked", head.sender, report))
    return found + schedules.failure_reports(reader, stream, "Its session kept crashing.")


_REMEMBERED = 64
_known: dict[str, Stream[Any]] = {}
"""A cache of stream states, so that each command does not replay the whole stream."""


def _new_stream(name: str, store: Store) -> Stream[Any]:
    if name.startswith(firing.PREFIX):
        return ScheduleStream(name, store)
    named: dict[str, Kind[Any, Any, Any]] = {register.STREAM: TOKENS, parking.STREAM: PARKED}
    return Plain(name, store, BATCH if name.startswith(batch.PREFIX) else named.get(name, TABS))


async def apply_commands(name: str, store: Store) -> None:
    """Applies the open commands of a stream that has no effects of its own."""
    stream = _known.pop(name, None)
    if stream is None:
        stream = _new_stream(name, store)
    stream.store = store
    await stream.take_over()
    await stream.run()
    _known[name] = stream
    if len(_known) > _REMEMBERED:
        del _known[next(iter(_known))]

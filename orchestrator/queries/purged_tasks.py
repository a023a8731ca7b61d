"""Works out what a purge by filter means for the batches whose tasks it matches."""

import secrets
from collections.abc import Collection, Iterable

from eventstore.reader import Reader
from eventstore.records import Envelope
from orchestrator.batch import events as e
from orchestrator.batch.state import Batch, evolve
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import Info
from orchestrator.queries.archive import is_stored
from orchestrator.queries.finding import unstarted
from orchestrator.queries.purge_plan import PurgePlan
from orchestrator.session.commands import Report

PURGED = "Its session was purged."


def is_purged(reader: Reader, session: str) -> bool:
    return not is_stored(reader.head(session))


def batch_of(reader: Reader, session: str) -> str | None:
    if listed := reader.listing_row(session):
        return Info.of(listed).batch
    return found[1].batch if (found := unstarted(reader, session)) else None


def unfinished(reader: Reader, planned: PurgePlan) -> list[Batch]:
    """Returns the batches that have a match as a task, and still wait for some task."""
    with reader.snapshot():
        names = {batch_of(reader, each) for each in (*planned.sessions, *planned.skipped)}
        batches = [Batch(name) for name in filter(None, names)]
        for batch in batches:
            for stored in reader.events(batch.id):
                evolve(batch, e.EVENTS.decode(stored.type, stored.version, stored.body))
    return [batch for batch in batches if batch.running]


def to_withdraw(batches: Iterable[Batch], wanted: SessionFilter, purged: Collection[str]) -> list[Batch]:
    """Returns those whose queued tasks must not start: they match too, or all that they wait behind goes."""
    only_labels, going = wanted == SessionFilter(wanted.labels), set(purged)
    return [
        batch
        for batch in batches
        if batch.settings
        and batch.queue
        and (
            batch.running.keys() <= going
            or (only_labels and wanted.labels.items() <= batch.settings.setup.labels.items())
        )
    ]


def withdrawal(batch: Batch) -> Envelope:
    assert batch.settings
    return e.COMMANDS.envelope(secrets.token_hex(12), batch.id, e.Submit(settings=batch.settings, tasks=()))


def reports(reader: Reader, batches: Iterable[Batch]) -> list[Envelope]:
    """Returns the commands that end the tasks whose sessions were purged before they could report."""
    return [
        e.COMMANDS.envelope(
            secrets.token_hex(12), batch.id, Report(child=session, outcome="failed", report="", reason=PURGED)
        )
        for batch in batches
        for session in batch.running
        if is_purged(reader, session)
    ]

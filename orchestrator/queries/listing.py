"""Rebuilds the table of sessions that `segue ls` shows from the event log."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from eventstore.errors import Damaged, TooNew
from eventstore.reader import Reader
from eventstore.records import ListingRow, StoredEvent
from eventstore.writer import Writer
from orchestrator.model.listing import Info, is_session
from orchestrator.session.fold import Lineage
from orchestrator.session.listing import info
from orchestrator.session.state import State


def rebuild_row(reader: Reader, stream: str) -> ListingRow | None:
    """Lists a damaged session as far as it can be read. Opening it reports the damage."""
    if not is_session(stream):
        return None
    state = State(stream)
    try:
        with suppress(Damaged):
            Lineage(lambda name, at: reader.events(name, upto=at)).fold(state, _unbroken(reader, stream))
    except TooNew as error:
        return replace(info(state) if state.seq else Info(stream, status="failed"), reason=str(error)).row()
    return info(state).row() if state.seq else None


def _unbroken(reader: Reader, stream: str) -> Iterator[StoredEvent]:
    return (stored for seq, stored in enumerate(reader.scan(stream), 1) if stored.seq == seq)


def missing_rows(reader: Reader) -> dict[str, ListingRow]:
    return {stream: row for stream in reader.unlisted() if (row := rebuild_row(reader, stream))}


def unindexed_rows(reader: Reader) -> dict[str, ListingRow]:
    """Returns the rows that the index lacks. They have all that it needs, so no log is replayed."""
    return {listed.stream: Info.of(listed).row() for listed in reader.unindexed()}


def rebuild(writer: Writer) -> int:
    """Returns the number of sessions listed."""
    with writer.transaction():
        writer.clear_listing()
        rows = missing_rows(writer)
        for stream, row in rows.items():
            writer.put_row(stream, row)
    return len(rows)

"""Making the listing again from the log."""

from contextlib import suppress

from eventstore.errors import Damaged
from eventstore.schema import create_listing
from eventstore.writer import Writer
from orchestrator.engine.streams import rebuild_row


def rebuild(writer: Writer) -> int:
    """A job for the store actor. Returns the number of cards."""
    create_listing(writer.db)
    made = 0
    with writer.transaction():
        writer.connection.execute("DELETE FROM cards")
        for stream in writer.unlisted():
            with suppress(Damaged):
                if listing_row := rebuild_row(writer, stream):
                    writer.put_row(stream, listing_row)
                    made += 1
    return made

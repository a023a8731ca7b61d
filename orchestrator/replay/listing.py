"""Making the listing again from the log."""

from contextlib import suppress

from eventstore.errors import Damaged
from eventstore.schema import create_cards
from eventstore.writer import Writer
from orchestrator.streams import rebuild_card


def rebuild(writer: Writer) -> int:
    """A job for the store actor. Returns the number of cards."""
    create_cards(writer.db)
    made = 0
    with writer.transaction():
        writer.connection.execute("DELETE FROM cards")
        for stream in writer.without_cards():
            with suppress(Damaged):
                if card := rebuild_card(writer, stream):
                    writer.put_card(stream, card)
                    made += 1
    return made

"""Writes the sessions of an imported bundle into the store."""

from collections.abc import Mapping, Sequence

from eventstore.records import Commit
from eventstore.writer import Writer
from orchestrator.model.engine import Arrival
from orchestrator.model.errors import BadInput
from orchestrator.model.fingerprint import without_fingerprint
from orchestrator.queries.archive import is_stored


def install(writer: Writer, arrivals: Sequence[Arrival], blobs: Mapping[str, bytes]) -> int:
    """Stores all of the sessions or none, and returns how many events were new.

    The events get no topics, so a bundle's notes never reach the memory that this machine's agents share.
    """
    added = 0
    with writer.transaction():
        for arrival in arrivals:
            session, events = arrival.session, list(arrival.events)
            if is_stored(writer.head(session)):
                held = writer.events(session, upto=len(events) - 1)
                if [without_fingerprint(each)._replace(topic=None) for each in held] != events[:-1]:
                    raise BadInput(
                        f"Session {session} is here already, with other events than the bundle has.",
                        "Import it under another SEGUE_HOME, or purge that session first.",
                    )
                continue
            commit = Commit(session, writer.activate(session).epoch, 0, events=events, release=True)
            commit.sources, commit.listing_row = list(arrival.sources), arrival.listing_row
            commit.blobs = {name: blobs[name] for name in arrival.blobs}
            writer.commit(commit)
            added += len(events) - 1
    return added

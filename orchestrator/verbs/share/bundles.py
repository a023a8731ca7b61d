"""This module packs a session's events into a bundle, and restores a bundle on another machine."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from eventstore.codec import unpack
from eventstore.errors import Damaged, TooNew
from eventstore.opening import open_writer
from eventstore.records import StoredEvent
from eventstore.writer import Writer
from orchestrator.config.keys import Keys
from orchestrator.context.tokens import BYTES
from orchestrator.model.engine import Arrival, Install
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.fingerprint import without_fingerprint
from orchestrator.queries.archive import not_started
from orchestrator.queries.event_text import strings_in
from orchestrator.queries.restore import install
from orchestrator.queries.verify import verify
from orchestrator.session.context_moves import MAX_LINEAGE
from orchestrator.session.decide import decide
from orchestrator.session.draft import Facts
from orchestrator.session.events import ContextAdopted, SessionRestored, SessionStarted
from orchestrator.session.fold import Lineage, decode
from orchestrator.session.listing import listing_row
from orchestrator.session.state import State
from orchestrator.transcripts.redact import redact
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.share import bundle_file
from orchestrator.verbs.share.bundle_file import Bundle
from orchestrator.verbs.verb import Data, SessionRequest

_BLOB_NAME = 64


class PackedBundle(Data):
    session: str
    data: bytes


class PackBundle(SessionRequest, access="inspect"):
    """Packs a session as a bundle that replays exactly. It holds the agent file, and cannot be redacted."""

    allow_secrets: Allowed[bool] = False

    def handle(self, connection: Connection) -> PackedBundle:
        session = connection.archive.resolve(self.session)
        return PackedBundle(session=session, data=_pack(connection, session, self.allow_secrets))


def _pack(connection: Connection, session: str, allow_secrets: bool) -> bytes:
    """Packs the session, its sub-agents, and the parts of other sessions that they refer to."""
    reader, whole = connection.archive.reader, Bundle()
    with reader.snapshot():
        tree = [connection.archive.info(session), *(info for _, info in connection.archive.tree(session))]
        wanted = [(info.session, info.seq) for info in tree if info.seq]
        if not tree[0].seq:
            raise not_started(session)
        for stream, upto in wanted:  # It grows as references are found.
            held = whole.sessions.setdefault(stream, [])
            more = reader.events(stream, len(held), upto)
            held += map(without_fingerprint, more)
            wanted += _references(more)
        texts = {text for events in whole.sessions.values() for text in _texts(events)}
        for name in sorted(text for text in texts if len(text) == _BLOB_NAME and text.isalnum()):
            with suppress(Damaged):  # Not every digest names a blob.
                whole.blobs[name] = reader.blob(name)
        verify(reader, session)
    if not allow_secrets:
        known = Keys(None, connection.env, tree[0].key, {info.cwd for info in tree}).values
        blobs = (data.decode(errors="ignore") for data in whole.blobs.values())
        if count := sum(redact(text, known)[1] for text in (*texts, *blobs)):
            raise BadInput(
                f"This bundle would hold what look like secrets ({count} found), and a redacted one would "
                "not replay exactly.",
                Remedy("allow_secrets"),
            )
    return bundle_file.encode(whole)


def _references(events: Sequence[StoredEvent]) -> list[tuple[str, int]]:
    adopted = (decode(stored) for stored in events if stored.type == "context_adopted")
    return [(event.source, event.at) for event in adopted if isinstance(event, ContextAdopted)]


def _texts(events: Sequence[StoredEvent]) -> Iterator[str]:
    """Yields every string in the events, so that no kind of event can hide a blob's name or a secret."""
    for stored in events:
        yield from strings_in(unpack(stored.body))


def restore(connection: Connection, content: bytes, path: str, cwd: str) -> tuple[str, int, list[str]]:
    """Imports a bundle. Returns its session, the number of new events, and its other sessions."""
    whole = bundle_file.decode(content, path)
    # Import into a scratch store and verify it there, before touching the real one.
    with tempfile.TemporaryDirectory() as scratch, closing(open_writer(Path(scratch, "trial.db"))) as trial:
        arrivals = _trial_import(trial, whole, cwd)
    if isinstance(arrivals, str):
        raise BadInput(f"{path} was not imported. {arrivals}")
    added = connection.link.maintain(Install(arrivals, whole.blobs))
    first, *others = whole.sessions
    return first, added, others


def _trial_import(trial: Writer, whole: Bundle, cwd: str) -> list[Arrival] | str:
    """Returns an error as text, because an exception's traceback would keep a query of the store open."""
    try:
        arrivals = _arrivals(whole, cwd)
        install(trial, arrivals, whole.blobs)
        for session in whole.sessions:
            verify(trial, session)
    except Damaged as error:
        return error.reason
    except TooNew as error:
        return str(error)
    except RecursionError:
        return "Its sessions refer to each other in a circle."
    except (OverflowError, ValueError):
        return "It holds a value that Segue never writes."
    return arrivals


def _arrivals(whole: Bundle, cwd: str) -> list[Arrival]:
    lineage = Lineage(lambda stream, at: whole.sessions.get(stream, [])[:at])
    arrivals: dict[str, Arrival] = {}
    for session, events in whole.sessions.items():
        first = decode(events[0])
        parent = first.setup.parent if isinstance(first, SessionStarted) else None
        state, facts = lineage.fold(State(session), events), Facts(time.time(), BYTES, lineage.resolve)
        last = decide(state, SessionRestored(cwd=cwd, parent=parent if parent in arrivals else None), facts)
        stored = [*events, *last.commit.events]
        if state.conversation.lineage > MAX_LINEAGE:
            raise Damaged(f"Its history is over {MAX_LINEAGE} forks, merges or transfers deep.")
        blobs = list(whole.blobs.keys() & _texts(events))
        arrivals[session] = Arrival(session, stored, _references(events), blobs, listing_row(state))
    return list(arrivals.values())

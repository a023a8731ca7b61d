"""An idempotency key makes a write happen once, however often its request is repeated.

The store keeps the id of every command, and drops duplicates. So the ids of a write's commands, and of a
session that it starts, are derived from the key. Two small blobs are stored with them: one records that the
key was used, and the other with what input.
"""

from collections import Counter
from contextlib import suppress
from typing import Protocol, runtime_checkable

from eventstore.errors import Damaged
from orchestrator.model.errors import BadInput
from orchestrator.model.items import blob_name
from orchestrator.queries.archive import Archive, derived_id, is_stored, key_hash, key_session, key_uses
from orchestrator.verbs.verb import Write

MAX_ID = 1000


@runtime_checkable
class _StoredOtherwise(Protocol):
    def released_input(self, archive: Archive, session: str) -> object:
        """Returns the input in the form that an earlier release stored, when it started this session."""


def _stored(archive: Archive, blob: bytes) -> bool:
    with suppress(Damaged):
        return bool((reader := archive.open()) and reader.blob(blob_name(blob)))
    return False


class IdempotencyKey:
    """One call's use of a key. Raises BadInput if the key was used with other input."""

    def __init__(self, archive: Archive, id: str, write: Write, token: str | None = None) -> None:
        """Keys are scoped to the API token."""
        if not id.strip() or len(id) > MAX_ID:
            raise BadInput(f"An id has 1 to {MAX_ID:,} characters, and is not blank.")
        self._archive, self._id, self._token = archive, write.key() or id, token
        scoped = self._id if token is None else (token, self._id)
        used = f"id {key_hash(scoped)}".encode()

        def marker(input: object) -> bytes:
            return f"id {key_hash(scoped, type(write).__name__, input)}".encode()

        used_for, self.repeated = marker(write.input()), _stored(archive, used)
        same = not self.repeated or _stored(archive, used_for)
        if not same and isinstance(write, _StoredOtherwise):
            same = _stored(archive, marker(write.released_input(archive, self.session())))
        if not same:
            raise BadInput(
                f"The id `{id}` was used with other input.", "Give this a new id.", code="conflict"
            )
        self.blobs = {blob_name(blob): blob for blob in (used, used_for)}
        self._named = Counter[str]()

    def session(self) -> str:
        """Derives the id of the session that the write starts.

        After a purge that is a new one, so that no call, result or approval of the old is taken for its own.
        """
        reader = self._archive.open()
        uses = key_uses(reader, self._id, self._token) if reader else 0
        last = key_session(self._id, self._token, uses)
        if reader and uses and (self.repeated or is_stored(reader.head(last))):
            return last
        return key_session(self._id, self._token, uses + 1)

    def name(self, kind: str) -> str:
        """Derives the next id of this kind. A repeat gets the same ids in the same order."""
        self._named[kind] += 1
        return derived_id(self._id, self._token, kind, self._named[kind])

"""Checks a session's log against its stored digests and the invariants, for `segue replay --verify`."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from eventstore.codec import digest
from eventstore.errors import Damaged
from eventstore.reader import Reader
from eventstore.records import StoredEvent
from orchestrator.context.view import Rewrite
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Item, Reply, ToolResult, blob_name
from orchestrator.model.listing import Info
from orchestrator.queries.invariants import violation
from orchestrator.queries.requests import added_bytes, assemble
from orchestrator.session import events as e
from orchestrator.session.evolve import evolve
from orchestrator.session.fold import decode
from orchestrator.session.quotes import spelled_out
from orchestrator.session.state import State


class Verified(NamedTuple):
    events: int
    requests: int
    blobs: int
    rewrites: int
    references: int
    """The sessions that this one forked or merged from, which were checked up to that point."""


def verify(reader: Reader, session: str) -> Verified:
    """Raises `Damaged`, naming the first bad event. Nothing is encoded again, so old logs can be checked."""
    check = _Verifier(reader)
    with reader.snapshot(), gc_paused():
        head = reader.head(session)
        if head is None:
            raise Damaged(f"Session {session} is not in the log.")
        stored = max(reader.digests(session), default=0)
        state = check.fold(session, head.seq)
        if stored > head.seq:
            raise _bad(state, head.seq + 1, "", "lies past the recorded end of the log")
        _check_row(reader, state)
    references = len({stream for stream, _ in check.states} - {session})
    return Verified(state.seq, state.requests.sent, len(check.blobs), check.rewrites[session], references)


def _bad(state: State, seq: int, kind: str, problem: str) -> Damaged:
    fork = f", or keep what came before with `segue fork {state.id} --at {state.safe_seq}`"
    event = f"Event {seq} of {state.id}{f' ({kind})' if kind else ''}"
    return Damaged(f"{event} {problem}.", f"Restore a backup{fork if state.safe_seq else ''}.")


class _BadEvent(Exception):
    """Says what is wrong with an event, as a phrase that follows "Event N"."""


class _Verifier:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.blobs: set[str] = set()
        self.states: dict[tuple[str, int], State] = {}
        self.rewrites: dict[str, int] = {}

    def fold(self, session: str, upto: int) -> State:
        state, hasher, rewrites = State(session), _RequestHasher(), 0
        digests, bodies = self._reader.digests(session), dict[int, bytes]()
        for stored in self._reader.scan(session, upto=upto):
            if stored.seq != state.seq + 1:
                break
            try:
                event = _intact(session, stored, digests[stored.seq])
                if isinstance(event, e.RequestSent):
                    event = spelled_out(event, bodies)
                else:
                    bodies[stored.seq] = stored.body
                self._check(state, event, hasher)
                evolve(state, event, stored.at, lambda stream, at: self.states[stream, at])
            except _BadEvent as flaw:
                raise _bad(state, stored.seq, stored.type, str(flaw)) from None
            except (AssertionError, LookupError):
                raise _bad(state, stored.seq, stored.type, "does not follow from those before it") from None
            rewrites += isinstance(event, e.ContextRewritten)
        if state.seq < upto:
            raise _bad(state, state.seq + 1, "", "is missing from the log")
        self.rewrites[session] = rewrites
        return state

    def _check(self, state: State, event: e.Event, hasher: "_RequestHasher") -> None:
        if problem := violation(state, event):
            raise _BadEvent(problem)
        if isinstance(event, e.RequestSent):
            if hasher.add(event, self._reader, added_bytes(event, self._blob)) != event.sha256:
                raise _BadEvent(f"rebuilds to other bytes than request {event.number} had")
            return
        for name in _blobs(event):
            if name not in self.blobs:
                self._blob(name)
        if isinstance(event, e.ContextAdopted):
            self._refer(state.id, event.source, event.at)
        elif isinstance(event, e.ContextChanged):
            for seq in event.change.restored:
                self._refer(state.id, event.source, seq - 1)
                self._refer(state.id, event.source, seq)

    def _refer(self, session: str, source: str, at: int) -> None:
        if self._reader.sources(session).get(source, 0) < at:
            raise _BadEvent(f"refers to event {at} of {source}, and the store does not list that reference")
        if (source, at) not in self.states:
            try:
                self.states[source, at] = self.fold(source, at)
            except Damaged as error:
                raise _BadEvent(f"refers to a damaged session: {error.reason.removesuffix('.')}") from None

    def _blob(self, name: str) -> bytes:
        try:
            data = self._reader.blob(name)
        except Damaged:
            raise _BadEvent(f"needs blob {name}, which is missing") from None
        if name not in self.blobs and blob_name(data) != name:
            raise _BadEvent(f"needs blob {name}, which was altered")
        self.blobs.add(name)
        return data


def _intact(session: str, stored: StoredEvent, recorded: bytes) -> e.Event:
    try:
        same = digest(session, stored) == recorded
    except (TypeError, ValueError):
        same = False
    if not same:
        raise _BadEvent("was altered: it does not match its digest")
    try:
        return decode(stored)
    except Damaged:
        raise _BadEvent("cannot be read") from None


class _RequestHasher:
    """Hashes successive requests, reusing the hash of their shared prefix."""

    def __init__(self) -> None:
        self._requests: dict[int, e.RequestSent] = {}
        self._number: int | None = None
        self._body = bytearray()
        self._hashed, self._hash = 0, hashlib.sha256()

    def add(self, request: e.RequestSent, reader: Reader, added: bytes) -> str:
        """Returns the SHA-256 of the request's whole body."""
        if request.prefix and request.base not in self._requests:
            raise _BadEvent(f"builds on request {request.base}, which does not come before it")
        self._requests[request.number] = request
        if not request.prefix and request.job is not None:
            return hashlib.sha256(added).hexdigest()
        if request.prefix and request.base and request.base != self._number:
            self._body = bytearray(assemble(self._requests, request.base, reader.blob))
            self._hashed, self._hash = 0, hashlib.sha256()
        if request.prefix < self._hashed:
            self._hashed, self._hash = 0, hashlib.sha256()
        self._hash.update(self._body[self._hashed : request.prefix])
        self._body[request.prefix :] = added
        self._number, self._hashed = request.number, request.prefix
        whole = self._hash.copy()
        whole.update(added)
        return whole.hexdigest()


def _blobs(event: e.Event) -> Iterator[str]:
    match event:
        case e.ToolFinished(result=item) | e.MessageAdded(message=item) | e.ItemImported(item=item):
            yield from _item_blobs(item)
        case e.ContextRewritten():
            yield from _rewrite_blobs(event.rewrite)
        case e.ContextAdopted():
            yield from _rewrite_blobs(event.cleaning, event.fitting)
        case e.TurnEnded(patch=str(patch)):
            yield patch


def _rewrite_blobs(*rewrites: Rewrite | None) -> Iterator[str]:
    for change in (change for rewrite in rewrites if rewrite for change in rewrite.replace):
        yield from _item_blobs(change.item)


def _item_blobs(item: Item) -> Iterator[str]:
    if not isinstance(item, Reply):
        yield from (image.blob for image in item.images)
    if isinstance(item, ToolResult) and item.full:
        yield item.full


def _check_row(reader: Reader, state: State) -> None:
    """Only recorded facts are compared: estimates such as the gauge differ between releases."""
    listed = reader.listing_row(state.id) if reader.has_listing() else None
    if listed is None:
        return
    row = Info.of(listed)
    folded = {
        "seq": state.seq,
        "title": state.setup.title,
        "agent": state.setup.agent,
        "parent": state.setup.parent,
        "status": state.status,
        "entries": len(state.history),
        "cost": state.spending.total,
    }
    for name, value in folded.items():
        if (shown := getattr(row, name)) != value:
            raise Damaged(
                f"The log of {state.id} is intact, but the listing has {name} {shown!r} "
                f"where the log gives {value!r}.",
                "`segue reindex` rebuilds the listing.",
            )

"""The kinds of stream, as far as the engine must tell them apart."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from eventstore.codec import digest, pack
from eventstore.errors import Unreadable
from eventstore.reader import Reader
from eventstore.records import Commit, Envelope, Stored
from orchestrator.batch import events as batch
from orchestrator.batch.decide import decide, follow_up
from orchestrator.batch.state import Batch, evolve
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info
from orchestrator.model.ports import Store
from orchestrator.model.record import Catalogue, Record
from orchestrator.queries.archive import is_session as is_session
from orchestrator.session.commands import COMMANDS, Change, Report, Start
from orchestrator.session.listing import uses_directory
from orchestrator.tabs import workspace as tabs


class Placement(NamedTuple):
    directory: str | None
    """Where the session's files are, if it uses any."""
    share: int
    """How many sessions may share its actor."""


def placement(reader: Reader, stream: str) -> Placement:
    listed = reader.listing_row(stream)
    found = Placement(None, 1)
    if listed:
        info = Info.of(listed)
        found = Placement(info.cwd if info.local else None, info.share)
    for _, envelope in reader.inbox(stream):
        if envelope.type not in ("start", "change"):
            continue
        match COMMANDS.decode(envelope.type, envelope.version, envelope.body):
            case Start(setup=setup) if not listed:
                found = Placement(setup.cwd if uses_directory(setup) else None, setup.share)
            case Change(change=change) if change.cwd:
                found = found._replace(directory=change.cwd)
    return found


def parting_commands(reader: Reader, stream: str, reason: str) -> list[Envelope]:
    """What must be sent for a stream that is being parked: a batch would wait for its report for ever."""
    head = reader.head(stream)
    if not (head and head.sender and head.sender.startswith(batch.PREFIX)):
        return []
    report = Report(child=stream, outcome="failed", report=reason, reason=reason)
    return [COMMANDS.envelope(f"{stream}:{head.seq}:parked", head.sender, report)]


S = TypeVar("S")
E = TypeVar("E", bound=Record)
C = TypeVar("C", bound=Record)


@dataclass(frozen=True)
class _Kind(Generic[S, E, C]):
    """A kind of stream that has no effects of its own, and so needs no actor."""

    new: Callable[[str], S]
    events: Catalogue[E]
    commands: Catalogue[C]
    decide: Callable[[S, C], Iterable[E]]
    evolve: Callable[[S, E], None]
    follow_up: Callable[[S, E, Commit], None] = lambda *_: None
    known: dict[str, tuple[bytes, int, S]] = field(default_factory=dict)
    """By stream, the state after the event with this digest, so that a command does not fold it all again."""


_TABS = _Kind(lambda _: tabs.Workspace(), tabs.EVENTS, tabs.COMMANDS, tabs.decide, tabs.evolve)
_BATCH = _Kind(Batch, batch.EVENTS, batch.COMMANDS, decide, evolve, follow_up)
_REMEMBERED = 64


async def settle(stream: str, store: Store) -> None:
    """Applies the open commands of a stream that has no effects of its own."""
    if stream.startswith(batch.PREFIX):
        await _settle(_BATCH, stream, store)
    else:
        await _settle(_TABS, stream, store)


async def _settle(kind: _Kind[S, E, C], stream: str, store: Store) -> None:
    tip, seq, state = kind.known.pop(stream, None) or (None, 0, kind.new(stream))
    activation = await store.activate(stream, tip)
    if not activation.resumed:
        seq, state = len(activation.events), kind.new(stream)
        tip = digest(stream, activation.events[-1]) if seq else None
        for stored in activation.events:
            kind.evolve(state, kind.events.decode(stored.type, stored.version, stored.body))
    inbox = activation.inbox
    while True:
        commit = Commit(stream, activation.epoch, seq, release=True)
        for commit.seen, envelope in inbox:
            before = seq
            try:
                for event in kind.decide(
                    state, kind.commands.decode(envelope.type, envelope.version, envelope.body)
                ):
                    kind.evolve(state, event)
                    kind.follow_up(state, event, commit)
                    seq += 1
                    name, version, body = kind.events.encode(event)
                    commit.events.append(Stored(seq, name, version, time.time(), body))
            except (BadInput, Unreadable) as error:
                commit.settled.append((envelope.id, pack({"error": str(error)})))
            else:
                commit.settled.append((envelope.id, pack({"after": before, "seq": seq})))
        if commit.events:
            tip = digest(stream, commit.events[-1])
        if not (inbox := (await store.commit(commit)).arrived):
            break
    if tip:
        kind.known[stream] = tip, seq, state
        if len(kind.known) > _REMEMBERED:
            del kind.known[next(iter(kind.known))]

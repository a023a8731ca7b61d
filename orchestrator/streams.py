"""The kinds of stream, as far as the engine must tell them apart."""

import time
from typing import NamedTuple

from eventstore.codec import digest, pack
from eventstore.errors import Damaged
from eventstore.reader import Reader
from eventstore.records import Card, Commit, Stored
from orchestrator.client.archive import is_session as is_session
from orchestrator.errors import BadInput
from orchestrator.ports import Store
from orchestrator.session.card import card, uses_directory
from orchestrator.session.commands import COMMANDS, Change, Start
from orchestrator.session.fold import Lineage
from orchestrator.session.state import State
from orchestrator.workspace import tabs


class Placement(NamedTuple):
    directory: str | None
    """Where the session's files are, if it uses any."""
    share: int
    """How many sessions may share its actor."""


def placement(reader: Reader, stream: str) -> Placement:
    listed = reader.card(stream)
    found = Placement(None, 1)
    if listed:
        found = Placement(listed.card["cwd"] if listed.card["local"] else None, listed.card["share"])
    for _, letter in reader.inbox(stream):
        if letter.type not in ("start", "change"):
            continue
        match COMMANDS.decode(letter.type, letter.version, letter.body):
            case Start(setup=setup) if not listed:
                found = Placement(setup.cwd if uses_directory(setup) else None, setup.share)
            case Change(change=change) if change.cwd:
                found = found._replace(directory=change.cwd)
    return found


def rebuild_card(reader: Reader, stream: str) -> Card | None:
    if not is_session(stream):
        return None
    lineage, state = Lineage(lambda name, at: reader.events(name, upto=at)), State(stream)
    try:
        lineage.fold(state, reader.events(stream))
    except Damaged:
        # It is listed as far as it can be read. Opening it reports the damage.
        lineage.fold(state, () if state.seq else reader.events(stream, upto=1))
    return card(state)


async def settle(stream: str, store: Store) -> None:
    """Applies the open commands of a stream that has no effects of its own."""
    await _settle_tabs(store)


_known_tabs: dict[bytes, tuple[int, tabs.Workspace]] = {}
"""The workspace after the event with this digest, so that a command does not fold it all again."""


async def _settle_tabs(store: Store) -> None:
    tip, (seq, workspace) = _known_tabs.popitem() if _known_tabs else (None, (0, tabs.Workspace()))
    activation = await store.activate(tabs.STREAM, tip)
    if not activation.resumed:
        tip, seq, workspace = None, len(activation.events), tabs.Workspace()
        for stored in activation.events:
            tabs.evolve(workspace, tabs.EVENTS.decode(stored.type, stored.version, stored.body))
    inbox = activation.inbox
    while True:
        commit = Commit(tabs.STREAM, activation.epoch, seq, release=True)
        for commit.seen, letter in inbox:
            try:
                events = tabs.decide(
                    workspace, tabs.COMMANDS.decode(letter.type, letter.version, letter.body)
                )
            except (BadInput, Damaged) as error:
                commit.settled.append((letter.id, pack({"error": str(error)})))
                continue
            commit.settled.append((letter.id, pack({"after": seq, "seq": seq + len(events)})))
            for event in events:
                tabs.evolve(workspace, event)
                seq += 1
                name, version, body = tabs.EVENTS.encode(event)
                commit.events.append(Stored(seq, name, version, time.time(), body))
                tip = digest(tabs.STREAM, commit.events[-1])
        if not (inbox := (await store.commit(commit)).arrived):
            break
    if tip:
        _known_tabs[tip] = seq, workspace

"""These verbs import another tool's transcript, or a bundle, into the log."""

import hashlib
import os.path
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eventstore.codec import unpack
from eventstore.reader import Reader
from eventstore.records import Envelope
from orchestrator.config.keys import Keys
from orchestrator.model.costs import total
from orchestrator.model.items import Reply, edited
from orchestrator.model.listing import SESSION_ID_LENGTH, Info
from orchestrator.model.team import Team
from orchestrator.model.text import utf8
from orchestrator.session.commands import Cut, Import, Start, UpdateSession
from orchestrator.session.draft import export_topic
from orchestrator.session.events import CostImported, ItemImported, SessionChanged, Setup
from orchestrator.session.team import title_for
from orchestrator.transcripts.contract import ImportedItem, Transcript
from orchestrator.transcripts.read import open_transcript
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run.envelopes import command, open_tab
from orchestrator.verbs.run.inputs import choose_agent, directory
from orchestrator.verbs.share.bundles import restore
from orchestrator.verbs.verb import Request

BATCH_STEPS, BATCH_BYTES = 2000, 4_000_000
_AHEAD = 2
"""How many batches may be queued, so that the session applies one while the next is read."""
_PAGE = 500


@dataclass(frozen=True)
class Imported:
    session: str
    added: int
    """The number of new items and compactions, including sub-agents'. For a bundle, of new events."""
    format: str
    children: Sequence[str] = ()
    warnings: Sequence[str] = ()
    source_cwd: str | None = None
    """The directory that the transcript names, which need not exist here."""
    cwd: str = ""
    agent: str = ""


class _Import(Request):
    team: Team | None = None
    """The agent file to continue the session with. The import starts no turn."""
    agent: str | None = None
    cwd: Path | None = None

    def _run_import(self, connection: Connection, bring_in: Callable[[str], Imported]) -> Imported:
        agent = choose_agent(self.team, self.agent).name if self.team else None
        change = SessionChanged(team=self.team, agent=agent, cwd=directory(self.cwd) if self.cwd else None)
        done = bring_in(directory(self.cwd))
        if change != SessionChanged():
            connection.apply([command(done.session, UpdateSession(change=change))])
        connection.apply([open_tab(done.session)])
        info = connection.archive.info(done.session)
        return replace(done, warnings=list(dict.fromkeys(done.warnings)), cwd=info.cwd, agent=info.agent)


class ImportTranscript(_Import, access="local"):
    """Adds what is new in another tool's transcript, with the sub-agents' files beside it."""

    path: Path

    def handle(self, connection: Connection) -> Imported:
        return self._run_import(
            connection, lambda here: _import(connection, open_transcript(self.path), self.team, here, None)
        )


class ImportBundle(_Import):
    """Stores a bundle's sessions, event for event."""

    data: bytes
    name: str = "The file"

    def handle(self, connection: Connection) -> Imported:
        def bring_in(here: str) -> Imported:
            session, added, children = restore(connection, self.data, self.name, here)
            return Imported(session, added, "bundle", children)

        return self._run_import(connection, bring_in)


def session_for(reader: Reader | None, source: str) -> str:
    """Returns the session that exported this transcript, or else an id that is derived from its source."""
    if reader and (writers := reader.streams_on(export_topic(source))):
        return writers[0]
    return hashlib.sha256(utf8(source)).hexdigest()[:SESSION_ID_LENGTH]


def _import(
    connection: Connection, transcript: Transcript, team: Team | None, here: str, parent: str | None
) -> Imported:
    source, reader = f"{transcript.format}:{transcript.source_id}", connection.archive.open()
    session = session_for(reader, source)
    listed = reader.listing_row(session) if reader else None
    scrub = Keys(team, connection.env, Info.of(listed).key if listed else None).scrub
    known = _known(reader, session, source) if reader else set()
    if not listed:
        cwd = transcript.cwd if _is_directory(transcript.cwd) else here
        setup = Setup(title=title_for(scrub(transcript.title)), cwd=cwd or here, parent=parent, source=source)
        # Of two imports that race, one is told that the session exists, which is all that it needs.
        connection.link.send([command(session, Start(setup=setup))])
    added = _send(connection, session, source, _batches(transcript, known, scrub))
    children, warnings = list[str](), list(transcript.warnings)
    for child in transcript.children:
        below = _import(connection, child, team, here, session)
        added += below.added
        children += [below.session, *below.children]
        warnings += below.warnings
    return Imported(session, added, transcript.format, children, list(map(scrub, warnings)), transcript.cwd)


def _is_directory(name: str | None) -> bool:
    return name is not None and os.path.isabs(name) and os.path.isdir(name)


def _known(reader: Reader, session: str, source: str) -> set[str]:
    """Returns the keys that were imported already, to save sending them. The session checks again."""
    head, keys = reader.head(session), set[str]()
    for after in range(0, head.seq if head else 0, _PAGE):
        for stored in reader.events(session, after, after + _PAGE):
            if stored.type in ("item_imported", "context_rewritten", "context_exported"):
                body = unpack(stored.body)
                if body.get("source") == source:
                    keys.update(body.get("keys", ()), body.get("parts", ()), filter(None, [body.get("key")]))
    return keys


_Step = ItemImported | Cut | CostImported
_Batch = tuple[list[_Step], dict[str, bytes]]


def _batches(transcript: Transcript, known: set[str], scrub: Callable[[str], str]) -> Iterator[_Batch]:
    steps: list[_Step] = []
    blobs: dict[str, bytes] = {}
    size, news, costs = 0, False, list[float | None]()
    for event in transcript.read():
        if isinstance(event, Cut):
            if event.key not in known:
                scrubbed = {"reason": scrub(event.reason), "summary": scrub(event.summary)}
                steps.append(event.model_copy(update=scrubbed))
                size += len(event.summary)
            continue
        if isinstance(event.item, Reply) and (event.usage or event.item.blocks):
            costs.append(event.cost)
        if not known.issuperset(event.keys):
            steps.append(_item(event, scrub))
            blobs.update(event.blobs)
            calls = event.item.calls if isinstance(event.item, Reply) else ()
            size += sum(map(len, [event.item.text, *(c.arguments for c in calls), *event.blobs.values()]))
        if len(steps) >= BATCH_STEPS or size >= BATCH_BYTES:
            yield steps, blobs
            steps, blobs, size, news = [], {}, 0, True
    # Tools write 0 for a model whose price they do not know.
    cost = total(costs) or transcript.cost or None
    if costs and (news or steps):
        steps.append(CostImported(source=f"{transcript.format}:{transcript.source_id}", cost=cost))
    if steps:
        yield steps, blobs


def _item(said: ImportedItem, scrub: Callable[[str], str]) -> ItemImported:
    return ItemImported(
        key=said.key,
        item=edited(said.item, scrub, scrub),
        parts=tuple(said.parts),
        live=said.live,
        said_at=said.at,
        model=said.model,
        usage=said.usage,
        thinking=scrub(said.thinking),
    )


def _send(connection: Connection, session: str, source: str, batches: Iterator[_Batch]) -> int:
    """Returns how many items and compactions were new."""
    waiting: deque[Envelope] = deque()
    added = 0

    def oldest() -> int | None:
        with connection.archive.reader.snapshot():
            if outcome := connection.outcome(waiting[0]):
                waiting.popleft()
                last = connection.archive.reader.last_of(session, "cost_imported")
                priced = last is not None and outcome["after"] < last.seq <= outcome["seq"]
                return int(outcome["seq"] - outcome["after"]) - priced
            connection.require_progress(session)
        return None

    with connection.link.watch([session]) as watch:
        for steps, blobs in batches:
            waiting.append(command(session, Import(source=source, steps=tuple(steps))))
            connection.link.send([waiting[-1]], blobs=blobs)
            while len(waiting) > _AHEAD:
                added += connection.until(watch, session, oldest)
        while waiting:
            added += connection.until(watch, session, oldest)
    return added

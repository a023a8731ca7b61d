"""This module rebuilds a session's whole conversation from its log, for `segue show` and for exports."""

from eventstore.records import StoredEvent
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Message, Ref, Reply, Thinking, ToolResult, Usage
from orchestrator.queries.archive import Archive
from orchestrator.queries.context_usage import fills
from orchestrator.queries.rows import Row, rows_of
from orchestrator.session import events as e
from orchestrator.session.evolve.conversation import unshared
from orchestrator.session.fold import Lineage, decode
from orchestrator.session.state import State
from orchestrator.transcripts.contract import Line, Marker, SessionHistory


class _Provenance:
    """Tracks when each item was written and, for imported items, by which tool and model."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._read: dict[str, int] = {}
        self.times: dict[Ref, float] = {}
        self.tools: dict[str, None] = {}
        self.model: str | None = None

    def note(self, stream: str, stored: StoredEvent, event: e.Event) -> None:
        at = stored.at
        if isinstance(event, e.ItemImported):
            at, self.model = event.said_at or at, event.model or self.model
            self.tools[event.source.partition(":")[0]] = None
        elif isinstance(event, e.ContextRewritten) and event.key is not None:
            # Another tool's compaction has no time of its own in the log.
            at = self.times.get(f"{stream}:{stored.seq - 1}", at)
        elif isinstance(event, e.ContextAdopted) and event.at > (after := self._read.get(event.source, 0)):
            self._read[event.source] = event.at
            for earlier in self._archive.reader.events(event.source, after, event.at):
                if earlier.type != "request_sent":
                    self.note(event.source, earlier, decode(earlier))
        self.times[f"{stream}:{stored.seq}"] = at


def _contents(state: State, ref: Ref, event: e.Event, lineage: Lineage) -> list[tuple[Ref, Row]]:
    """Returns the rows that an event adds, without warnings. `state` is the session before the event."""
    own = [(ref, row) for row in rows_of(event) if not (isinstance(row, Marker) and row.kind == "warning")]
    if not isinstance(event, e.ContextAdopted):
        return own
    history = unshared(state, lineage.resolve(event.source, event.at).history)
    adopted = [(entry.ref, entry.item) for entry in history]
    # A fork happens after its history, and a merge or transfer heads the block that it brings.
    return [*adopted, *own] if event.move == "fork" else [*own, *adopted]


def conversation(archive: Archive, session: str) -> tuple[SessionHistory, State]:
    """Returns the conversation and the final state. Items from other sessions keep their original times."""
    lineage, state, origin = archive.lineage(), State(session), _Provenance(archive)
    found: list[tuple[int, Ref, Row]] = []
    usages: list[Usage] = []
    lines: list[Line] = []
    thoughts: dict[Ref, Thinking] = {}
    with gc_paused():
        for stored in archive.reader.events(session):
            event, ref = decode(stored), f"{session}:{stored.seq}"
            origin.note(session, stored, event)
            if isinstance(event, e.ReplyReceived | e.SummaryReceived | e.ItemImported) and event.usage:
                usages.append(event.usage)
            if isinstance(event, e.ItemImported) and event.thinking:
                thoughts[ref] = Thinking(model="imported", block_json="{}", readable=event.thinking)
            found += [(stored.seq, *each) for each in _contents(state, ref, event, lineage)]
            lineage.apply(state, stored, event)
        held = {entry.ref: False for entry in state.history} | {entry.ref: True for entry in state.view}
        live = True
        for seq, ref, content in found:
            # Markers, and the later parts of a reply, go with what is before them.
            live = held.get(ref, live and isinstance(content, Marker | Reply))
            if isinstance(content, Reply) and ref in thoughts:
                content = Reply(blocks=(thoughts[ref], *content.blocks))
            lines.append(Line(seq, origin.times[ref], content, live))
    setup, times = state.setup, [line.at for line in lines]
    whole = SessionHistory(
        session=session,
        title=setup.title,
        agent=setup.agent or ", ".join(origin.tools),
        model=state.chosen.model.name if setup.team else origin.model,
        cwd=setup.cwd,
        started=min([state.started, *times]),
        updated=max(times, default=state.updated),
        usage=Usage(**{name: sum(getattr(usage, name) for usage in usages) for name in Usage.model_fields}),
        # An import in format 1 recorded no cost.
        cost_usd=None
        if origin.tools and not (state.requests.sent or state.spending.imported)
        else state.spending.total,
        lines=lines,
        blob=archive.reader.blob,
        fills=fills(archive, session),
    )
    return whole, state


def counts(whole: SessionHistory, state: State) -> dict[str, int]:
    contents = [line.content for line in whole.lines]
    replies = [each for each in contents if isinstance(each, Reply)]
    prompts = ("user", "imported", "parent")
    return {
        "prompts": sum(isinstance(each, Message) and each.origin in prompts for each in contents),
        "replies": len(replies),
        "tool_calls": sum(len(reply.calls) for reply in replies),
        "tool_results": sum(isinstance(each, ToolResult) for each in contents),
        "compactions": sum(isinstance(each, Marker) and each.kind == "compaction" for each in contents),
        "requests": state.requests.sent,
    }

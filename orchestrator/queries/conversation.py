"""A session's whole history as a person reads it."""

from eventstore.records import Stored
from orchestrator.context.view import Rewrite
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Item, Message, Ref, Reply, Result, Thinking, Usage
from orchestrator.queries.archive import Archive
from orchestrator.queries.fills import fills
from orchestrator.session import events as e
from orchestrator.session.evolve.conversation import unshared
from orchestrator.session.fold import Lineage, decode
from orchestrator.session.state import State
from orchestrator.transcripts.contract import Conversation, Line, Marker

_MOVED = {"fork": "Forked", "merge": "Merged", "transfer": "Transferred"}
_REWRITTEN = {"compaction": "Compacted", "trim": "Trimmed", "clean": "Cleaned"}


def describe(rewrite: Rewrite) -> str:
    if rewrite.kind == "aside":
        return f"Set {len(rewrite.replace)} of the context's items aside. {rewrite.reason}"
    if rewrite.kind not in _REWRITTEN:
        return rewrite.reason
    sizes = (
        f" from {rewrite.tokens_before:,} to {rewrite.tokens_after:,} tokens" if rewrite.tokens_before else ""
    )
    return f"{_REWRITTEN[rewrite.kind]}{sizes}. {rewrite.reason}".strip()


def marker(event: e.Event) -> Marker | None:
    """What a reader should be told about an event that is no message."""
    match event:
        case e.ContextRewritten(key=str(), rewrite=Rewrite(kind="trim", drop=(), replace=()) as rewrite):
            return Marker("note", rewrite.reason)  # What the other tool dropped was never in this context.
        case e.ContextRewritten(rewrite=rewrite):
            return Marker(rewrite.kind, describe(rewrite))
        case e.CompactionFailed():
            return Marker("compaction failed", event.reason)
        case e.RewriteUndone():
            return Marker("undo", f"The change made by event {event.seq} was undone.")
        case e.Rewound():
            files = f"{event.count:,} file{'s' * (event.count != 1)}"
            what = f"the conversation and {files}" if event.conversation else files
            text = (
                f"Undid the last rewind: {what}." if event.undo else f"Took {what} back to event {event.to}."
            )
            return Marker("rewind", text)
        case e.ContextAdopted():
            return Marker(event.move, f"{_MOVED[event.move]} from {event.source} at event {event.at}.")
        case e.ChildStarted():
            return Marker("sub-agent", f"Started {event.agent} as session {event.child}.")
        case e.SessionChanged() if event.agent:
            return Marker("agent", f"The agent is now {event.agent}.")
        case e.SessionChanged() if event.choice is not None:
            return Marker(
                "model",
                f"Using fallback model {event.choice}." if event.choice else "Back on the first model.",
            )
        case e.SessionChanged() if event.choices:
            return Marker("model", f"The model is now {event.choices[0].model.name}.")
        case e.SessionChanged() if event.yolo is not None:
            return Marker("yolo", "Tools now run unasked." if event.yolo else "Tools now need approval.")
        case e.RuleAdded():
            return Marker("rule", f"Always allowed: {event.rule}")
        case e.RuleRevoked():
            return Marker("rule", f"No longer allowed: {event.rule}")
        case e.ExternalOpened() if event.note:
            return Marker("note", event.note)
        case e.TurnPaused():
            return Marker("paused", event.reason)
        case e.TurnEnded() if event.reason:
            return Marker(event.outcome if event.outcome != "done" else "note", event.reason)
    return None


def item_of(event: e.Event) -> Message | Reply | Result | None:
    match event:
        case e.MessageAdded():
            return event.message
        case e.ReplyReceived():
            return event.reply
        case e.ToolFinished():
            return event.result
        case e.ItemImported():
            return event.item
    return None


class _Provenance:
    """When each item was said, and by which tool and model if it was imported."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._read: dict[str, int] = {}
        self.times: dict[Ref, float] = {}
        self.tools: dict[str, None] = {}
        self.model: str | None = None

    def note(self, stream: str, stored: Stored, event: e.Event) -> None:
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


def _contents(state: State, ref: Ref, event: e.Event, lineage: Lineage) -> list[tuple[Ref, Item | Marker]]:
    """What an event adds to the conversation. `state` is the session before it."""
    briefing = event.rewrite.briefing if isinstance(event, e.ContextRewritten) else None
    own = [(ref, each) for each in (item_of(event), marker(event), briefing) if each]
    if not isinstance(event, e.ContextAdopted):
        return [*own]
    history = unshared(state, lineage.resolve(event.source, event.at).history)
    adopted = [(entry.ref, entry.item) for entry in history]
    # A fork happens after its history, and a merge or transfer heads the block that it brings.
    return [*adopted, *own] if event.move == "fork" else [*own, *adopted]


def conversation(archive: Archive, session: str) -> tuple[Conversation, State]:
    """Items that came from other sessions stand where they were adopted, with the times that they had."""
    lineage, state, origin = archive.lineage(), State(session), _Provenance(archive)
    found: list[tuple[int, Ref, Item | Marker]] = []
    usages: list[Usage] = []
    lines: list[Line] = []
    thoughts: dict[Ref, Thinking] = {}
    with gc_paused():
        for stored in archive.reader.events(session):
            event = decode(stored)
            origin.note(session, stored, event)
            if isinstance(event, e.ReplyReceived | e.SummaryReceived | e.ItemImported) and event.usage:
                usages.append(event.usage)
            if isinstance(event, e.ItemImported) and event.thinking:
                thoughts[f"{session}:{stored.seq}"] = Thinking(
                    model="imported", block_json="{}", readable=event.thinking
                )
            found += [
                (stored.seq, *each) for each in _contents(state, f"{session}:{stored.seq}", event, lineage)
            ]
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
    whole = Conversation(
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


def counts(whole: Conversation, state: State) -> dict[str, int]:
    contents = [line.content for line in whole.lines]
    replies = [each for each in contents if isinstance(each, Reply)]
    prompts = ("user", "imported", "parent")
    return {
        "prompts": sum(isinstance(each, Message) and each.origin in prompts for each in contents),
        "replies": len(replies),
        "tool_calls": sum(len(reply.calls) for reply in replies),
        "tool_results": sum(isinstance(each, Result) for each in contents),
        "compactions": sum(isinstance(each, Marker) and each.kind == "compaction" for each in contents),
        "requests": state.requests.sent,
    }

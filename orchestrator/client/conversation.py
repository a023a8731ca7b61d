"""A session's whole history as a person reads it."""

from collections.abc import Iterator

from orchestrator.client.archive import Archive
from orchestrator.collector import collector_paused
from orchestrator.context.items import Message, Reply, Result, Usage
from orchestrator.context.view import Rewrite
from orchestrator.session import events as e
from orchestrator.session.evolve import unshared
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.transcripts.contract import Conversation, Line, Marker

_MOVED = {"fork": "Forked", "merge": "Merged", "transfer": "Transferred"}
_REWRITTEN = {"compaction": "Compacted", "trim": "Trimmed", "clean": "Cleaned"}


def describe(rewrite: Rewrite) -> str:
    if rewrite.kind not in _REWRITTEN:
        return rewrite.reason
    sizes = (
        f" from {rewrite.tokens_before:,} to {rewrite.tokens_after:,} tokens" if rewrite.tokens_before else ""
    )
    return f"{_REWRITTEN[rewrite.kind]}{sizes}. {rewrite.reason}".strip()


def marker(event: e.Event) -> Marker | None:
    """What a reader should be told about an event that is no message."""
    match event:
        case e.ContextRewritten(rewrite=rewrite):
            return Marker(rewrite.kind, describe(rewrite))
        case e.CompactionFailed():
            return Marker("compaction failed", event.reason)
        case e.RewriteUndone():
            return Marker("undo", f"The change made by event {event.seq} was undone.")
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


def conversation(archive: Archive, session: str) -> tuple[Conversation, State]:
    """Items that came from other sessions stand where they were adopted."""
    lineage, state = archive.lineage(), State(session)
    lines: list[Line] = []
    usages: list[Usage] = []
    model = None

    def content(event: e.Event) -> Iterator[Message | Reply | Result | Marker]:
        if isinstance(event, e.ContextAdopted):
            source = lineage.resolve(event.source, event.at)
            yield from (entry.item for entry in unshared(state, source.history))
        yield from filter(None, (item_of(event), marker(event)))
        if isinstance(event, e.ContextRewritten) and event.rewrite.briefing:
            yield event.rewrite.briefing

    with collector_paused():
        for stored in archive.reader.events(session):
            event, at = decode(stored), stored.at
            if isinstance(event, e.ItemImported):
                at, model = event.said_at or at, event.model or model
            if isinstance(event, e.ReplyReceived | e.SummaryReceived | e.ItemImported) and event.usage:
                usages.append(event.usage)
            lines += [Line(stored.seq, at, each) for each in content(event)]
            lineage.apply(state, stored, event)
    setup = state.setup
    whole = Conversation(
        session=session,
        title=setup.title,
        agent=setup.agent,
        model=state.chosen.model.name if setup.team else model,
        cwd=setup.cwd,
        started=min([state.started, *(line.at for line in lines)]),
        updated=state.updated,
        usage=Usage(**{name: sum(getattr(usage, name) for usage in usages) for name in Usage.model_fields}),
        cost_usd=None if state.unpriced else state.cost,
        lines=lines,
        blob=archive.reader.blob,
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
        "requests": state.requests,
    }

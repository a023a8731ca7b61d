"""This module applies the events of imported transcripts and bundles to a session's state."""

from dataclasses import fields

from orchestrator.context.view import TokenCount, without_thinking
from orchestrator.session import events as e
from orchestrator.session.evolve.conversation import append, as_history
from orchestrator.session.files_state import Files
from orchestrator.session.state import Conversation, Requests, Spending, State


def item_imported(state: State, event: e.ItemImported) -> None:
    setup, usage, ref = state.setup, event.usage, f"{state.id}:{state.seq}"
    # Another tool's token count is valid only while that tool alone has changed the view.
    if usage and usage.context and event.live and event.source == setup.source and setup.team is None:
        rewrites = state.conversation.undo_points
        rewritten_here = rewrites and f"{state.id}:{rewrites[-1].seq}" not in state.imports.brought_by
        if not (state.conversation.lineage or rewritten_here):
            state.prompting.reading = TokenCount(None, state.view, len(state.view), usage)
    append(state, event.item, event.live)
    # Segue's own export also marks as not live whatever a compaction had removed.
    if not (event.live or event.source.startswith("segue-json")):
        state.conversation.abandoned.add(ref)
    state.imports.brought_by[ref] = event.source
    if event.continues and (first := state.imports.keys.get((event.source, event.continues))):
        state.imports.grown.setdefault(first, []).append(ref)
    for key in (event.key, *event.parts):
        state.imports.keys[event.source, key] = ref


def restored(state: State, event: e.SessionRestored) -> None:
    """Resets the state, copying only listed fields, so that a field added later is reset by default."""
    said, spent = state.conversation, state.spending
    fresh = State(
        state.id,
        e.Setup(title=state.setup.title, cwd=event.cwd, parent=event.parent),
        seq=state.seq,
        output_seq=state.output_seq,
        started=state.started,
        updated=state.updated,
        conversation=Conversation(
            view=as_history(without_thinking(said.view)),
            history=as_history(said.history),
            abandoned=said.abandoned,
            reply=said.reply,
            reply_seq=said.reply_seq,
            lineage=said.lineage,
        ),
        imports=state.imports,
        files=Files(unrecorded=state.seq if state.files.steps else 0),  # A bundle has no checkpoints.
        requests=Requests(sent=state.requests.sent),
        spending=Spending(
            cost=spent.cost, unpriced=spent.unpriced, worked=spent.worked, imported=spent.imported
        ),
    )
    for each in fields(State):
        setattr(state, each.name, getattr(fresh, each.name))

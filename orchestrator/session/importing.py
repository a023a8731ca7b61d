"""This module records part of another tool's transcript as events, skipping what was imported before."""

from orchestrator.context import sizes
from orchestrator.context.view import Replacement, Rewrite, rewritten
from orchestrator.model.items import CLEARED, Entry, Message, Ref, Reply, ToolResult
from orchestrator.session.commands import Cut, Import
from orchestrator.session.draft import Draft
from orchestrator.session.events import ContextRewritten, CostImported, ItemImported
from orchestrator.session.evolve.conversation import as_history
from orchestrator.session.state import State

_NO_SUMMARY = "The earlier conversation was compacted by another tool, whose summary cannot be read."


def import_steps(draft: Draft, command: Import) -> None:
    state, source = draft.state, command.source
    for step in command.steps:
        if isinstance(step, CostImported):
            if (source, step.cost) not in state.spending.imported.items():
                draft.record(step)
        elif isinstance(step, Cut):
            if (source, step.key) not in state.imports.keys:
                rewrite = _rewrite(state, source, step)
                draft.record(ContextRewritten(rewrite=rewrite, key=step.key, source=source))
        elif new := _unseen(state, source, step):
            [entry] = as_history([Entry("", new.item)])
            draft.record(new.model_copy(update={"source": source, "item": entry.item}))


def _unseen(state: State, source: str, step: ItemImported) -> ItemImported | None:
    """Returns the new part of an item. A reply that was incomplete at the last import can have new blocks."""
    if (source, step.key) not in state.imports.keys:
        return step
    new = [part for part in step.parts if (source, part) not in state.imports.keys]
    if not new or not isinstance(step.item, Reply):
        return None
    rest = Reply(blocks=step.item.blocks[-len(new) :])
    keys = {"key": new[0], "parts": tuple(new[1:]), "continues": step.continues or step.key}
    return step.model_copy(update={**keys, "item": rest, "usage": None, "thinking": ""})


def _rewrite(state: State, source: str, cut: Cut) -> Rewrite:
    """Applies a cut only to this transcript's own entries, since the other tool never saw the rest."""

    def refs(keys: tuple[str, ...]) -> set[Ref]:
        named = {state.imports.keys.get((source, key), "") for key in keys}
        return named | {later for ref in named for later in state.imports.grown.get(ref, ())}

    own = [entry for entry in state.view if state.imports.brought_by.get(entry.ref) == source]
    if cut.compaction:
        kept = refs(cut.keep)
        rewrite = Rewrite(
            kind="compaction",
            reason=cut.reason,
            drop=tuple(entry.ref for entry in own if entry.ref not in kept),
            briefing=Message(origin="summary", text=cut.summary or _NO_SUMMARY),
            before=next((entry.ref for entry in own if entry.ref in kept), None),
            summary=cut.summary,
        )
    else:
        dropped, cleared = refs(cut.drop), refs(cut.clear)
        rewrite = Rewrite(
            kind="trim",
            reason=cut.reason,
            drop=tuple(entry.ref for entry in own if entry.ref in dropped),
            replace=tuple(_cleared(e) for e in own if e.ref in cleared and isinstance(e.item, ToolResult)),
        )
    # Estimated from bytes: tokenizing a long transcript would take most of the import's time.
    before, after = (sizes.bulk_of(view).tokens for view in (state.view, rewritten(state.view, rewrite, "")))
    return rewrite.model_copy(update={"tokens_before": before, "tokens_after": after})


def _cleared(entry: Entry) -> Replacement:
    return Replacement(ref=entry.ref, item=entry.item.model_copy(update={"text": CLEARED, "images": ()}))

"""This module changes the conversation in a session's state: it appends, rewrites, undoes and merges."""

from collections.abc import Sequence

from orchestrator.context.compaction import rules
from orchestrator.context.view import Rewrite, TokenCount, rewritten, without_thinking
from orchestrator.model.items import Entry, Item, Message
from orchestrator.session import events as e
from orchestrator.session.files_state import UndoPoint
from orchestrator.session.state import State


def append(state: State, item: Item, live: bool = True) -> None:
    entry = Entry(f"{state.id}:{state.seq}", item)
    state.conversation.history.append(entry)
    if live:
        state.conversation.view.append(entry)


def as_history(entries: Sequence[Entry]) -> list[Entry]:
    """Marks users' and parents' messages as imported, so that they lack this user's authority."""
    return [
        Entry(entry.ref, entry.item.model_copy(update={"origin": "imported"}))
        if isinstance(entry.item, Message) and entry.item.origin in ("user", "pin", "parent")
        else entry
        for entry in entries
    ]


def _edit_view(state: State, rewrite: Rewrite) -> None:
    ref = f"{state.id}:{state.seq}"
    state.conversation.view = rewritten(state.conversation.view, rewrite, ref)
    if rewrite.briefing:
        state.conversation.history.append(Entry(ref, rewrite.briefing))


def apply_rewrite(state: State, rewrite: Rewrite) -> None:
    said = state.conversation
    if rewrite.kind == "unpin":
        said.unpinned.update(rewrite.drop)
    elif rewrite.kind != "thinking":
        said.undo_points.append(UndoPoint(state.seq, rewrite.kind, said.view))
        # An agent without tools gets `recall` as soon as there is something to recall.
        state.prompting.stale |= (
            state.prompting.frozen is not None and not state.prompting.frozen.prompt.tools
        )
    _edit_view(state, rewrite)
    if rewrite.kind == "aside":
        said.aside[f"{state.id}:{state.seq}"] = rewrite.replace


def undo(state: State) -> None:
    said = state.conversation
    *said.undo_points, before = said.undo_points
    known = {entry.ref for entry in before.view} | {f"{state.id}:{before.seq}"}
    dropped = rules.dropped(said.view, said.history)
    restored = [rules.unpinned(entry, dropped) for entry in before.view if entry.ref not in said.unpinned]
    said.view = without_thinking([*restored, *(entry for entry in said.view if entry.ref not in known)])
    said.aside.pop(f"{state.id}:{before.seq}", None)


def unshared(state: State, entries: Sequence[Entry]) -> list[Entry]:
    """Returns the entries that are not in this session's history."""
    known = {entry.ref for entry in state.conversation.history}
    return [entry for entry in entries if entry.ref not in known]


def adopt(state: State, event: e.ContextAdopted, source: State) -> None:
    said = state.conversation
    incoming, history = unshared(state, source.view), unshared(state, source.history)
    if event.foreign:
        incoming, history = as_history(incoming), as_history(history)
    said.history += history
    said.abandoned |= source.conversation.abandoned
    said.aside |= source.conversation.aside
    said.lineage = max(said.lineage, source.conversation.lineage + 1)
    if event.move == "fork" and not event.foreign:
        # With the same prompt the prefix is the same, so the provider's cache and signatures still hold.
        said.view = incoming
        workers = (it for it in source.family.children.values() if it.child in source.family.reports)
        state.family.inherited = source.family.inherited | {it.child: it for it in workers if it.worktree}
        state.prompting.frozen = source.prompting.frozen
        state.prompting.added_tools = source.prompting.added_tools
        state.prompting.learned_windows = dict(source.prompting.learned_windows)
        state.prompting.corrections = dict(source.prompting.corrections)
        said.notes = [note for note in source.conversation.notes if not note.scope]
        if reading := source.prompting.reading:
            entries = said.view if reading.entries is source.view else reading.entries
            state.prompting.reading = TokenCount(reading.prompt, entries, reading.count, reading.usage)
    else:
        said.view += without_thinking(incoming)
    for rewrite in filter(None, (event.cleaning, event.fitting)):
        _edit_view(state, rewrite)

"""This module applies a trial's change to the conversation that it has adopted."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from orchestrator.context.exchanges import cut_points
from orchestrator.context.view import without_thinking
from orchestrator.model.items import Entry, Message, Ref
from orchestrator.session import events as e
from orchestrator.session.state import State


def exchanges(view: Sequence[Entry]) -> list[Sequence[Entry]]:
    """Splits a view into messages, and replies with their results."""
    return [view[start:end] for start, end in pairwise([*cut_points(view), len(view)])]


def removed(before: Sequence[Entry], after: Sequence[Entry]) -> list[Entry]:
    """Returns each exchange that a rewrite dropped or shortened, whole."""
    left = {entry.ref: entry.item for entry in after}
    touched = (part for part in exchanges(before) if any(left.get(it.ref) != it.item for it in part))
    return [entry for part in touched for entry in part]


def context_changed(state: State, event: e.ContextChanged, resolve: Callable[[str, int], State]) -> None:
    said, change = state.conversation, event.change
    gone = {f"{event.source}:{seq}" for seq in (*change.without, *change.restored)}
    results = {f"{event.source}:{seq}": text for seq, text in change.results}
    for seq in sorted(change.restored, reverse=True):
        before, after = resolve(event.source, seq - 1), resolve(event.source, seq)
        places = _places(before.view, said.history) | _places(said.view, said.history)
        entries = {entry.ref: entry for entry in (*said.view, *removed(before.view, after.view))}
        said.view = sorted(entries.values(), key=lambda entry: places[entry.ref])

    def changed(entry: Entry) -> Entry:
        if entry.ref not in results:
            return entry
        fields = {"text": results[entry.ref], "error": False, "denied": False, "full": None, "images": ()}
        return Entry(entry.ref, entry.item.model_copy(update=fields))

    # The history changes too, or `recall` and the next briefing would bring the original back.
    said.history = [changed(entry) for entry in said.history if entry.ref not in gone]
    said.view = without_thinking(changed(entry) for entry in said.view if entry.ref not in gone)


def _places(view: Sequence[Entry], history: Sequence[Entry]) -> dict[Ref, float]:
    """A briefing came later than the entries that it stands before."""
    arrival = {entry.ref: place for place, entry in enumerate(history)}
    places, following = dict[Ref, float](), float(len(history))
    for entry in reversed(view):
        is_briefing = isinstance(entry.item, Message) and entry.item.origin == "summary"
        following = places[entry.ref] = following - 0.5 if is_briefing else arrival.get(entry.ref, following)
    return places

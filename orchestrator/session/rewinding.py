"""This module turns the outcomes of checkpoints and rewinds into events, and checks a rewind's target."""

import shlex
from collections.abc import Sequence

from eventstore.codec import pack
from orchestrator.model.changes import Changes, Overwritten, files_in, packed, ref_name
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import Message
from orchestrator.model.text import visible
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.draft import Draft
from orchestrator.session.evolve.files import mark_at
from orchestrator.session.state import State

PATHS_NAMED = 20
"""The most paths that an event, a notice or a message lists."""


def named(paths: Sequence[str], count: int | None = None) -> str:
    more = (count or len(paths)) - len(paths[:PATHS_NAMED])
    return ", ".join(_first(paths)) + (f" and {more:,} more" if more else "")


def _first(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(visible, paths[:PATHS_NAMED]))


def overwritten_warning(versions: Sequence[Overwritten], session: str) -> str:
    """Says how to get back the edits that a command discarded, if there are any."""
    if not (paths := sorted({it.path for it in versions if it.by_hand})):
        return ""
    [first, *others] = [it for it in versions if it.by_hand]
    which = "PATH" if paths[1:] else shlex.quote(paths[0]) if others else first.id
    return (
        f"Saved while a command ran, and then overwritten: {named(paths)}. If that was your edit, "
        f"`segue diff {session} --overwritten {which}` has it, as a patch for `git apply`."
    )


def compared(draft: Draft, found: o.CheckpointsCompared) -> None:
    paths = files_in(found.changes)
    draft.record(
        e.FilesChanged(
            commit=found.commit,
            changes=draft.keep(packed(found.changes)) if found.changes else None,
            paths=_first(paths),
            count=len(paths),
            uncovered=_first(found.uncovered),
            problem=visible(found.problem),
            watched=found.watched,
            overwritten=tuple(found.overwritten),
        )
    )


def point_before(state: State, turns: int) -> int:
    """Returns the event before the prompt that began the last `turns` turns."""
    prompts = [
        int(seq)
        for entry in state.history
        for session, _, seq in [entry.ref.partition(":")]
        if session == state.id and isinstance(entry.item, Message) and entry.item.origin in ("user", "parent")
    ]
    prompts[:0] = [state.continued] * bool(state.continued)
    if not 0 < turns <= len(prompts):
        has = f"{len(prompts) or 'no'} turn{'s' * (len(prompts) != 1)}"
        again = "To repeat its last rewind in another way, undo that first." * bool(state.files.rewinds)
        raise BadInput(f"Session {state.id} has {has} of its own to rewind. {again}".rstrip())
    return prompts[-turns] - 1


def safe_point_for(state: State, seq: int) -> int:
    """Returns the safe point that the conversation goes back to in a rewind to `seq`."""
    first = state.files.marks[0].seq
    if not first <= seq <= state.seq:
        raise BadInput(f"Session {state.id} can go back to events {first} to {state.seq}, and not to {seq}.")
    return mark_at(state, seq).seq


def require_idle(state: State) -> None:
    if state.turn or state.files.open or not state.safe:
        doing = "is running" if state.status == "running" else "waits in the middle of a turn"
        raise BadInput(f"Session {state.id} {doing}.", Remedy("interrupt", state.id), code="conflict")


def undo_of(state: State, force: bool) -> e.RewindStarted:
    if not state.files.rewinds:
        raise BadInput("There is no rewind to undo.")
    last = state.files.rewinds[-1]
    changes = (last.changes,) if last.changes else ()
    return e.RewindStarted(
        to=last.before, conversation=last.conversation, changes=changes, force=force, undoes=last.seq
    )


def start(draft: Draft, command: c.Rewind) -> None:
    state = draft.state
    require_idle(state)
    if state.seq != command.seen:
        raise BadInput(f"Session {state.id} has just changed. Check it, and try again.", code="conflict")
    draft.record(command.rewind.model_copy(update={"keeps_pins": True}))
    if not command.rewind.changes:
        finish(draft, o.FilesRestored([], []))


def planned(draft: Draft, plan: o.RewindPlan) -> None:
    assert draft.state.files.rewinding
    if plan.collisions and not draft.state.files.rewinding.started.force:
        reason = f"Nothing was changed. {collided(plan.changes, plan.collisions)}"
        draft.record(e.RewindFailed(reason=reason, collisions=_first(plan.collisions)))
    else:
        draft.record(
            e.RewindPlanned(
                changes=draft.keep(packed(plan.changes)),
                collisions=_first(plan.collisions),
                missed=draft.keep(pack(dict(plan.missed))) if plan.missed else None,
                kept=_first([path for path, why in plan.missed.items() if why != "dependencies"]),
            )
        )


def collided(changes: Changes, collisions: Sequence[str]) -> str:
    refs = [ref_name(path, changes[path].repository) for path in collisions if changes[path].ref]
    files = [path for path in collisions if not changes[path].ref]
    said = [f"These have moved since, in git: {named(refs)}."] if refs else []
    return " ".join(said + ([f"Later edits collide with this: {named(files)}."] if files else []))


def finish(draft: Draft, done: o.FilesRestored) -> None:
    assert draft.state.files.rewinding
    _, started, plan = draft.state.files.rewinding
    draft.record(
        e.Rewound(
            to=started.to,
            conversation=started.conversation,
            undo=started.undoes is not None,
            paths=_first(done.paths),
            count=len(done.paths),
            left=_first(done.left),
        )
    )
    # If files and conversation are rewound together, the model needs no notice.
    if done.paths and not started.conversation:
        what = "undid a rewind of" if started.undoes else "took back changes to"
        text = f"The user {what} these files, so they differ from what you last saw: {named(done.paths)}."
    elif kept := [*started.kept, *(plan.kept if plan else ()), *done.left]:
        text = f"The user took back later turns, but these files keep their changes: {named(kept)}."
    else:
        return
    draft.notify(f"{text} Read before you edit.")

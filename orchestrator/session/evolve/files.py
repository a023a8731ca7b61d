"""This module applies checkpoint and rewind events to a session's state."""

from bisect import bisect_right

from orchestrator.context.exchanges import is_pin
from orchestrator.context.view import without_thinking
from orchestrator.model.items import Entry, Message
from orchestrator.session import events as e
from orchestrator.session.files_state import CompletedRewind, SafePoint, Step
from orchestrator.session.state import State


def mark(state: State) -> None:
    said = state.conversation
    state.files.marks.append(
        SafePoint(
            *(state.seq, state.updated, state.setup.agent, said.reply, said.reply_seq),
            *(said.view, len(said.view), said.history, len(said.history)),
            *(said.undo_points, len(said.undo_points), said.notes, len(said.notes)),
        )
    )


def mark_at(state: State, seq: int) -> SafePoint:
    """Returns the last safe point at or before `seq`."""
    return state.files.marks[bisect_right(state.files.marks, seq, key=lambda each: each.seq) - 1]


def checkpoint_taken(state: State, event: e.CheckpointTaken, at: float) -> None:
    files, calls = state.files, tuple(state.calls[call].call for call in event.calls)
    begun = Step(state.id, state.seq, at, at, calls, event, e.FilesChanged())
    files.open, files.watch = files.watch if event.background and files.watch else begun, None
    for call in calls:
        files.unrecorded_tools.pop(call.name, None)
    files.turn = state.turn.began if state.turn else files.turn


def files_changed(state: State, event: e.FilesChanged, at: float) -> None:
    files, step = state.files, state.files.open
    assert step
    # Background jobs' changes belong to the turn in which they were last seen running.
    seq = step.seq if step.before.background else state.seq - 1
    files.steps.append(step._replace(seq=seq, ended=at, after=event))
    files.open = None
    if event.watched:
        since = e.CheckpointTaken(
            directory=step.before.directory, commit=event.commit, background=True, format=3
        )
        # After a checkpoint that failed, it also has what the step's own calls did.
        files.watch = Step(state.id, state.seq, at, at, (), since, e.FilesChanged(), idle=not event.problem)


def turn_ended(state: State) -> None:
    if state.files.watch:
        state.files.watch = state.files.watch._replace(idle=True)


def rewind_planned(state: State, event: e.RewindPlanned) -> None:
    assert state.files.rewinding
    state.files.rewinding = state.files.rewinding._replace(planned=event)
    _forget(state)


def forgotten_by(state: State, started: e.RewindStarted) -> tuple[float, float] | None:
    """Returns the span of time that a rewind takes out of the conversation."""
    forgets = started.conversation and not started.undoes
    return (mark_at(state, started.to).at, state.updated) if forgets else None


def _forget(state: State) -> None:
    assert state.files.rewinding
    state.files.forgotten = forgotten_by(state, state.files.rewinding.started) or state.files.forgotten


def rewound(state: State, at: float) -> None:
    files = state.files
    assert files.rewinding
    _forget(state)
    (began, started, planned), files.rewinding = files.rewinding, None
    flipped, pins = frozenset(started.steps), [entry for entry in state.view if is_pin(entry.item)]
    if started.undoes:
        undone = files.rewinds.pop()
        flipped = undone.steps
        if started.conversation:
            _bring_back(state, undone)
    elif started.conversation:
        _restore(state, mark_at(state, started.to))
    if started.keeps_pins and started.conversation:
        _set_pins(state, pins)
    files.taken_back ^= flipped
    files.rewound_at += [at] if planned else []
    # An undo that was forced over someone's edits can itself be undone.
    if not started.undoes or (planned and planned.collisions):
        changes = planned.changes if planned else None
        files.rewinds.append(CompletedRewind(state.seq, began - 1, started.conversation, flipped, changes))


def _restore(state: State, to: SafePoint) -> None:
    said, team = state.conversation, state.setup.team
    said.view, said.history = without_thinking(to.view[: to.seen]), to.history[: to.said]
    said.undo_points, said.notes = to.undo_points[: to.undoable], to.notes[: to.noted]
    said.reply, said.reply_seq = to.reply, to.reply_seq
    said.unpinned -= {entry.ref for entry in said.view}
    state.external = state.ended = None
    if to.agent != state.setup.agent and team and to.agent in team.agents:
        state.setup = state.setup.model_copy(update={"agent": to.agent})
        state.prompting.choice, state.prompting.added_tools, state.prompting.stale = 0, (), True


def _set_pins(state: State, pins: list[Entry]) -> None:
    """A pin is the user's rule for the session, and no part of a turn."""
    said, wanted = state.conversation, {entry.ref for entry in pins}
    gone = {entry.ref for entry in said.view if is_pin(entry.item)} - wanted
    seen, known = ({entry.ref for entry in entries} for entries in (said.view, said.history))
    said.view = [it for it in (*said.view, *(it for it in pins if it.ref not in seen)) if it.ref not in gone]
    said.history = [*said.history, *(it for it in pins if it.ref not in known)]
    said.unpinned |= gone


def _bring_back(state: State, undone: CompletedRewind) -> None:
    """Undoes a rewind: restores the removed entries, followed by whatever has been said since."""
    said, after = state.conversation, mark_at(state, undone.seq)
    known = {entry.ref for entry in after.history[: after.said]}

    def newer(entry: Entry) -> bool:
        item = entry.item
        its_notice = isinstance(item, Message) and item.origin == "notice"
        return entry.ref not in known and not (its_notice and entry.ref == f"{state.id}:{undone.seq + 1}")

    view, history = without_thinking(filter(newer, said.view)), [*filter(newer, said.history)]
    notes = said.notes[after.noted :]
    _restore(state, mark_at(state, undone.before))
    said.view += view
    said.history += history
    said.notes += notes

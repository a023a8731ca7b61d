"""This module lets a batch's other tasks go on while one of them waits for the user, or sleeps."""

from eventstore.records import Envelope
from orchestrator.batch import events as batch
from orchestrator.session.state import State


def stepping_aside(state: State, *, back: bool = False, unless: str = "") -> list[Envelope]:
    """Returns the command by which a task or its sub-agent frees its slot, or takes it `back`.

    The batch whose budget is named `unless` gets none, since that budget holds up all its tasks.
    """
    order = batch.SetAside(session=state.root, back=back)
    return [
        batch.COMMANDS.envelope(f"{state.id}:{state.seq}:aside", budget.partition("/")[0], order)
        for budget in state.setup.pots
        if budget.startswith(batch.PREFIX) and budget != unless
    ]


def standing(state: State) -> tuple[bool, bool]:
    """Returns whether it needs no slot, and whether it waits at all."""
    return bool(state.approvals) or state.asleep, state.status == "waiting"


def on_change(state: State, was_aside: bool, was_waiting: bool) -> list[Envelope]:
    """Returns what a decision must tell batches. A map hears of any wait, to wake its owner's caller."""
    found = stepping_aside(state, back=was_aside) if was_aside != standing(state)[0] else []
    if state.setup.batch and state.setup.parent and was_waiting != (state.status == "waiting"):
        order = batch.SetAside(session=state.id, back=was_waiting)
        found.append(batch.COMMANDS.envelope(f"{state.id}:{state.seq}:waits", state.setup.batch, order))
    return found

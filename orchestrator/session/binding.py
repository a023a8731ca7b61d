"""This module decides whose turn it is: which message may join a turn, and who may take one over."""

from orchestrator.model.binding import Binding
from orchestrator.session import events as e
from orchestrator.session import python_tools
from orchestrator.session.commands import Command, Rebind, Send, UpdateSession
from orchestrator.session.draft import Draft
from orchestrator.session.state import State


def held_back(state: State, command: Command) -> bool:
    if isinstance(command, Send) and command.firing and state.turn:
        # Its cap and its rights are not for a turn that is at work. That may have just been woken for it.
        at_its_cap = state.turn.firing and state.turn.paused and state.turn.paused.need == "budget"
        return not (state.turn.woken or at_its_cap)
    new = command.binding if isinstance(command, Send | UpdateSession) else None
    return new is not None and is_another(state, new)


def is_another(state: State, new: Binding) -> bool:
    """Whether a message must wait for the end of the turn, because it may be someone else's."""
    if not state.turn:
        return False
    old, code = state.binding, state.setup.team and state.setup.team.code
    if (new.caller, new.token) != (old.caller, old.token):
        return True
    if not (new.id or old.id):  # Neither sender brought objects of its own.
        return False
    if new.caller:  # The same user may bring new objects, but must not take the turn's `deps` away.
        return bool(new.id and old.deps and not new.deps)
    return old.deps or new.deps or new.code not in ("", code.id if code else "")


def for_message(state: State, command: Send) -> Binding | None:
    """Returns the binding to record. A message from no program leaves a turn that it joins where it is."""
    return None if state.turn and command.binding and not command.binding.id else command.binding


def is_for_this_turn(state: State, command: Rebind) -> bool:
    return state.turn is not None and state.binding.turn == command.binding.turn


def rebind(draft: Draft, command: Rebind) -> None:
    """The turn keeps its caller. One that has `deps` is not given to a call without any.

    A binding without an id says that its program is leaving the turn.
    """
    state, old, new = draft.state, draft.state.binding, command.binding
    if is_for_this_turn(state, command) and new.id != old.id:
        if not new.id and new.program == old.program:
            draft.record(e.TurnRebound(binding=old.model_copy(update={"program": "", "id": ""})))
            if any(each.assignment.reserved for each in python_tools.outstanding(state)):
                python_tools.offer_again(draft)
        elif new.id and new.deps >= old.deps:
            draft.record(
                e.TurnRebound(binding=new.model_copy(update=old.model_dump(include={"caller", "token"})))
            )
            python_tools.offer_again(draft, new.program)
    for child in state.family.unreported:
        draft.post(child, command)

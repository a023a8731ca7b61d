"""This module decides whose turn it is: which message may join a turn, and who may take one over."""

from orchestrator.model.binding import Binding
from orchestrator.session import events as e
from orchestrator.session import python_tools
from orchestrator.session.commands import Command, Rebind, Send, UpdateSession
from orchestrator.session.draft import Draft
from orchestrator.session.state import State


def held_back(state: State, command: Command) -> bool:
    """Whether a message must wait for the end of the turn, because it may be someone else's."""
    if not (state.turn and isinstance(command, Send | UpdateSession) and (new := command.binding)):
        return False
    old, code = state.binding, state.setup.team and state.setup.team.code
    if new.caller != old.caller:
        return True
    if new.caller:  # The same user may bring new objects, but must not take the turn's `deps` away.
        return bool(new.id and old.deps and not new.deps)
    return old.deps or new.deps or new.code not in ("", code.id if code else "")


def for_message(state: State, command: Send) -> Binding | None:
    """Returns the binding to record. A message from no program leaves a turn that it joins where it is."""
    return None if state.turn and command.binding and not command.binding.id else command.binding


def is_for_this_turn(state: State, command: Rebind) -> bool:
    return state.turn is not None and state.binding.turn == command.binding.turn


def rebind(draft: Draft, command: Rebind) -> None:
    """The turn keeps its caller. One that has `deps` is not given to a call without any."""
    state, new = draft.state, command.binding
    if is_for_this_turn(state, command) and new.id != state.binding.id and new.deps >= state.binding.deps:
        draft.record(e.TurnRebound(binding=new.model_copy(update={"caller": state.binding.caller})))
        python_tools.offer_again(draft, new.program)
    for child in state.family.unreported:
        draft.post(child, command)

"""This module decides how a fork goes on, and gives a trial the recorded user's messages at their times."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.context.view import Context
from orchestrator.model.binding import Binding
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Entry, Message, Ref, Reply
from orchestrator.model.trial import Change
from orchestrator.session import events as e
from orchestrator.session.commands import Continue
from orchestrator.session.draft import Draft
from orchestrator.session.evolve.trials import exchanges
from orchestrator.session.state import State


def is_unfinished(state: State) -> bool:
    """Whether its turn would make another request."""
    return bool(state.turn and not (state.turn.final or state.turn.closing))


def go_on(draft: Draft, command: Continue) -> None:
    source, trial = draft.facts.resolve(command.source, command.at), draft.state.setup.trial
    if draft.state.turn or not (trial or is_unfinished(source)):
        raise BadInput("There is no turn to go on with.")
    change = trial.change if trial else Change()
    if change.results or change.without or change.restored:
        draft.record(e.ContextChanged(source=command.source, change=change.model_copy(update={"pins": ()})))
    if source.files.watch:
        draft.notify("Any background job that you started has ended. Start it again if you need it.")
    for text in change.pins:
        draft.record(e.MessageAdded(message=Message(origin="pin", text=text)))
    if source.turn and is_unfinished(source):
        draft.record(
            e.TurnContinued(
                replies=source.turn.replies, fingerprint=command.fingerprint, binding=command.binding
            )
        )
    else:
        begin_next_turn(draft, command.binding)


def begin_next_turn(draft: Draft, binding: Binding | None) -> bool:
    """Returns whether the recorded user had more to say."""
    state = draft.state
    for later in state.setup.trial.later[state.replayed :] if state.setup.trial else ():
        _deliver(draft, later.message, binding)
        if state.turn:
            return True
    return False


def steer(draft: Draft) -> bool:
    """Delivers the message that came at this point of the recorded turn, if one did."""
    state = draft.state
    assert state.turn
    later = state.setup.trial.later[state.replayed : state.replayed + 1] if state.setup.trial else ()
    if due := bool(later and later[0].replies is not None and later[0].replies <= state.turn.replies):
        _deliver(draft, later[0].message, None)
    return due


def _deliver(draft: Draft, message: Message, binding: Binding | None) -> None:
    starts = message.origin != "pin"
    draft.record(e.MessageAdded(message=message, starts_turn=starts, binding=binding, replayed=True))


def replies_in(history: Sequence[Entry]) -> list[Ref]:
    return [entry.ref for entry in history if isinstance(entry.item, Reply)]


def keeps(state: State) -> bool:
    return bool(state.setup.trial and state.setup.trial.keep is not None)


def trimmable(state: State, context: Context) -> Context:
    """Leaves out the exchanges that the trial keeps, which are then neither counted nor trimmed."""
    if not (state.setup.trial and (places := set(state.setup.trial.keep or ()))):
        return context
    kept = {ref for place, ref in enumerate(replies_in(state.history)) if place in places}
    parts = (part for part in exchanges(context.view) if part[0].ref not in kept)
    return replace(context, view=[entry for part in parts for entry in part])

"""This module applies waits, signals and the firings of schedules to a session's state."""

from orchestrator.model.firing import Firing
from orchestrator.session import events as e
from orchestrator.session.state import SHORT_WAIT, State


def started(state: State, event: e.WaitStarted, at: float) -> None:
    call = state.calls[event.call]
    call.stage, call.wait, call.since = "waiting", event, at
    call.waits_for, state.output_seq = (event.child,) if event.child else (), state.seq
    if state.asleep:  # A firing that joined the session has done its part. One that started it still runs.
        state.firings = [it for it in state.firings if not it.joins]


def ended(state: State, event: e.WaitEnded, at: float) -> None:
    call = state.calls[event.call]
    assert call.wait and state.turn
    state.turn.woken = event.by == "message"
    if event.by == "signal":
        state.signals.remove(next(it for it in state.signals if it[1].name == call.wait.signal))
    if event.by == "signal" or at - call.since >= SHORT_WAIT:
        state.turn.repeats = 0  # Waiting for the same thing again is no sign of a loop.


def cap_changes(state: State, firing: Firing | None) -> None:
    """Call it before a turn begins or ends. `max_tokens` may have been lowered to fit a firing's cap."""
    old, frozen = state.turn and state.turn.firing, state.prompting.frozen
    differs = (old and old.cap) != (firing and firing.cap)
    state.prompting.stale |= differs and frozen is not None and not frozen.prompt.facts.model.max_tokens

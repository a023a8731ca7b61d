"""This module applies the events of checks and landings to a session's state."""

from orchestrator.session import events as e
from orchestrator.session.state import State
from orchestrator.session.work_state import Landed


def check_ran(state: State, event: e.CheckRan) -> None:
    assert state.turn
    state.work.check, state.work.latest = event, event.work or state.work.latest
    state.turn.checks += 1
    if event.again:
        state.turn.final = None


def turn_ended(state: State, event: e.TurnEnded) -> None:
    state.work.latest, state.work.review = event.work or state.work.latest, None


def set_aside(state: State, event: e.WorkSetAside) -> None:
    assert state.work.landing
    state.work.latest = state.work.landing.set_aside = event.work


def landing_planned(state: State, event: e.LandingPlanned) -> None:
    assert state.work.landing
    state.work.landing.planned = event


def landing_ended(state: State, event: e.LandingEnded, at: float) -> None:
    work, landing = state.work, state.work.landing
    assert landing
    branch = landing.started.branch
    work.landing, work.ended, work.latest = None, event, event.work or work.latest
    if event.outcome == "landed" and landing.planned:
        work.latest = landing.planned.work
        work.landed = [it for it in work.landed if not (landing.started.again and it.branch == branch)]
        work.landed.append(Landed(branch, landing.planned, at))
    elif event.outcome == "sent_back" and not landing.started.again:
        work.in_base += [
            it.planned.work for it in work.landed_on(branch)[-1:] if it.planned.work not in work.in_base
        ]
    elif event.outcome == "undone":
        work.landed.remove(work.landed_on(branch)[-1])

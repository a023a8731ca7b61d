"""This module decides what follows a check, and how a landing starts and ends."""

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Message
from orchestrator.model.work import Work
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.draft import Draft
from orchestrator.session.rewinding import require_idle
from orchestrator.session.state import State
from orchestrator.session.work_state import since

_NEW_BASE = (
    "Your work could not be landed. Your worktree now holds the project as it stands, with your changes "
    "merged in, and `git diff` shows them."
)


def checked(draft: Draft, outcome: o.CheckFinished) -> None:
    turn, setup = draft.state.turn, draft.state.setup
    assert turn
    again = bool(outcome.failure) and turn.checks < setup.tries
    draft.record(e.CheckRan(passed=not outcome.failure, work=outcome.work, again=again))
    if again:
        draft.notify(
            f"The work is not done until this check passes: {setup.check}\n{outcome.failure}\n"
            "Mend the cause, and do not weaken the check."
        )


def _require_worktree(state: State) -> None:
    require_idle(state)
    if not state.in_worktree:
        raise BadInput(f"Session {state.id} has no worktree.")


def start(draft: Draft, command: c.Land) -> None:
    _require_worktree(draft.state)
    if command.landing.undo and not draft.state.work.landed_on(command.landing.branch):
        raise BadInput(f"Nothing of session {draft.state.id} has landed.")
    draft.record(command.landing)


def review(draft: Draft, command: c.Review) -> None:
    _require_worktree(draft.state)
    draft.record(command.reviewed)


def hold(draft: Draft, outcome: o.LandingHeld) -> None:
    """Ends the landing. If the worktree is on the new base, the agent may be asked to mend it there."""
    landing = draft.state.work.landing
    assert landing
    back = bool(landing.started.resolve and outcome.for_agent)
    ended = e.LandingEnded(outcome="sent_back" if back else "held", reason=outcome.reason, work=outcome.work)
    draft.record(ended.model_copy(update={"mendable": bool(outcome.for_agent)}))
    if back:
        message = Message(origin="notice", text=f"{_NEW_BASE}\n{outcome.for_agent}")
        draft.record(e.MessageAdded(message=message, starts_turn=True))


def not_merged(parent: State, child: str, work: Work) -> Work:
    """Returns the part of a sub-agent's work that its parent does not have. A rewind takes a merge back."""
    undone = [step for step in parent.files.steps if step.ref in parent.files.taken_back]
    merged = [
        it.work
        for at, it in parent.work.merged
        if it.child == child and not any(step.began <= at <= step.ended for step in undone)
    ]
    return since(work, merged)

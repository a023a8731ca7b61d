"""This module decides when and how a turn ends, and reports the result to the parent session or batch."""

import re

from orchestrator.model.answers import Failure
from orchestrator.model.team import HookEvent
from orchestrator.model.tools import Output
from orchestrator.model.work import Work
from orchestrator.session import events as e
from orchestrator.session.commands import Interrupt, Report, firing_report
from orchestrator.session.draft import Draft
from orchestrator.session.outcomes import Ending
from orchestrator.session.output import MAX_TRIES, fits, wanted
from orchestrator.session.results import answer
from orchestrator.session.state import State
from orchestrator.session.team import labelled
from orchestrator.session.trials import begin_next_turn

MAX_UNFINISHED = 5
MAX_SAME_FAILURE = 10
UNKNOWN = "Outcome unknown: {}. It may have taken effect, in whole or in part. Check before you run it again."
_BY_THE_AGENT = re.compile(
    r"^(Stopped at max_|Stopped: the same call|Timed out after|\d+ replies |The model |The reply was cut|"
    r"The context is too large|[\d,]+ tokens do not fit|\S+ refused to go on|"
    r"\S+ failed[^:]*: The reply was empty)"
)


def stalled(state: State) -> tuple[int, str]:
    """Returns the most times that one call has failed identically without progress, and its tool."""
    stalls = state.turn.stalls if state.turn else {}
    return max(((len(replies), name) for (name, _, _), replies in stalls.items()), default=(0, ""))


def ending(state: State) -> Ending | None:
    """Returns how the turn ends, or None if it may make another request."""
    turn, agent = state.turn, state.agent
    assert turn
    if closing := turn.closing:
        return Ending(closing.outcome, closing.reason, closing.remedy)
    if turn.cut:
        return Ending("failed", turn.cut)
    if turn.invalid_replies >= MAX_TRIES and turn.checked:
        return Ending("failed", f"{MAX_TRIES} replies did not fit the output schema. {turn.checked.problems}")
    match turn.final:
        case "refusal":
            return Ending("failed", "The model refused to go on. Reword the request, or try another model.")
        case "schema":
            return Ending("failed", "The model could not meet the structured_output schema.")
        case "length":
            reason = "The reply was cut off at max_tokens. Raise it in the agent file, or ask for the rest."
            setup = state.setup
            unread = setup.batch and not (setup.check or setup.trial)  # Nobody is there to ask for the rest.
            usable = state.conversation.reply.strip() and not (wanted(state) or unread)
            return Ending("done" if usable else "failed", reason)
        case "end" | "tools":
            return Ending("done")
    if 0 < agent.max_iterations <= turn.replies:
        return Ending("failed", f"Stopped at max_iterations ({turn.replies}). Send a message to go on.")
    if 0 < agent.max_consecutive_tool_calls <= turn.repeats and turn.last_calls:
        reason = f"Stopped at max_consecutive_tool_calls: the same call came {turn.repeats} times in a row."
        return Ending("failed", reason)
    times, tool = stalled(state)
    if times >= max(MAX_SAME_FAILURE, agent.max_consecutive_tool_calls):
        reason = f"Stopped: the same call of {tool} failed {times} times in the same way."
        return Ending("failed", f"{reason} Send a message to go on.")
    if turn.failures["unfinished"] >= MAX_UNFINISHED:
        return Ending("failed", f"{MAX_UNFINISHED} replies in a row were left unfinished. Raise max_tokens.")
    return None


def is_own_doing(how: Ending | e.TurnEnded) -> bool:
    """Whether the agent ended the turn so, well or badly, and not a provider, the machine or the user."""
    return how.outcome == "done" or (how.outcome == "failed" and bool(_BY_THE_AGENT.search(how.reason)))


def lose_requests(draft: Draft, message: str, *, background: bool = True) -> None:
    """Fails the requests in flight, and with `background` those for summaries. Finished ones are kept."""
    requests, lost = draft.state.requests, Failure(kind="lost", message=message)
    for number in [*requests.open, *(requests.ahead if background else ())]:
        draft.record(e.RequestFailed(request=number, failure=lost, ahead=number in requests.ahead))


def halt(draft: Draft, reason: str) -> None:
    """Closes all open requests, compactions and calls, which leaves the session at a safe point."""
    state = draft.state
    lose_requests(draft, reason)
    if state.compaction:
        draft.record(e.CompactionFailed(reason=reason))
    if state.work.landing and not state.work.landing.planned:  # One that has begun to write is finished.
        draft.record(e.LandingEnded(outcome="held", reason=reason))
    for call in list(state.calls.values()):
        # An earlier try may have run, even if this one still waits for a slot or a predicate.
        tries = len(call.assignment.tries) if call.assignment else 0
        unbegun = bool(call.assignment and call.assignment.delay == "open" and tries == 1)
        if (call.stage == "running" and not unbegun) or call.held:
            text = UNKNOWN.format(f"the tool was stopped while it ran ({reason.rstrip('.')})")
        elif call.map:
            text = f"{reason} The items that were finished are kept, and the same call goes on from there."
        else:
            text = reason if call.waits_for or call.wait else f"Not run. {reason}"
        finished = state.family.reports
        reports = [labelled(state, finished[child]) for child in call.waits_for if child in finished]
        abandoned = tries > 0 and not unbegun
        answer(draft, call.call, Output("\n\n".join([*reports, text]), error=True), abandoned=abandoned)
        if call.map and call.stage == "waiting":
            draft.post(call.map.batch, Interrupt(reason=reason))
        for child in call.waits_for:
            if child not in finished:
                draft.post(child, Interrupt(reason="Its parent was interrupted."))


def last_hooks(state: State, how: Ending) -> list[HookEvent]:
    """Returns the end-of-turn hooks that have not run yet."""
    assert state.turn
    if how.outcome == "interrupted" or (state.turn.closing and state.turn.closing.hooks):
        return []
    due: list[HookEvent] = ["session_end"]
    if not (state.setup.parent or state.setup.batch):
        due.append("on_user_input")
    return [event for event in due if state.agent.hooked(event)]


def close(draft: Draft, how: Ending) -> None:
    """Ends the turn now, unless a patch is to be taken or a hook run first."""
    if (turn := draft.state.turn) is None:
        return
    if turn.closing and how.outcome != "interrupted":  # The closing itself failed.
        end(draft, how)
    elif draft.state.in_worktree or last_hooks(draft.state, how):
        draft.record(e.TurnClosing(**how._asdict()))
    else:
        end(draft, how)


def end(draft: Draft, how: Ending, patch: bytes = b"", work: Work | None = None) -> None:
    state, turn = draft.state, draft.state.turn
    assert turn
    listener = state.setup.batch or (state.family.owes_report and state.setup.parent)
    parts = [state.conversation.reply, how.reason]
    recoverable = bool(state.setup.trial) and not turn.cut and is_own_doing(how)
    if patch and not state.setup.batch:
        parts.append(f"Changes in its worktree, not yet in yours:\n{patch.decode(errors='replace')}")
    blob = draft.keep(patch) if patch else None
    typed = how.outcome == "done" and fits(state)
    completed = turn.checked.completed if typed and turn.checked else ""
    draft.commit.envelopes += [firing_report(it.stream, it.number, how.outcome) for it in state.firings]
    ended = e.TurnEnded(**how._asdict(), typed=typed, completed=completed, agent=state.setup.agent)
    draft.record(ended.model_copy(update={"patch": blob, "work": work, "tries": turn.checks}))
    if recoverable and begin_next_turn(draft, state.binding):
        return
    for child in state.family.unreported if state.setup.trial else ():
        draft.post(child, Interrupt(reason="Its trial has ended."))
    if listener:
        report = "\n\n".join(filter(str.strip, parts)) or "(no reply)"
        told = Report(child=state.id, outcome=how.outcome, report=report, reason=how.reason, patch=blob)
        draft.post(listener, told)

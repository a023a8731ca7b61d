"""This module turns a session's commands and effect outcomes into events, and picks the next effect."""

from typing import Literal, assert_never

from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.labels import joined, require_agreement
from orchestrator.model.record import Record
from orchestrator.session import (
    approvals,
    background_compaction,
    binding,
    compaction,
    landing,
    maps,
    output,
    pins,
    python_tools,
    rewinding,
    team,
    trials,
    turn,
    upgrade,
    waits,
)
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.context_moves import adopt
from orchestrator.session.draft import Draft, Facts
from orchestrator.session.ending import close, end, ending, halt, lose_requests
from orchestrator.session.evolve.external import is_external
from orchestrator.session.importing import import_steps
from orchestrator.session.message_hooks import record_hook_result
from orchestrator.session.results import answer
from orchestrator.session.state import OpenCall, State

Effect = Literal[
    "compact",
    "tools",
    "program",
    "validate",
    "end",
    "ask",
    "follow",
    "checkpoint",
    "rewind",
    "land",
    "wait_for_summary",
]

_PLAN_MODE = {
    True: "The user has turned plan mode on. Read, and then propose a plan. Tools that change "
    "anything, and the shell, are refused until the user turns it off.",
    False: "The user has turned plan mode off, so you may make changes again.",
}


def pending(state: State) -> Effect | None:
    if state.files.rewinding:
        return "rewind"
    if state.work.landing:
        return "land"
    owed = owed_work(state) or ("wait_for_summary" if state.requests.ahead else None)
    return "checkpoint" if state.files.open and owed not in ("follow", "program") else owed


def owed_work(state: State) -> Effect | None:
    """Returns the turn's next effect, leaving checkpoints and rewinds aside."""
    if state.compaction:
        return "compact"
    if state.turn is None or state.turn.paused:
        return None
    if not state.safe and is_external(state):
        return None if state.approvals else "follow"
    if python_tools.awaited(state):
        return "program"
    if output.unchecked(state):
        return "validate"
    if state.calls:
        return "tools" if next_call(state) else None
    return "end" if ending(state) else "ask"


def next_call(state: State) -> OpenCall | None:
    """Returns the call to work on. Calls go in order, but sub-agents' tasks do not wait for each other."""
    behind_child = False
    for call in state.calls.values():
        if call.stage != "waiting":
            blocked = call.stage == "asked" or (behind_child and call.call.name != "transfer_task")
            return None if blocked else call
        behind_child = True
    return None


def takes_commands(state: State) -> bool:
    """Whether queued commands apply now. A finished turn ends first, so that its caller gets its answer."""
    return (
        state.safe and not state.files.open and not (state.turn and not state.turn.paused and ending(state))
    )


def immediate(state: State, command: c.Command) -> bool:
    """Whether the command is applied first, even while an effect runs. None of these disturbs one."""
    if isinstance(command, c.Take):  # A later call of the reply starts while an earlier one runs.
        return not python_tools.is_awaited(state, command)
    return isinstance(command, c.Withdraw | c.Revoke | c.SetYolo | c.Delay | c.Signal | c.Wake)


def waits_for_own_keys(state: State) -> bool:
    return bool(state.turn and state.turn.paused and state.turn.paused.own_keys)


def jumps_queue(state: State, command: c.Command) -> bool:
    if isinstance(command, c.Report):
        return team.awaited(state, command.child) or bool(maps.finished_by(state, command))
    if isinstance(command, c.Resume):
        if command.fingerprint or waits_for_own_keys(state):
            return state.turn is not None
        paused = state.turn and state.turn.paused
        return bool(paused and (paused.need == "remote" or python_tools.awaited(state)))
    if isinstance(command, c.Held):
        return command.signal is not None
    if isinstance(command, c.Rebind):
        return binding.is_for_this_turn(state, command)
    if isinstance(command, c.Upgrade):
        return upgrade.can_upgrade(state)
    return isinstance(command, c.Interrupt | c.Approve) or (
        isinstance(command, c.SetCap) and bool(state.wait)
    )


def decide(state: State, given: c.Command | o.Outcome, facts: Facts) -> Draft:
    """Records events and applies them to `state`. Raises BadInput, recording nothing, on a bad command."""
    draft = Draft(state, facts)
    if not isinstance(given, Record):
        _apply_outcome(draft, given)
    elif isinstance(given, o.Observation):
        draft.record(given)
    else:
        _apply_command(draft, given)
    background_compaction.review(draft)
    return draft


def _apply_outcome(draft: Draft, outcome: o.DecisionInput) -> None:
    state = draft.state
    match outcome:
        case o.ReadyToRequest():
            turn.ready(draft)
        case o.ModelAnswered():
            turn.answered(draft, outcome)
        case o.ToolStarting(call):
            draft.record(e.ToolStarted(call=call.id, arguments=state.calls[call.id].new_arguments(call)))
        case o.ToolRan(call, result, lost, limit):
            answer(draft, call, result, lost=lost, limit=limit)
        case o.ToolsDeclined():
            python_tools.declined(draft, *outcome)
        case o.CallNotAllowed():
            approvals.deny_or_ask(draft, *outcome)
        case o.HostRequested():
            approvals.ask_about_host(draft, *outcome)
        case o.TeamToolCalled():
            team.perform(draft, *outcome)
        case o.ProgramNeeded():
            python_tools.assign(draft, *outcome)
        case o.ProgramAsked():
            python_tools.asked(draft, *outcome)
        case o.ProgramGone():
            python_tools.program_gone(draft)
        case o.OutputValidated(problems):
            output.judge(draft, problems)
        case o.NoticeForModel(text):
            if text.strip():
                draft.notify(text)
        case o.MessageHooksRan():
            record_hook_result(draft, outcome)
        case o.CheckpointsCompared():
            rewinding.compared(draft, outcome)
        case o.RewindPlan():
            rewinding.planned(draft, outcome)
        case o.FilesRestored():
            rewinding.finish(draft, outcome)
        case o.SummariesCollected():
            compaction.advance(draft, outcome)
        case o.ExternalReplied():
            turn.external_replied(draft, outcome)
        case o.RequestsLost():
            lose_requests(draft, "The process ended while this call was open.")
        case o.EffectFailed():
            turn.effect_failed(draft, outcome)
        case o.CheckFinished():
            landing.checked(draft, outcome)
        case o.LandingHeld():
            landing.hold(draft, outcome)
        case o.WaitOver():
            waits.end(draft, outcome)
        case o.TurnFinished():
            end(draft, *outcome)
        case _:
            assert_never(outcome)


def _apply_command(draft: Draft, command: c.Command) -> None:
    state = draft.state
    if isinstance(command, c.Start) == bool(state.seq):
        raise BadInput(
            f"Session {state.id} already exists." if state.seq else f"There is no session {state.id}."
        )
    match command:
        case c.Start():
            draft.record(e.SessionStarted(setup=command.setup, salt=f"{int(draft.facts.now * 1e6):x}"))
            if command.message:
                draft.record(
                    e.MessageAdded(
                        message=command.message,
                        starts_turn=True,
                        yolo=command.yolo,
                        binding=command.binding,
                        traceparent=command.traceparent,
                        firing=command.firing,
                    )
                )
            if command.data:
                draft.record(e.MessageAdded(message=command.data))
        case c.Send():
            if command.starts_turn and state.setup.team is None:
                raise BadInput(f"Session {state.id} has no agent yet.", Remedy("give_agent"))
            if (labels := joined(state.setup.labels, command.labels)) != state.setup.labels:
                added = {key: labels[key] for key in labels.keys() - state.setup.labels.keys()}
                require_agreement(state.binding.caller, added, "Its last turn's `caller` has that value.")
                draft.record(e.SessionChanged(labels=labels))
            draft.record(
                e.MessageAdded(
                    message=command.message,
                    starts_turn=command.starts_turn,
                    fingerprint=command.fingerprint,
                    yolo=command.yolo,
                    binding=binding.for_message(state, command),
                    traceparent=command.traceparent,
                    firing=command.firing,
                )
            )
            if command.data:
                draft.record(e.MessageAdded(message=command.data))
        case c.Signal():
            waits.require_room(state, command.received)
            draft.record(command.received)
        case c.Held():
            if command.signal:
                draft.record(command.signal)
            if command.data:
                draft.record(e.MessageAdded(message=command.data))
        case c.Spawn():
            team.start_child(draft, link="spawn", **dict(command))
        case c.Report() if call := maps.finished_by(state, command):
            draft.record(e.MapFinished(call=call))
        case c.Report():
            team.receive(draft, command)
        case c.Interrupt():
            halt(draft, command.reason)
            close(draft, o.Ending("interrupted", command.reason))
        case c.Approve():
            approvals.approve(draft, command)
        case c.Revoke():
            approvals.revoke(draft, command)
        case c.SetYolo():
            approvals.set_yolo(draft, command)
        case c.Withdraw() | c.Wake():
            pass  # They only affect the inbox.
        case c.Take():
            python_tools.take(draft, command)
        case c.Delay():
            python_tools.delay(draft, command)
        case c.Return():
            python_tools.returned(draft, command)
        case c.Rebind():
            binding.rebind(draft, command)
        case c.Upgrade():
            upgrade.upgrade(draft, command)
        case c.Resume():
            unanswered = state.turn and state.turn.paused and state.turn.paused.need == "program"
            if state.turn and (state.turn.paused or command.fingerprint):
                draft.record(e.TurnResumed(fingerprint=command.fingerprint))
            if unanswered:
                python_tools.offer_again(draft)
        case c.Compact():
            compaction.request(draft, command)
        case c.Undo():
            if not state.conversation.undo_points:
                raise BadInput("There is no compaction or trim to undo.")
            pins.undo_rewrite(draft)
        case c.Rewind():
            rewinding.start(draft, command)
        case c.Land():
            landing.start(draft, command)
        case c.Review():
            landing.review(draft, command)
        case c.Pin():
            pins.pin(draft, command.text)
        case c.Unpin():
            pins.unpin(draft, command.text)
        case c.UpdateSession(change=change):
            known = change.team or state.setup.team
            if known and (change.agent or state.setup.agent) not in known.agents:
                raise BadInput(f"There is no such agent. The file has: {', '.join(known.agents)}.")
            draft.record(change)
            if change.plan_mode is not None:
                draft.notify(_PLAN_MODE[change.plan_mode])
        case c.SetCap():
            draft.record(e.CapChanged(pot=command.pot, budget=command.budget))
        case c.Adopt():
            adopt(draft, command)
        case c.Continue():
            trials.go_on(draft, command)
        case c.Import():
            import_steps(draft, command)
        case c.Export():
            draft.record(command.written)
        case _:
            assert_never(command)

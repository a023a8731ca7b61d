"""This package applies events to a session's state. It reads only the log, so replay is deterministic."""

from collections.abc import Callable
from typing import assert_never

from orchestrator.session import events as e
from orchestrator.session.evolve import (
    calls,
    compaction,
    conversation,
    external,
    files,
    imports,
    prompting,
    requests,
    trials,
    waits,
    work,
)
from orchestrator.session.files_state import Rewinding
from orchestrator.session.state import Compaction, State, Turn
from orchestrator.session.work_state import Landing

Resolve = Callable[[str, int], State]
"""Returns another session's state after one of its events."""


def evolve(state: State, event: e.Event, at: float, resolve: Resolve) -> None:
    state.seq += 1
    state.updated = at
    if state.external and external.is_external(state):
        external.observe(state, event)
    # The commonest events come first.
    match event:
        case e.RequestSent():
            requests.request_sent(state, event, at)
        case e.ReplyReceived() if external.is_external(state):
            external.replied(state, event, at)
        case e.ReplyReceived():
            requests.reply_received(state, event, at)
        case e.ToolStarted():
            calls.tool_started(state, event, at)
        case e.ToolFinished():
            calls.tool_finished(state, event, at)
        case e.MessageAdded():
            conversation.append(state, event.message)
            prompting.keys_given(state, event)
            state.replayed += event.replayed
            if event.late_for:
                calls.answered_late(state, event.late_for)
            if event.starts_turn:
                calls.bind(state, event.binding)
                worked = state.turn.worked_before if state.turn else state.spending.worked
                waits.cap_changes(state, event.firing)
                state.turn, state.conversation.reply = Turn(worked, state.seq, event.yolo, event.firing), ""
                state.firings += filter(None, [event.firing])
                state.requests.retry_at = 0
        case e.MessageVetted():
            state.conversation.vetted.add(event.message)
        case e.ItemImported():
            imports.item_imported(state, event)
        case e.CostImported():
            state.spending.imported[event.source] = event.cost
        case e.TurnEnded():
            waits.cap_changes(state, None)
            state.turn, state.ended, state.output_seq, state.firings = None, event, state.seq, []
            state.family.owes_report = False
            files.turn_ended(state)
            work.turn_ended(state, event)
        case e.SessionStarted():
            state.setup, state.started, state.salt = event.setup, at, event.salt
            prompting.keys_given(state, event)
            state.family.owes_report = (
                bool(event.setup.parent or event.setup.batch) and not event.setup.source
            )
        case e.SessionChanged():
            prompting.changed(state, event, at)
        case e.PromptFrozen():
            prompting.frozen(state, event)
        case e.SummaryReceived():
            compaction.summary_received(state, event, at)
        case e.RequestFailed():
            requests.request_failed(state, event, at)
        case e.ApprovalRequested():
            calls.approval_requested(state, event)
        case e.ApprovalAnswered():
            calls.approval_answered(state, event, at)
        case e.RuleAdded():
            state.always[event.rule] = state.seq
        case e.RuleRevoked():
            del state.always[event.rule]
        case e.ProgramCalled():
            calls.program_called(state, event)
        case e.CallDelayed():
            calls.delayed(state, event)
        case e.TurnRebound():
            state.binding, state.program_away = event.binding, False
        case e.ToolDeclined():
            calls.tool_declined(state, event)
        case e.CallsOutdated():
            calls.outdated(state, event)
        case e.OutputChecked():
            calls.output_checked(state, event)
        case e.ExternalOpened():
            external.opened(state, event)
        case e.ExternalMeasured():
            external.measured(state, event)
        case e.NoteWritten():
            state.conversation.notes.append(event.note)
        case e.ChildStarted():
            state.prompting.stale |= event.worktree and not state.merges_work
            state.family.children[event.child] = event
        case e.ChildFinished():
            state.family.reports[event.child] = event
        case e.CompactionStarted():
            state.compaction, state.requests.retry_at = Compaction(event), 0
            prompting.keys_given(state, event)
        case e.CompactionPlanned():
            compaction.planned(state, event)
        case e.PreparationStarted():
            compaction.preparation_started(state, event)
        case e.PreparationDropped():
            state.preparation = None
        case e.CompactionFailed():
            compaction.failed(state, event)
        case e.ContextRewritten():
            compaction.context_rewritten(state, event)
        case e.RewriteUndone():
            conversation.undo(state)
        case e.ContextAdopted():
            conversation.adopt(state, event, resolve(event.source, event.at))
        case e.ContextChanged():
            trials.context_changed(state, event, resolve)
        case e.TurnContinued():
            prompting.keys_given(state, event)
            calls.bind(state, event.binding)
            state.turn, state.continued = (
                Turn(state.spending.worked, state.seq, replies=event.replies),
                state.seq,
            )
        case e.TrialCut():
            assert state.turn
            state.turn.cut = state.turn.cut or event.reason
        case e.ContextExported():
            state.imports.keys.update({(event.source, key): f"{state.id}:{state.seq}" for key in event.keys})
        case e.SessionRestored():
            imports.restored(state, event)
        case e.CheckpointTaken():
            files.checkpoint_taken(state, event, at)
        case e.FilesChanged():
            files.files_changed(state, event, at)
        case e.RewindStarted():
            state.files.rewinding = Rewinding(state.seq, event)
        case e.RewindPlanned():
            files.rewind_planned(state, event)
        case e.RewindFailed():
            state.files.rewinding = None
        case e.Rewound():
            files.rewound(state, at)
        case e.MapStarted():
            calls.map_started(state, event)
        case e.MapFinished():
            state.calls[event.call].stage = "approved"
        case e.WaitStarted():
            waits.started(state, event, at)
        case e.WaitEnded():
            waits.ended(state, event, at)
        case e.SignalReceived():
            state.signals.append((at, event))
        case e.ScheduleCreated():
            state.schedules.append(event.name)
        case e.ScheduleForgotten():
            state.schedules.remove(event.name)
        case e.CheckRan():
            work.check_ran(state, event)
        case e.WorkMerged():
            state.work.merged.append((at, event))
        case e.WorkReviewed():
            state.work.review = event
        case e.LandingStarted():
            state.work.landing = Landing(event)
        case e.WorkSetAside():
            work.set_aside(state, event)
        case e.LandingPlanned():
            work.landing_planned(state, event)
        case e.LandingEnded():
            work.landing_ended(state, event, at)
        case e.TurnPaused():
            assert state.turn
            state.turn.paused, state.output_seq = event, state.seq
        case e.TurnClosing():
            assert state.turn
            state.turn.closing, state.turn.paused, state.turn.output_check = event, None, None
        case e.TurnResumed():
            assert state.turn
            state.turn.paused = None
            state.turn.failures.clear()
            prompting.keys_given(state, event)
        case e.CapChanged():
            caps, frozen = state.spending.caps, state.prompting.frozen
            caps[event.pot] = caps.get(event.pot, event.budget).changed(event.budget)
            # `max_tokens` may have been lowered to fit the old cap.
            state.prompting.stale |= frozen is not None and not frozen.prompt.facts.model.max_tokens
        case _:
            assert_never(event)
    if state.safe:
        state.safe_seq = state.seq
        files.mark(state)

"""A record's stored name comes from its class name, so renaming a class could make old stores unreadable."""

import pytest

from orchestrator.batch import events as batch
from orchestrator.model import parking
from orchestrator.schedule import events as schedule
from orchestrator.session import commands, events
from orchestrator.tabs import workspace as tabs
from orchestrator.tokens import register as tokens

# Add new records here. Never change or remove a name on the left: pass it to the catalogue instead.
STORED = {
    events.EVENTS: """
        session_started=SessionStarted session_changed=SessionChanged cap_changed=CapChanged
        prompt_frozen=PromptFrozen message_added=MessageAdded message_vetted=MessageVetted
        request_sent=RequestSent reply_received=ReplyReceived external_opened=ExternalOpened
        external_measured=ExternalMeasured summary_received=SummaryReceived request_failed=RequestFailed
        approval_requested=ApprovalRequested approval_answered=ApprovalAnswered rule_added=RuleAdded
        rule_revoked=RuleRevoked tool_started=ToolStarted tool_finished=ToolFinished
        turn_rebound=TurnRebound calls_outdated=CallsOutdated tool_declined=ToolDeclined
        call_delayed=CallDelayed
        program_called=ProgramCalled output_checked=OutputChecked note_written=NoteWritten
        child_started=ChildStarted child_finished=ChildFinished compaction_started=CompactionStarted
        compaction_planned=CompactionPlanned compaction_failed=CompactionFailed
        preparation_started=PreparationStarted preparation_dropped=PreparationDropped
        context_rewritten=ContextRewritten rewrite_undone=RewriteUndone context_adopted=ContextAdopted
        item_imported=ItemImported cost_imported=CostImported context_exported=ContextExported
        session_restored=SessionRestored checkpoint_taken=CheckpointTaken files_changed=FilesChanged
        rewind_started=RewindStarted rewind_planned=RewindPlanned rewind_failed=RewindFailed rewound=Rewound
        map_started=MapStarted map_finished=MapFinished wait_started=WaitStarted wait_ended=WaitEnded
        signal_received=SignalReceived schedule_created=ScheduleCreated schedule_forgotten=ScheduleForgotten
        context_changed=ContextChanged turn_continued=TurnContinued trial_cut=TrialCut
        check_ran=CheckRan work_merged=WorkMerged work_reviewed=WorkReviewed landing_started=LandingStarted
        work_set_aside=WorkSetAside landing_planned=LandingPlanned landing_ended=LandingEnded
        turn_paused=TurnPaused turn_resumed=TurnResumed turn_closing=TurnClosing turn_ended=TurnEnded
    """,
    commands.COMMANDS: """
        start=Start send=Send spawn=Spawn report=Report interrupt=Interrupt approve=Approve revoke=Revoke
        rebind=Rebind upgrade=Upgrade delay=Delay signal=Signal wake=Wake held=Held continue=Continue
        set_yolo=SetYolo withdraw=Withdraw take_call=Take return_call=Return resume=Resume compact=Compact
        undo=Undo rewind=Rewind pin=Pin unpin=Unpin change=UpdateSession set_cap=SetCap adopt=Adopt
        land=Land review=Review import_steps=Import export=Export
    """,
    batch.EVENTS: """
        batch_configured=Configured cap_changed=CapChanged tasks_queued=TasksQueued
        tasks_withdrawn=TasksWithdrawn task_started=TaskStarted task_set_aside=TaskSetAside
        task_ended=TaskEnded awaited=Awaited drained=Drained tasks_kept=TasksKept batch_finished=Finished
        scored=Scored concluded=Concluded
    """,
    batch.COMMANDS: """
        submit=Submit report=Report set_aside=SetAside set_cap=SetCap interrupt=Interrupt scored=Scored
        concluded=Concluded
    """,
    schedule.EVENTS: """
        schedule_defined=Defined firing_planned=Planned firing_started=Fired firing_queued=Queued
        firing_skipped=Skipped firings_missed=Missed firing_ended=FiringEnded schedule_paused=Paused
        schedule_resumed=Resumed schedule_removed=Removed schedule_snapshot=Schedule
    """,
    schedule.COMMANDS: """
        add_schedule=Add fire=Fire firing_report=FiringReport pause_schedule=Paused resume_schedule=Resumed
        remove_schedule=Removed
    """,
    parking.EVENTS: "stream_parked=StreamParked",
    tabs.EVENTS: """
        tab_opened=TabOpened tab_changed=TabChanged tab_moved=TabMoved tab_closed=TabClosed
        tab_reopened=TabReopened
    """,
    tabs.COMMANDS: """
        open=Open change=Modify move=Move close=Close reopen=Reopen forget=Forget
    """,
    tokens.EVENTS: """
        token_created=TokenCreated token_rotated=TokenRotated token_revoked=TokenRevoked
        link_created=LinkCreated browser_signed_in=BrowserSignedIn browser_signed_out=BrowserSignedOut
    """,
    tokens.COMMANDS: """
        create_token=TokenCreated rotate_token=TokenRotated revoke_token=TokenRevoked
        create_link=LinkCreated sign_in=BrowserSignedIn sign_out=BrowserSignedOut
    """,
}


@pytest.mark.parametrize("catalogue", STORED)
def test_every_record_keeps_its_stored_name(catalogue):
    found = {f"{name}={kind.__name__}" for name, kind in catalogue.kinds.items()}
    assert found == set(STORED[catalogue].split())

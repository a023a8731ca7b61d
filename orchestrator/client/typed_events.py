"""`Event` is what `events` yields. It pairs each `type` with its record, for type checkers."""

from typing import TYPE_CHECKING, Generic, Literal, TypeAlias, TypeVar

from orchestrator.verbs.run.follow import Happened

if TYPE_CHECKING:
    from orchestrator.session import events as e

    _Name = TypeVar("_Name", bound=str)
    _Record = TypeVar("_Record", bound=e.Event)

    class _Of(Happened, Generic[_Name, _Record]):
        type: _Name
        event: _Record

    Event: TypeAlias = (
        _Of[Literal["session_started"], e.SessionStarted]
        | _Of[Literal["session_changed"], e.SessionChanged]
        | _Of[Literal["cap_changed"], e.CapChanged]
        | _Of[Literal["prompt_frozen"], e.PromptFrozen]
        | _Of[Literal["message_added"], e.MessageAdded]
        | _Of[Literal["message_vetted"], e.MessageVetted]
        | _Of[Literal["request_sent"], e.RequestSent]
        | _Of[Literal["reply_received"], e.ReplyReceived]
        | _Of[Literal["external_opened"], e.ExternalOpened]
        | _Of[Literal["external_measured"], e.ExternalMeasured]
        | _Of[Literal["summary_received"], e.SummaryReceived]
        | _Of[Literal["request_failed"], e.RequestFailed]
        | _Of[Literal["approval_requested"], e.ApprovalRequested]
        | _Of[Literal["approval_answered"], e.ApprovalAnswered]
        | _Of[Literal["rule_added"], e.RuleAdded]
        | _Of[Literal["rule_revoked"], e.RuleRevoked]
        | _Of[Literal["tool_started"], e.ToolStarted]
        | _Of[Literal["tool_declined"], e.ToolDeclined]
        | _Of[Literal["tool_finished"], e.ToolFinished]
        | _Of[Literal["program_called"], e.ProgramCalled]
        | _Of[Literal["call_delayed"], e.CallDelayed]
        | _Of[Literal["turn_rebound"], e.TurnRebound]
        | _Of[Literal["calls_outdated"], e.CallsOutdated]
        | _Of[Literal["output_checked"], e.OutputChecked]
        | _Of[Literal["note_written"], e.NoteWritten]
        | _Of[Literal["child_started"], e.ChildStarted]
        | _Of[Literal["child_finished"], e.ChildFinished]
        | _Of[Literal["compaction_started"], e.CompactionStarted]
        | _Of[Literal["compaction_planned"], e.CompactionPlanned]
        | _Of[Literal["compaction_failed"], e.CompactionFailed]
        | _Of[Literal["preparation_started"], e.PreparationStarted]
        | _Of[Literal["preparation_dropped"], e.PreparationDropped]
        | _Of[Literal["context_rewritten"], e.ContextRewritten]
        | _Of[Literal["rewrite_undone"], e.RewriteUndone]
        | _Of[Literal["context_adopted"], e.ContextAdopted]
        | _Of[Literal["item_imported"], e.ItemImported]
        | _Of[Literal["cost_imported"], e.CostImported]
        | _Of[Literal["context_exported"], e.ContextExported]
        | _Of[Literal["session_restored"], e.SessionRestored]
        | _Of[Literal["checkpoint_taken"], e.CheckpointTaken]
        | _Of[Literal["files_changed"], e.FilesChanged]
        | _Of[Literal["check_ran"], e.CheckRan]
        | _Of[Literal["work_merged"], e.WorkMerged]
        | _Of[Literal["work_reviewed"], e.WorkReviewed]
        | _Of[Literal["landing_started"], e.LandingStarted]
        | _Of[Literal["work_set_aside"], e.WorkSetAside]
        | _Of[Literal["landing_planned"], e.LandingPlanned]
        | _Of[Literal["landing_ended"], e.LandingEnded]
        | _Of[Literal["map_started"], e.MapStarted]
        | _Of[Literal["map_finished"], e.MapFinished]
        | _Of[Literal["context_changed"], e.ContextChanged]
        | _Of[Literal["turn_continued"], e.TurnContinued]
        | _Of[Literal["trial_cut"], e.TrialCut]
        | _Of[Literal["wait_started"], e.WaitStarted]
        | _Of[Literal["wait_ended"], e.WaitEnded]
        | _Of[Literal["signal_received"], e.SignalReceived]
        | _Of[Literal["schedule_created"], e.ScheduleCreated]
        | _Of[Literal["schedule_forgotten"], e.ScheduleForgotten]
        | _Of[Literal["rewind_started"], e.RewindStarted]
        | _Of[Literal["rewind_planned"], e.RewindPlanned]
        | _Of[Literal["rewind_failed"], e.RewindFailed]
        | _Of[Literal["rewound"], e.Rewound]
        | _Of[Literal["turn_paused"], e.TurnPaused]
        | _Of[Literal["turn_resumed"], e.TurnResumed]
        | _Of[Literal["turn_closing"], e.TurnClosing]
        | _Of[Literal["turn_ended"], e.TurnEnded]
    )
else:
    Event = Happened

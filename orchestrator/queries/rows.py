"""This module maps each event to the rows that it adds to a conversation, for every front end and export.

It needs no state, so a history can be read backwards. `display/projection.py` adds live text to these rows.
"""

from typing import assert_never

from orchestrator.context.view import Rewrite
from orchestrator.model.items import Item, Message, Reply, ToolResult
from orchestrator.session import events as e
from orchestrator.transcripts.contract import Marker

Row = Item | Marker
_MOVED = {"fork": "Forked", "merge": "Merged", "transfer": "Transferred"}
_LANDINGS = {
    "landed": "The work has landed.",
    "held": "The work is held.",
    "sent_back": "The work goes back to the agent.",
    "undone": "The landing was undone.",
}
_REWRITTEN = {"compaction": "Compacted", "trim": "Trimmed", "clean": "Cleaned"}


def _describe(rewrite: Rewrite) -> str:
    if rewrite.kind == "aside":
        return f"Set {len(rewrite.replace)} of the context's items aside. {rewrite.reason}"
    if rewrite.kind not in _REWRITTEN:
        return rewrite.reason
    sizes = (
        f" from {rewrite.tokens_before:,} to {rewrite.tokens_after:,} tokens" if rewrite.tokens_before else ""
    )
    return f"{_REWRITTEN[rewrite.kind]}{sizes}. {rewrite.reason}".strip()


def marker(event: e.Event) -> Marker | None:
    """Returns the one-line note that an event adds between messages. Every event type must be listed."""
    match event:
        case (
            e.RequestSent()
            | e.ReplyReceived()
            | e.ToolStarted()
            | e.ToolDeclined()
            | e.ToolFinished()
            | e.MessageAdded()
            | e.ItemImported()
            | e.CheckpointTaken()
            | e.FilesChanged()
            | e.SessionStarted()
            | e.CapChanged()
            | e.PromptFrozen()
            | e.MessageVetted()
            | e.ExternalMeasured()
            | e.SummaryReceived()
            | e.RequestFailed()
            | e.ApprovalRequested()
            | e.ApprovalAnswered()
            | e.ProgramCalled()
            | e.CallDelayed()
            | e.TurnRebound()
            | e.CallsOutdated()
            | e.OutputChecked()
            | e.NoteWritten()
            | e.ChildFinished()
            | e.CompactionStarted()
            | e.CompactionPlanned()
            | e.PreparationStarted()
            | e.PreparationDropped()
            | e.CostImported()
            | e.ContextExported()
            | e.SessionRestored()
            | e.RewindStarted()
            | e.RewindPlanned()
            | e.RewindFailed()
            | e.MapFinished()
            | e.WaitStarted()
            | e.WaitEnded()
            | e.ScheduleCreated()
            | e.ScheduleForgotten()
            | e.WorkMerged()
            | e.LandingStarted()
            | e.WorkSetAside()
            | e.LandingPlanned()
            | e.TurnResumed()
            | e.TurnContinued()
            | e.TrialCut()
            | e.TurnClosing()
        ):
            return None
        case e.ContextRewritten(key=str(), rewrite=Rewrite(kind="trim", drop=(), replace=()) as rewrite):
            return Marker("note", rewrite.reason)  # What the other tool dropped was never in this context.
        case e.ContextRewritten(rewrite=rewrite):
            return Marker(rewrite.kind, _describe(rewrite))
        case e.CompactionFailed():
            return Marker("compaction failed", event.reason)
        case e.RewriteUndone():
            return Marker("undo", f"The change made by event {event.seq} was undone.")
        case e.Rewound():
            files = f"{event.count:,} file{'s' * (event.count != 1)}"
            what = f"the conversation and {files}" if event.conversation else files
            text = (
                f"Undid the last rewind: {what}." if event.undo else f"Took {what} back to event {event.to}."
            )
            return Marker("rewind", text, (0 if event.undo else event.to) if event.conversation else None)
        case e.MapStarted():
            new = event.count - event.reused
            return Marker("map", f"Running {new:,} items as {event.batch}, and reusing {event.reused:,}.")
        case e.SignalReceived():
            return Marker("signal", f"The signal {event.name} came.")
        case e.CheckRan():
            return Marker("check", "The check passed.") if event.passed else None
        case e.WorkReviewed():
            return Marker("review", f"The work was {event.verdict}.")
        case e.LandingEnded():
            return Marker("landing", f"{_LANDINGS[event.outcome]} {event.reason}".strip())
        case e.ContextAdopted():
            return Marker(event.move, f"{_MOVED[event.move]} from {event.source} at event {event.at}.")
        case e.ContextChanged(change=change):
            events = ", ".join(map(str, sorted({*dict(change.results), *change.without, *change.restored})))
            return Marker("trial", f"This trial changes what came of event {events} of {event.source}.")
        case e.ChildStarted():
            return Marker("sub-agent", f"Started {event.called} as session {event.child}.")
        case e.SessionChanged() if event.agent:
            return Marker("agent", f"The agent is now {event.agent}.")
        case e.SessionChanged() if event.choice is not None:
            return Marker(
                "model",
                f"Using fallback model {event.choice}." if event.choice else "Back on the first model.",
            )
        case e.SessionChanged() if event.choices:
            return Marker("model", f"The model is now {event.choices[0].model.name}.")
        case e.SessionChanged() if event.yolo is not None:
            return Marker("yolo", "Tools now run unasked." if event.yolo else "Tools now need approval.")
        case e.RuleAdded():
            return Marker("rule", f"Always allowed: {event.rule}")
        case e.RuleRevoked():
            return Marker("rule", f"No longer allowed: {event.rule}")
        case e.ExternalOpened() if event.note:
            return Marker("note", event.note)
        case e.TurnPaused():
            return Marker("paused", event.reason)
        case e.TurnEnded() if event.reason:
            return Marker(event.outcome if event.outcome != "done" else "note", event.reason)
        case e.SessionChanged() | e.ExternalOpened() | e.TurnEnded():
            return None
        case _:
            assert_never(event)


def item_of(event: e.Event) -> Message | Reply | ToolResult | None:
    match event:
        case e.MessageAdded():
            return event.message
        case e.ReplyReceived():
            return event.reply
        case e.ToolFinished():
            return event.result
        case e.ItemImported():
            return event.item
    return None


def rows_of(event: e.Event) -> list[Row]:
    rows: list[Row | None] = [item_of(event), marker(event)]
    match event:
        case e.ReplyReceived() if event.warning:
            rows.append(Marker("warning", event.warning))
        case e.PromptFrozen():
            rows += [Marker("warning", warning) for warning in event.warnings]
        case e.ContextRewritten():
            rows.append(event.rewrite.briefing)
    return [row for row in rows if row]

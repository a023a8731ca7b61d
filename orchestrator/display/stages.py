"""What to tell someone who waits for a compaction."""

from orchestrator.session import events as e

QUEUED = "Queued for the session's next safe point…"


def stage(event: e.Event) -> str | None:
    match event:
        case e.CompactionStarted():
            return "Extracting context…"
        case e.RequestSent() if event.label and not event.ahead:
            return f"{event.label}…"
        case e.SummaryReceived() if event.problem:
            return event.problem
        case e.ContextRewritten() if event.rewrite.kind == "compaction":
            return "Finalizing compacted context…"
    return None

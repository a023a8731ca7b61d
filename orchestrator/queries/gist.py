"""Summarises a session event in one line, for event listings and the timeline."""

from orchestrator.model.items import Item, Message, Reply
from orchestrator.model.text import one_line, usd
from orchestrator.queries.rows import item_of, marker
from orchestrator.session import events as e


def gist(event: e.Event, width: int = 100) -> str:
    return one_line(_words(event), width)


def _item(item: Item) -> str:
    if isinstance(item, Message):
        return f"{item.origin}: {item.text}"
    if isinstance(item, Reply):
        return " ".join([item.text, *(f"→ {call.name} {call.arguments}" for call in item.calls)])
    return f"{item.name}{f' {item.verdict}' if item.error else ''}: {item.text}"


def _words(event: e.Event) -> str:
    if item := item_of(event):
        return _item(item)
    if found := marker(event):
        return found.text
    match event:
        case e.SessionStarted(setup=setup):
            return f"{setup.agent or setup.source} in {setup.cwd}"
        case e.SessionChanged():
            return " ".join(
                f"{name}={value}" for name, value in event if value and name not in ("team", "choices")
            )
        case e.PromptFrozen(prompt=prompt):
            window = f"{prompt.facts.window:,}" if prompt.facts.window else "unknown"
            return f"{prompt.facts.model.name}, window {window}, {len(prompt.tools)} tools"
        case e.RequestSent():
            return f"request {event.number} to {event.model} {event.label}"
        case e.ExternalOpened():
            return event.session
        case e.ExternalMeasured():
            return f"{event.used:,} tokens in use"
        case e.SummaryReceived():
            return f"request {event.request}, {usd(event.cost)}: {event.problem or event.text}"
        case e.RequestFailed():
            return f"request {event.request}, {event.failure.kind}: {event.failure.message}"
        case e.ApprovalRequested() | e.CompactionStarted() | e.PreparationDropped():
            return event.reason
        case e.PreparationStarted(plan=plan):
            return f"{plan.reason} Chunks to summarise ahead: {len(plan.cuts)}"
        case e.ApprovalAnswered():
            by = " ".join(f"{name}={value}" for name, value in event.by or () if value not in (None, ""))
            return f"{'approved' if event.approved else 'denied'} {event.arguments or event.text} {by}"
        case e.ToolStarted():
            return " ".join([event.call, *event.waits_for])
        case e.ToolDeclined():
            return event.call
        case e.ProgramCalled():
            program = event.program or event.reserved or "any copy of the program"
            return f"{event.call or 'check of the reply'}, for {program}"
        case e.CallDelayed():
            return f"{event.call} {'begins' if event.over else 'has not begun'}"
        case e.CallsOutdated():
            return " ".join(event.calls.values())
        case e.MessageVetted():
            return f"{event.message} {'passed' if event.passed else 'blocked'}"
        case e.OutputChecked():
            return event.problems or "fits"
        case e.NoteWritten(note=note):
            return f"{note.kind} {note.key} ({note.status}): {note.text}"
        case e.ChildFinished():
            return f"{event.child} {event.outcome}: {event.report}"
        case e.CostImported():
            return usd(event.cost)
        case e.CapChanged():
            return " ".join([event.pot, *(f"{name}={value}" for name, value in event.budget if value)])
        case e.ContextExported():
            return event.path
        case e.TurnClosing() | e.TurnEnded():
            return event.outcome
    return ""

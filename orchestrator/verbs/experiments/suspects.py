"""Describes an event that a bisection suspects."""

from collections.abc import Sequence

from orchestrator.batch.events import BlamedEvent
from orchestrator.model.items import Entry, Message, Reply, ToolResult
from orchestrator.model.text import one_line
from orchestrator.session import events as e
from orchestrator.session.evolve.trials import removed
from orchestrator.session.rewinding import named
from orchestrator.verbs.experiments.recordings import Recording

_SHOWN = 400


class Suspect(BlamedEvent):
    what: list[str]
    """What happened there or, for a trim or a compaction, what left the context."""


def described(
    recording: Recording,
    span: Sequence[int],
    probed: bool,
    at: int,
    chance: float,
    before: tuple[int, int],
    after: tuple[int, int],
) -> Suspect:
    """A step that changed files is named by its reply, and any other by its last result."""
    events = {seq: recording.events[seq] for seq in span if seq in recording.events}
    results = [seq for seq, it in events.items() if isinstance(it, e.ToolFinished)]
    wrote = any(it.seq in span or it.seq - 1 in span for it in recording.last.files.steps if it.after.count)
    seq = results[-1] if results and not wrote else next(iter(events), span[0])
    event, kind = events.get(seq), "step" if not probed else "result" if results else "message"
    if isinstance(event, e.ContextRewritten) and probed:
        entries, kind = removed(recording.state(seq - 1).view, recording.state(seq).view), event.rewrite.kind
    else:
        refs = {f"{recording.session}:{it}" for it in events}
        entries = [it for it in recording.last.history if it.ref in refs]
    return Suspect(
        seq=seq,
        type=e.EVENTS.name(event) if event else "",
        kind=kind,
        before=before[0] / before[1] if before[1] else None,
        after=after[0] / after[1] if after[1] else None,
        trials_before=before[1],
        trials_after=after[1],
        chance=chance,
        at=at,
        what=[
            *map(_line, entries),
            *(
                f"With event {it}, the user had changed {named(recording.edited[it])}"
                for it in span
                if it in recording.edited
            ),
        ],
    )


def _line(entry: Entry) -> str:
    match item := entry.item:
        case Reply():
            text = "; ".join(f"{call.name} {call.arguments}" for call in item.calls) or f"reply: {item.text}"
        case ToolResult():
            text = f"{item.name} {'error' if item.error else 'result'}: {item.text}"
        case Message():
            text = f"{item.origin}: {item.text}"
    return f"Event {entry.ref.partition(':')[2]}, {one_line(text, _SHOWN)}"

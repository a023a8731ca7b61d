"""This module reads a session's log as a trajectory: what its model was given, and what it did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Entry, Item, Prompt, Reply, Thinking, ToolDef, Usage
from orchestrator.queries.archive import Archive
from orchestrator.queries.rows import item_of, marker
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.session.state import State


@dataclass(frozen=True, slots=True)
class Instructions:
    """A system prompt, which holds until the next one."""

    text: str


@dataclass(frozen=True, slots=True)
class Change:
    """Something other than a new item changed the context."""

    kind: str
    text: str
    summary: str = ""
    restarts: bool = False
    """From here the context is the summary, and the copied steps that follow."""


@dataclass(frozen=True, slots=True)
class Step:
    at: float
    content: Item | Instructions | Change
    model: str | None = None
    usage: Usage | None = None
    cost: float | None = None
    copied: bool = False
    """It was first said in an earlier step, or in another session."""
    live: bool = True
    """False for what an import put in the log but not in the context."""
    children: tuple[str, ...] = ()
    """The sub-agents that this result's call started."""


@dataclass
class Trajectory:
    state: State
    steps: list[Step] = field(default_factory=list)
    prompt: Prompt | None = None
    """The last one. An imported session has none until it is continued."""
    tools: dict[str, ToolDef] = field(default_factory=dict)
    """Every tool that it was ever offered, by name."""
    usages: list[Usage] = field(default_factory=list)
    """One for each of its own model calls, including summaries."""
    model: str | None = None

    @property
    def cost(self) -> float | None:
        state = self.state
        # An import in format 1 recorded no cost.
        unknown = state.imports.brought_by and not (state.requests.sent or state.spending.imported)
        return None if unknown else state.spending.total


def trajectory(archive: Archive, session: str) -> Trajectory:
    """It folds the events itself, because `archive.state` would show a `run` token the system prompt."""
    lineage, found = archive.lineage(), Trajectory(State(session))
    state, delegations = found.state, _Delegations(archive, session)
    with gc_paused():
        for stored in archive.reader.events(session):
            event, at = decode(stored), stored.at
            known = {entry.ref for entry in state.history} if isinstance(event, e.ContextAdopted) else set()
            lineage.apply(state, stored, event)
            _note_prompt(found, at)
            if isinstance(event, e.ReplyReceived | e.SummaryReceived | e.ItemImported) and event.usage:
                found.usages.append(event.usage)
            if isinstance(event, e.ItemImported):
                found.model = event.model or found.model
            elif isinstance(event, e.RequestSent) and event.job is None:
                found.model = event.model
            elif isinstance(event, e.ContextRewritten) and event.key is not None and found.steps:
                at = found.steps[-1].at  # Another tool's compaction has no time of its own in the log.
            children = delegations.answered_by(event)
            if item := item_of(event):
                found.steps.append(_said(Step(at, item, children=children), event, found.model))
            else:
                found.steps += _changes(at, event, state.view, known)
    return found


def _note_prompt(found: Trajectory, at: float) -> None:
    if not (frozen := found.state.prompting.frozen) or frozen.prompt is found.prompt:
        return
    earlier, found.prompt = found.prompt, frozen.prompt
    found.tools |= {tool.name: tool for tool in frozen.prompt.tools}
    if (text := frozen.prompt.system_text) == (earlier.system_text if earlier else ""):
        return
    if earlier or any(isinstance(step.content, Reply) for step in found.steps):
        found.steps.append(Step(at, Instructions(text)))
    else:
        # The first prompt is logged after the first message, but the model reads it first.
        found.steps.insert(0, Step(found.steps[0].at if found.steps else at, Instructions(text)))


def _said(step: Step, event: e.Event, model: str | None) -> Step:
    if isinstance(event, e.ReplyReceived):
        return replace(step, model=model, usage=event.usage, cost=event.cost)
    if not isinstance(event, e.ItemImported):
        return step
    if event.thinking and isinstance(event.item, Reply):
        thought = Thinking(model="imported", block_json="{}", readable=event.thinking)
        step = replace(step, content=Reply(blocks=(thought, *event.item.blocks)))
    return replace(step, at=event.said_at or step.at, model=event.model, usage=event.usage, live=event.live)


def _changes(at: float, event: e.Event, view: Sequence[Entry], known: set[str]) -> Iterator[Step]:
    """`view` is the context after the event. `known` has what an adoption did not bring."""
    summary = None
    match event:
        case e.ContextRewritten(rewrite=rewrite) if rewrite.briefing or rewrite.drop or rewrite.replace:
            summary, restarts = rewrite.briefing, rewrite.kind == "compaction"
        case e.RewriteUndone() | e.Rewound(conversation=True):
            restarts = True
        case e.ContextAdopted():
            restarts = False
        case _:
            return
    if note := marker(event):
        yield Step(at, Change(note.kind, note.text, summary.text if summary else "", restarts))
    if restarts or isinstance(event, e.ContextAdopted):
        copies = (entry.item for entry in view if entry.ref not in known and entry.item is not summary)
        yield from (Step(at, item, copied=True) for item in copies)


class _Delegations:
    """Works out which call started which sub-agents."""

    def __init__(self, archive: Archive, session: str) -> None:
        self._below = [info for depth, info in archive.tree(session) if not depth]
        self._started: list[str] = []
        self._by_call: dict[str, list[str]] = {}

    def answered_by(self, event: e.Event) -> tuple[str, ...]:
        """Takes every event in order. A child's start is logged just before its call's start or result."""
        started, self._started = self._started, []
        match event:
            case e.ChildStarted() if event.link != "spawn":
                self._started = [event.child]
            case e.ToolStarted() if started:
                self._by_call[event.call] = started
            case e.MapStarted():
                self._by_call[event.call] = [it.session for it in self._below if it.batch == event.batch]
            case e.ToolFinished():
                return (*started, *self._by_call.pop(event.result.call, ()))
        return ()

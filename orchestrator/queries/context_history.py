"""Works out what a session's context held at each request, by category, and what changed it in between."""

from collections import Counter
from dataclasses import dataclass, field

from eventstore.records import StoredEvent
from orchestrator.context import gauge, sizes
from orchestrator.context.tokens import BYTES
from orchestrator.model.items import Entry, Prompt, Reply, Usage
from orchestrator.session import events as e
from orchestrator.session.state import State


@dataclass(slots=True)
class ContextSample:
    seq: int
    request: int | None
    """None for an imported reply, whose request is not in the log."""
    tokens: int
    """The provider's count or, without one, an estimate."""
    shares: dict[str, float]
    """Each category's estimated part of that. They add up to 1."""
    window: int | None
    cached: int = 0
    cache_break: bool = False
    """It does not start with the previous request, or the provider no longer had that in its cache."""


@dataclass(frozen=True, slots=True)
class ContextMark:
    seq: int
    kind: str
    """A kind of rewrite or move, `undo` or `rewind`."""


@dataclass
class ContextHistory:
    """Give it each event after the state has it. It measures only what each step adds to the view."""

    samples: list[ContextSample] = field(default_factory=list)
    marks: list[ContextMark] = field(default_factory=list)
    _view: list[Entry] = field(default_factory=list)
    _counted: int = 0
    _prompt: Prompt | None = None
    _sizes: Counter[str] = field(default_factory=Counter)

    def note(self, state: State, stored: StoredEvent, event: e.Event) -> None:
        if kind := change_in(event):
            self.marks.append(ContextMark(stored.seq, kind))
        match event:
            case e.RequestSent(job=None):
                self._sample(state, stored.seq, event.number)
            case e.ItemImported(item=Reply(), continues=None, live=True):
                self._sample(state, stored.seq, None)
                self._count(event.usage)
            case e.ReplyReceived() if self.samples and self.samples[-1].request == event.request:
                self._count(event.usage)

    def _sample(self, state: State, seq: int, request: int | None) -> None:
        context, view = state.context(), state.view
        grew = view is self._view or view[: self._counted] == self._view[: self._counted]
        broke = bool(self.samples) and not (grew and context.prompt == self._prompt)
        if not grew:
            self._counted, self._sizes = 0, Counter()
        for entry in view[self._counted :]:
            self._sizes[gauge.category(entry)] += sizes.bulk(entry).tokens
        self._view, self._counted, self._prompt = view, len(view), context.prompt
        parts = sizes.prompt_sizes(context.prompt, BYTES) | self._sizes
        whole = sum(parts.values())
        shares = {name: part / whole for name, part in parts.items() if part}
        self.samples.append(
            ContextSample(seq, request, gauge.rough(context), shares, context.window, 0, broke)
        )

    def _count(self, usage: Usage | None) -> None:
        if usage and usage.context:
            *earlier, last = self.samples[-2:]
            last.tokens, last.cached = usage.context, usage.cache_read
            last.cache_break |= any(it.cached for it in earlier) and not last.cached


def change_in(event: e.Event) -> str | None:
    """Says how the event changed the context, other than by adding to it."""
    match event:
        case e.ContextRewritten():
            return event.rewrite.kind
        case e.ContextAdopted():
            return event.move
        case e.RewriteUndone():
            return "undo"
        case e.Rewound(conversation=True):
            return "rewind"
    return None

"""Traces a piece of text for `segue why`: how it entered the context, what removed it, and when."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from eventstore.reader import Reader
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Entry, Item, Message, Prompt, Ref, Reply, ToolResult, handle
from orchestrator.queries import event_text
from orchestrator.queries.requests import added_bytes
from orchestrator.queries.rows import item_of, marker
from orchestrator.session import events as e
from orchestrator.session.fold import Lineage, decode
from orchestrator.session.state import State

What = Literal["entered", "clipped", "logged", "left", "carried", "restored", "inherited"]
"""`clipped` and `logged` text never entered the context. `carried` means that a briefing repeated it."""

_PROMPT = "prompt"
"""The ref used for the system prompt and the tool definitions."""


@dataclass(frozen=True)
class StoryStep:
    session: str
    seq: int
    what: What
    source: str
    """The kind of item that holds the text."""
    handle: str | None
    """The argument with which `recall` returns that item."""
    by: str
    """The kind of change: `compaction`, `trim`, `clean`, `undo`, `fork` and so on."""
    detail: str


@dataclass(frozen=True)
class Story:
    session: str
    steps: list[StoryStep]
    in_context: bool
    holders: list[str]
    """The handles of the items that hold it now, and `prompt` if the system prompt or a tool does."""
    requests: list[int]
    """The turn requests that contained it."""
    summary_requests: list[int]
    missed_requests: list[int]
    """The turn requests that lacked it after it was first logged."""


def why(reader: Reader, session: str, text: str) -> Story:
    needle = event_text.search_term(text)
    lineage = Lineage(lambda stream, at: reader.events(stream, upto=at))
    with reader.snapshot(), gc_paused():
        return _TextTracker(reader, lineage, needle, {}, session).follow(None)


def _source(item: Item) -> str:
    match item:
        case Message():
            return "briefing" if item.origin == "summary" else f"{item.origin} message"
        case Reply():
            return "reply"
        case ToolResult():
            return f"{item.name} result"


def _text(item: Item) -> str:
    if not isinstance(item, Reply):
        return item.text
    return "\n".join(event_text.block_text(vars(block)) for block in item.blocks)


def _prompt_text(prompt: Prompt) -> str:
    tools = (f"{tool.name} {tool.description} {tool.parameters_json}" for tool in prompt.tools)
    return "\n".join([prompt.system_text, *tools])


class _TextTracker:
    def __init__(
        self,
        reader: Reader,
        lineage: Lineage,
        needle: str,
        stories: dict[tuple[str, int], Story],
        session: str,
    ) -> None:
        """`stories` caches the results for forked and merged sessions."""
        self._reader, self._lineage, self._needle, self._stories = reader, lineage, needle, stories
        self._state = State(session)
        self._steps: dict[StoryStep, None] = {}
        self._holders: dict[Ref, str] = {}
        self._matches: dict[int, tuple[Item, bool]] = {}

    def follow(self, upto: int | None) -> Story:
        state = self._state
        held: list[int] = []
        summaries: list[int] = []
        missed: list[int] = []
        for stored in self._reader.events(state.id, upto=upto):
            event, view, frozen = decode(stored), state.view, state.prompting.frozen
            self._lineage.apply(state, stored, event)
            if isinstance(event, e.RequestSent):
                if event.job is None and self._steps:
                    (held if self._holders else missed).append(event.number)
                elif event.job is not None and self._in_request(event):
                    summaries.append(event.number)
            elif item := item_of(event):
                self._arrived(item, not isinstance(event, e.ItemImported) or event.live)
            elif isinstance(event, e.ContextAdopted):
                self._adopted(event)
            elif state.view is not view or state.prompting.frozen is not frozen:
                self._changed(event)
        holders = [ref if ref == _PROMPT else handle(ref) for ref in self._holders]
        return Story(state.id, list(self._steps), bool(holders), holders, held, summaries, missed)

    def _has(self, text: str) -> bool:
        return self._needle in event_text.normalised(text)

    def _holds(self, item: Item) -> bool:
        # Cached, as every rewrite checks the whole view. Keeping the item stops its id from being reused.
        if id(item) not in self._matches:
            self._matches[id(item)] = item, self._has(_text(item))
        return self._matches[id(item)][1]

    def _in_request(self, request: e.RequestSent) -> bool:
        body = json.loads(added_bytes(request, self._reader.blob))
        return any(map(self._has, event_text.strings_in(body)))

    def _note(self, what: What, source: str, ref: Ref, by: str, detail: str) -> None:
        name = None if ref == _PROMPT else handle(ref)
        self._steps[StoryStep(self._state.id, self._state.seq, what, source, name, by, detail)] = None

    def _arrived(self, item: Item, live: bool) -> None:
        ref, source = self._state.history[-1].ref, _source(item)
        if self._holds(item):
            self._note("entered" if live else "logged", source, ref, "", self._excerpt(_text(item)))
            if live:
                self._holders[ref] = source
        elif isinstance(item, ToolResult) and item.full:
            whole = self._reader.blob(item.full).decode(errors="replace")
            if self._has(whole):
                self._note("clipped", source, ref, "clip", self._excerpt(whole))

    def _excerpt(self, text: str) -> str:
        return event_text.excerpt(text, self._needle)

    def _look(self, entries: Iterable[Entry], prompt: Prompt | None) -> dict[Ref, tuple[str, str]]:
        """Returns the source and text of everything that contains the needle."""
        found = {e.ref: (_source(e.item), _text(e.item)) for e in entries if self._holds(e.item)}
        if prompt and self._has(text := _prompt_text(prompt)):
            found[_PROMPT] = "system prompt" if self._has(prompt.system_text) else "tool definition", text
        return found

    def _changed(self, event: e.Event) -> None:
        state, told = self._state, marker(event)
        by, reason = (told.kind, told.text) if told else ("prompt", "The prompt changed.")
        now = self._look(state.view, state.prompting.frozen.prompt if state.prompting.frozen else None)
        for ref, source in self._holders.items():
            if ref not in now:
                self._note("left", source, ref, by, reason)
        for ref, (source, text) in now.items():
            if ref not in self._holders:
                self._note(self._way_in(event, ref), source, ref, by, self._excerpt(text))
        self._holders = {ref: source for ref, (source, _) in now.items()}

    def _way_in(self, event: e.Event, ref: Ref) -> What:
        if isinstance(event, e.RewriteUndone | e.Rewound | e.ContextChanged):
            return "restored"
        if ref == f"{self._state.id}:{self._state.seq}":
            # A summariser can also write what nobody said before.
            return "carried" if self._steps else "entered"
        return "inherited" if isinstance(event, e.ContextAdopted) else "entered"

    def _adopted(self, event: e.ContextAdopted) -> None:
        key = event.source, event.at
        if key not in self._stories:
            trail = _TextTracker(self._reader, self._lineage, self._needle, self._stories, event.source)
            self._stories[key] = trail.follow(event.at)
        self._steps.update(dict.fromkeys(self._stories[key].steps))
        offered = self._look(self._lineage.resolve(*key).view, None)
        self._changed(event)
        for ref, (source, _) in offered.items():
            for rewrite in filter(None, (event.cleaning, event.fitting)):
                touched = ref in rewrite.drop or any(change.ref == ref for change in rewrite.replace)
                if touched and ref not in self._holders:
                    self._note("left", source, ref, rewrite.kind, f"On the {event.move}: {rewrite.reason}")
                    break

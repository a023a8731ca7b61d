"""Turns what a reader finds into the stream that the contract promises: keyed, paired and in order."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.model.items import Call, Message, Origin, Reply, Result, Text, Usage
from orchestrator.transcripts.content import Content, plain, read_content
from orchestrator.transcripts.contract import Boundary, Said
from orchestrator.transcripts.values import Json, digest, headline, text

IMPORTED_AS: dict[Origin, Origin] = {
    "user": "imported",
    "pin": "imported",
    "parent": "imported",
    "imported": "imported",
    "summary": "summary",
    "child": "notice",
    "notice": "notice",
}
"""What each origin becomes when Segue's own text comes back from outside, where anyone could edit it."""

_FRAMES = {frame: new for old, new in IMPORTED_AS.items() if (frame := Message(origin=old, text="").framed)}

REWOUND = "The conversation was rewound here, and the turns just above were abandoned."

Place = int | str
"""How a format's own compaction records refer to a message: by position, id or content."""


@dataclass(frozen=True, slots=True)
class _InContext:
    place: Place
    keys: Sequence[str]
    prompt: bool


@dataclass(slots=True)
class Exchange:
    """A reply that may still gain blocks, usage and results."""

    key: str
    place: Place
    at: float | None
    live: bool
    model: str | None
    usage: Usage | None
    thinking: str
    cost: float | None
    blocks: list[Text | Call] = field(default_factory=list)
    waiting: dict[str, deque[Call]] = field(default_factory=dict)
    """Unanswered calls, by the id that the source gave them."""
    results: list[Said] = field(default_factory=list)
    later: list[tuple[Place, Said]] = field(default_factory=list)
    """Messages since the reply. They follow its results, whichever came first in the file."""


class Assembly:
    """A reader sets `at`, `place` and `live` for each record, reports what is in it, and drains `ready`."""

    def __init__(self, warnings: list[str]) -> None:
        self.warnings = warnings
        self.at: float | None = None
        self.place: Place = 0
        self.live = True
        self.exchange: Exchange | None = None
        self._ready: list[Said | Boundary] = []
        self._context: list[_InContext] = []
        self._abandoned: list[str] = []
        self._keys: Counter[str] = Counter()
        self._call_ids: Counter[str] = Counter()
        self._result_keys: dict[str, str] = {}

    def ready(self) -> list[Said | Boundary]:
        ready, self._ready = self._ready, []
        return ready

    def finish(self) -> list[Said | Boundary]:
        self.follow(live=True)
        self._close()
        return self.ready()

    def follow(self, *, live: bool, reason: str = REWOUND) -> None:
        """Enters or leaves an abandoned branch. An earlier import may hold it as live: drop it too."""
        if live != self.live:
            self._close()
            self.live = live
            self._drop(reason, self._abandoned)
            self._abandoned = []

    def message(self, origin: Origin, content: Content, name: str = "", *, live: bool = True) -> None:
        words = content.text
        if not words.strip() and not content.images:
            return
        key = self._key("message", name or words)
        for frame, framed_as in _FRAMES.items():
            if words.startswith(frame) and origin == "imported":
                origin, words = framed_as, words.removeprefix(frame)
        message = Message(origin=origin, text=words, images=tuple(content.images))
        said = Said(key, message, self.at, blobs=content.blobs, live=self.live and live)
        if self.exchange:
            self.exchange.later.append((self.place, said))
        else:
            self._emit(self.place, said)

    def reply(
        self,
        blocks: Sequence[Text | Call],
        name: str = "",
        model: str = "",
        usage: Usage | None = None,
        thinking: str = "",
        cost: float | None = None,
    ) -> None:
        """Without a `name` from the source, the key comes from the first block, which growth leaves alone."""
        self._close()
        key = self._key("reply", name or "".join(block.model_dump_json() for block in blocks[:1]))
        self.exchange = Exchange(key, self.place, self.at, self.live, model or None, usage, thinking, cost)
        self.extend(blocks)

    def extend(self, blocks: Sequence[Text | Call]) -> None:
        assert self.exchange
        for block in blocks:
            if isinstance(block, Call):
                source_id = block.id
                block = block.model_copy(update={"id": self._unused_id(source_id)})
                self.exchange.waiting.setdefault(source_id, deque()).append(block)
            elif not block.text.strip():
                continue
            self.exchange.blocks.append(block)

    def result(self, call_id: str, content: Content, *, error: bool = False) -> None:
        """A result that names no call answers the oldest open one."""
        waiting = self.exchange.waiting if self.exchange else {}
        call_id = call_id or next(iter(waiting), "")
        if not self.exchange or call_id not in waiting:
            content.blocks.insert(0, Text(text="Output of a tool call that does not directly precede it:"))
            self.message("notice", content)
            return
        call = waiting[call_id].popleft()
        if not waiting[call_id]:
            del waiting[call_id]
        images = tuple(content.images)
        result = Result(call=call.id, name=call.name, text=content.text, error=error, images=images)
        key = self._result_keys[call_id] = self._key("result", self.exchange.key + call.id)
        self.exchange.results.append(Said(key, result, self.at, blobs=content.blobs, live=self.exchange.live))

    def result_blocks(self, blocks: Iterable[Json]) -> None:
        for block in blocks:
            content = read_content(block.get("content"), self.warnings)
            self.result(text(block.get("tool_use_id")), content, error=block.get("is_error") is True)

    def compact(self, reason: str, summary: str, keeps: Callable[[Place], bool], name: str = "") -> None:
        if not self.live:
            self.message("notice", plain(summary), name)
            return
        self._close()
        self._context = [entry for entry in self._context if keeps(entry.place)]
        keep = [key for entry in self._context for key in entry.keys]
        key = self._key("compaction", name or summary)
        self._ready.append(Boundary(key, reason, summary=summary, keep=keep, at=self.at))

    def clear(self, call_ids: Iterable[str], name: str) -> None:
        self._close()
        keys = [self._result_keys[call_id] for call_id in call_ids if call_id in self._result_keys]
        if keys and self.live:
            key, reason = self._key("clearing", name), "Old tool results were cleared."
            self._ready.append(Boundary(key, reason, compaction=False, clear=keys, at=self.at))

    def roll_back(self, reason: str, prompts: int | None = None) -> None:
        """Drops the last `prompts` prompts with all that followed them, or else the whole context."""
        self._close()
        dropped: list[str] = []
        while self._context and prompts != 0:
            entry = self._context.pop()
            dropped += entry.keys
            if prompts and entry.prompt:
                prompts -= 1
        self._drop(reason, dropped)

    def places(self) -> set[Place]:
        self._close()
        return {entry.place for entry in self._context}

    def _drop(self, reason: str, keys: list[str]) -> None:
        if keys:
            key = self._key("drop", keys[0] + keys[-1])
            self._ready.append(Boundary(key, reason, compaction=False, drop=keys, at=self.at))

    def _key(self, kind: str, name: str) -> str:
        """Keys follow content and not line numbers, because agents rewrite their files when they upgrade."""
        key = digest(kind, name)
        self._keys[key] += 1
        return key if self._keys[key] == 1 else f"{key}.{self._keys[key]}"

    def _unused_id(self, source_id: str) -> str:
        call_id = source_id or "call"
        while call_id in self._call_ids:
            self._call_ids[call_id] += 1
            call_id = f"{call_id}_{self._call_ids[call_id]}"
        self._call_ids[call_id] = 1
        return call_id

    def _close(self) -> None:
        held, self.exchange = self.exchange, None
        if held is None:
            return
        parts = tuple(f"{held.key}+{index}" for index in range(len(held.blocks)))
        reply = Reply(blocks=tuple(held.blocks))
        # No API takes an empty reply, but its usage was paid for.
        live = held.live and bool(held.blocks)
        said = Said(
            held.key, reply, held.at, held.model, held.usage, {}, live, parts, held.thinking, held.cost
        )
        self._emit(held.place, said)
        for result in held.results:
            self._emit(held.place, result)
        for place, said in held.later:
            self._emit(place, said)

    def _emit(self, place: Place, said: Said) -> None:
        self._ready.append(said)
        if said.live:
            self._context.append(_InContext(place, said.keys, is_prompt(said)))
        elif not self.live:
            self._abandoned += said.keys


def is_prompt(event: Said | Boundary) -> bool:
    return isinstance(event, Said) and isinstance(event.item, Message) and event.item.origin == "imported"


def first_prompt(events: Iterator[Said | Boundary]) -> str:
    """A title for a transcript that has none."""
    for event in events:
        if isinstance(event, Said) and isinstance(event.item, Message) and is_prompt(event):
            return headline(event.item.text)
    return ""


def ancestry(parents: dict[str, str | None], leaf: str | None) -> set[str]:
    """The records on the branch that ends at `leaf`."""
    branch: set[str] = set()
    while leaf in parents and leaf not in branch:
        branch.add(leaf)
        leaf = parents[leaf]
    return branch

"""Defines the view (the messages that a model sees) and the rewrites that change it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.context.tokens import BYTES, Tokenizer
from orchestrator.model.items import Entry, Item, Message, Prompt, Ref, Reply, Thinking, Usage
from orchestrator.model.record import Record
from orchestrator.model.team import DEFAULT_THRESHOLD


@dataclass(frozen=True, slots=True)
class TokenCount:
    """The provider's last token count: `usage.context` tokens for `prompt` and `entries[:count]`."""

    prompt: Prompt | None
    entries: Sequence[Entry]
    count: int
    usage: Usage
    ratios: dict[Tokenizer, float] = field(default_factory=dict, compare=False, repr=False)
    """The gauge's cache."""


@dataclass(frozen=True, slots=True)
class Context:
    view: Sequence[Entry]
    """What the model would see now. The list is append-only; a rewrite makes a new one."""
    history: Sequence[Entry]
    """Every original entry that was ever in the view, including briefings, in order of arrival."""
    prompt: Prompt | None = None
    """None before the first turn, and in an imported session."""
    reading: TokenCount | None = None
    """The gauge starts from this while `reading.entries is view`. After a rewrite it only calibrates."""
    window: int | None = None
    summariser_window: int | None = None
    threshold: float = DEFAULT_THRESHOLD
    todos: Sequence[str] = ()
    children: Sequence[str] = ()
    mid_turn: bool = False
    by_request: bool = False
    """Whether the user asked for this compaction."""
    tokenizer: Tokenizer = BYTES


class Replacement(Record):
    ref: Ref
    item: Item


class Receipt(Record):
    """What a compaction kept and lost."""

    method: Literal["model", "extractive"]
    chunks: int = 0
    passes: int = 0
    kept: dict[str, int] = {}
    """The number of things of each kind that were kept verbatim."""
    rules: tuple[str, ...] = ()
    """The user's standing instructions, which every later compaction keeps too."""
    rules_lifted: tuple[str, ...] = ()
    """Those that this compaction dropped, because the user had lifted or replaced them."""
    rules_left_out: tuple[str, ...] = ()
    """Those for which this briefing had no room. They return in one that has."""
    lost_paths: tuple[str, ...] = ()
    lost_identifiers: tuple[str, ...] = ()
    lost_total: int = 0
    """The number of names that left the context. The two lists above may be truncated."""


class Rewrite(Record):
    """An edit of the view. The originals stay in the log."""

    kind: Literal["compaction", "trim", "clean", "thinking", "unpin", "aside"]
    reason: str
    drop: tuple[Ref, ...] = ()
    replace: tuple[Replacement, ...] = ()
    briefing: Message | None = None
    before: Ref | None = None
    """The kept entry that the briefing precedes, or None for the end."""
    summary: str = ""
    tokens_before: int = 0
    tokens_after: int = 0
    receipt: Receipt | None = None


def without_thinking(entries: Iterable[Entry]) -> list[Entry]:
    """Thinking blocks are signed, and valid only after their original prefix."""
    view = []
    for entry in entries:
        item = entry.item
        if isinstance(item, Reply) and any(isinstance(block, Thinking) for block in item.blocks):
            blocks = tuple(block for block in item.blocks if not isinstance(block, Thinking))
            entry = Entry(entry.ref, Reply(blocks=blocks))
        view.append(entry)
    return view


def rewritten(view: Sequence[Entry], rewrite: Rewrite, ref: Ref) -> list[Entry]:
    """Returns the view after `rewrite`. Its briefing gets the ref `ref`."""
    dropped = set(rewrite.drop)
    shortened = {change.ref: Entry(change.ref, change.item) for change in rewrite.replace}
    kept = [shortened.get(entry.ref, entry) for entry in view if entry.ref not in dropped]
    if rewrite.briefing is not None:
        at = next((i for i, entry in enumerate(kept) if entry.ref == rewrite.before), len(kept))
        kept.insert(at, Entry(ref, rewrite.briefing))
    return without_thinking(kept)

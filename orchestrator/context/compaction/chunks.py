"""Splits a conversation into chunks that each fit the summarising model's window, leaving nothing out."""

import math
from collections.abc import Iterator, Sequence

from orchestrator.context import sizes
from orchestrator.context.compaction.quoting import said, speaker, words
from orchestrator.context.compaction.records import ChunkStart
from orchestrator.context.tokens import estimate_tokens
from orchestrator.model.items import Entry

_TAG_TOKENS = 20


def cuts(entries: Sequence[Entry], limit: int) -> tuple[ChunkStart, ...]:
    pieces: list[tuple[Entry, int, int]] = []
    for entry in entries:
        bulk = sizes.bulk(entry)
        tokens = bulk.tokens - bulk.images * (sizes.IMAGE_TOKENS - 5) + _TAG_TOKENS
        if tokens <= limit:
            pieces.append((entry, 0, tokens))
        else:
            parts = split(words(entry), max(limit // 8, 2 * _TAG_TOKENS))
            pieces += [(entry, offset, estimate_tokens(part) + _TAG_TOKENS) for offset, part in parts]
    starts = pack([tokens for _, _, tokens in pieces], limit)
    return tuple(ChunkStart(ref=pieces[at][0].ref, offset=pieces[at][1]) for at in starts)


def split(text: str, limit: int, offset: int = 0) -> Iterator[tuple[int, str]]:
    """Yields (offset, part) for parts of at most `limit` tokens, preferably cut between lines or words."""
    if len(text) < 8 or (len(text) <= 16 * limit and estimate_tokens(text) <= limit):
        yield offset, text
        return
    low, high = len(text) // 4, len(text) // 2
    middle = text.rfind("\n", low, high) + 1 or text.rfind(" ", low, high) + 1 or high
    yield from split(text[:middle], limit, offset)
    yield from split(text[middle:], limit, offset + middle)


def pack(weights: Sequence[int], limit: int) -> list[int]:
    """Returns the index at which each group starts. Sizes are kept even, because groups run in parallel."""
    left = sum(weights)
    starts: list[int] = []
    filled, even = 0, 0.0
    for at, weight in enumerate(weights):
        if not starts or filled >= even or filled + weight > limit:
            starts.append(at)
            filled, even = 0, left / max(1, math.ceil(left / limit))
        filled += weight
        left -= weight
    return starts


def text(entries: Sequence[Entry], start: int, end: int | None) -> str:
    """Renders the entries as a transcript, from offset `start` in the first to offset `end` in the last."""
    parts = []
    for at, entry in enumerate(entries):
        if end != 0 or at < len(entries) - 1:
            part = words(entry)[start if at == 0 else 0 : end if at == len(entries) - 1 else None]
            parts.append(said(speaker(entry), entry, part))
    return "\n".join(parts)

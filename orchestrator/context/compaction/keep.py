"""Chooses the messages that a compaction keeps: pins, the latest request and the most recent exchanges."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.context import gauge, sizes
from orchestrator.context.clip import clip
from orchestrator.context.compaction.limits import SizeLimits
from orchestrator.context.exchanges import cut_points, is_briefing, is_pin, is_request, latest_reply
from orchestrator.context.trim import trimmed_arguments
from orchestrator.model.items import Bulk, Entry, edited, handle
from orchestrator.model.text import without_surrogates

_BRIEFING = 80
"""Tokens that are always reserved for the briefing's heading."""
_MIN_CHARACTERS = 60
_BYTES_SHARE = 0.4
"""The share of a request's byte and image limits that the latest request and the tail may each take."""


@dataclass(frozen=True, slots=True)
class KeptEntries:
    start: int
    """The index in the view at which the tail starts."""
    entries: dict[int, Entry]
    """The kept entries by index in the view. A shortened entry is a different object from the view's."""
    tokens: int
    """Their size, without the pins."""


def keep(limits: SizeLimits, mid_turn: bool, earliest: int = 0, fill: bool = False) -> KeptEntries:
    """The tail starts at `earliest` or later. With `fill`, an old exchange is shortened to make it fit."""
    view = limits.view
    kept = {at: entry for at, entry in enumerate(view) if is_pin(entry.item)}
    free = limits.maximum - _BRIEFING
    reply = latest_reply(view)
    # What the model has not acted on yet is truncated only as a last resort.
    unread = min(0.65 * limits.maximum, 0.75 * limits.current)

    used = 0
    request = next((at for at in range(len(view) - 1, -1, -1) if is_request(view[at].item)), None)
    if request is not None:
        cap = max(limits.tail, 0.4 * limits.target)
        if mid_turn or request > reply or reply == len(view):
            cap = 0.8 * limits.maximum if limits.limit is not None else max(cap, unread)
        cap = min(cap, free)
        fitted = [view[request]]
        if not _fits(fitted, cap, Bulk(), limits):
            fitted = _shortened(fitted, min(cap, limits.maximum / 2), Bulk(), limits)
        if fitted:
            kept[request], used = fitted[0], sizes.size(fitted[0], limits.tokenizer)

    start, tail = len(view), Bulk()
    spent = 0
    for point in reversed(cut_points(view)):
        places = [at for at in range(point, start) if at not in kept]
        exchange = [view[at] for at in places]
        if point < earliest or request in places or any(is_briefing(entry.item) for entry in exchange):
            break
        waiting = mid_turn and (point >= reply or reply == len(view))
        cap = min(max(limits.tail, unread) if waiting else limits.tail, free - used) - spent
        if exchange and not _fits(exchange, cap, tail, limits):
            if spent and not waiting and not fill:
                break
            exchange = _shortened(exchange, min(cap, max(limits.tail, limits.maximum / 3)), tail, limits)
            if not exchange:
                break
        kept.update(zip(places, exchange, strict=True))
        start, tail = point, tail + sizes.bulk_of(exchange)
        spent += sizes.exact(exchange, limits.tokenizer)
    return KeptEntries(start, kept, used + spent)


def _fits(entries: Sequence[Entry], tokens: float, beside: Bulk, limits: SizeLimits) -> bool:
    bulk = sizes.bulk_of(entries)
    if bulk.tokens > 3 * tokens + 100 or gauge.exceeds_request_limit(bulk + beside, _BYTES_SHARE):
        return False
    return sizes.exact(entries, limits.tokenizer) <= tokens


def _shortened(entries: Sequence[Entry], tokens: float, beside: Bulk, limits: SizeLimits) -> list[Entry]:
    """Truncates the longest texts until the entries fit. Returns [] if they cannot."""
    bulk = sizes.bulk_of(entries)
    pictures = Bulk(images=bulk.images, image_bytes=bulk.image_bytes)
    with_images = bulk.images * sizes.IMAGE_TOKENS < 0.7 * tokens
    with_images = with_images and not gauge.exceeds_request_limit(pictures + beside, _BYTES_SHARE)
    limit = int(tokens * 6)
    while limit >= _MIN_CHARACTERS:
        shorter = [_clipped(entry, limit, with_images) for entry in entries]
        if _fits(shorter, tokens, beside, limits):
            return shorter
        limit = int(limit * 0.75)
    return []


def _clipped(entry: Entry, limit: int, with_images: bool) -> Entry:
    name = handle(entry.ref)
    item = edited(entry.item, lambda text: clip(text, limit, name), partial(_arguments, entry, limit))
    if item.images and not with_images:
        text = f"{item.text}\n[{len(item.images)} images were removed from {name}]"
        item = item.model_copy(update={"text": text, "images": ()})
    return entry if item == entry.item else Entry(entry.ref, item)


def _arguments(entry: Entry, limit: int, arguments: str) -> str:
    """The shortened arguments are still a JSON object."""
    if len(arguments) <= limit:
        return arguments
    try:
        fields = json.loads(arguments)
        each = max(limit // (len(fields) + 1), _MIN_CHARACTERS)
        shorter = {
            key: clip(value, each, handle(entry.ref)) if isinstance(value, str) else value
            for key, value in fields.items()
        }
        text = without_surrogates(json.dumps(shorter, ensure_ascii=False))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return trimmed_arguments(entry.ref)
    return text if len(text) <= limit else trimmed_arguments(entry.ref)

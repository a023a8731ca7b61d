"""How full a context is: the provider's last count, plus a calibrated estimate of what came after.

`crowded`, `rough` and `ceiling` run on every step. They cost what the step added, and load no tokenizer
until the context is near its trigger.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.context import sizes
from orchestrator.context.exchanges import is_briefing
from orchestrator.context.sizes import total
from orchestrator.context.tokens import BYTES, Tokenizer
from orchestrator.context.view import Context, Reading, Rewrite, rewritten
from orchestrator.model.items import Bulk, Entry, Message, Prompt, Reply, Result, Thinking

State = Literal["normal", "warning", "critical", "compacting"]

WARNING, CRITICAL = 0.75, 0.95
"""Shares of the trigger."""

REQUEST_BYTES = 24_000_000
REQUEST_IMAGES = 90
"""With a margin, the strictest limits of the hosted APIs: 32 MB and 100 images in one request."""

_LEAST_RATIO, _MOST_RATIO = 0.25, 3.0
_PRIOR_TOKENS = 200
_HIDDEN_TOKENS = 1000
"""What a provider may add to a request by itself, such as its instructions for tool use."""
_MOST_IMAGE_TOKENS = 5000
_LONGEST_LEAD = 0.4
"""Of the space under the trigger. What comes in that stretch stays, and the next must fit beside it."""
_LEAST_STEP = 0.005
"""Of the same space. Steps are uneven, so a run of small ones promises little."""
_TREND = 12


@dataclass(frozen=True, slots=True)
class Gauge:
    tokens: int
    """The input of the next request: occupancy, not spend."""
    window: int | None
    threshold: float
    trigger: int | None
    """The size above which the context is compacted."""
    state: State
    categories: dict[str, int]
    """They add up to `tokens`."""
    basis: str
    """Where the figure comes from, in words."""


def measure(context: Context, compacting: bool = False) -> Gauge:
    used = tokens(context)
    return Gauge(
        tokens=used,
        window=context.window,
        threshold=context.threshold,
        trigger=trigger(context),
        state=level(context, used, compacting),
        categories=_categories(context, used),
        basis=_basis(context),
    )


def level(context: Context, used: int, compacting: bool = False) -> State:
    mark = trigger(context)
    if compacting:
        return "compacting"
    if mark is None or used < round(WARNING * mark):
        return "normal"
    return "critical" if used >= round(CRITICAL * mark) else "warning"


def tokens(context: Context) -> int:
    """`measure(context).tokens`, without the breakdown."""
    return _tokens(context, context.tokenizer)


def rough(context: Context) -> int:
    return _tokens(context, BYTES)


def calibration(context: Context) -> float:
    """The model's tokens for each estimated one."""
    return _ratio(context, context.tokenizer)


def rough_calibration(context: Context) -> float:
    """The same for estimates from bytes."""
    return _ratio(context, BYTES)


def crowded(context: Context) -> bool:
    """Whether the context must shrink before the next call."""
    if heavy(sizes.view_bulk(context.view) + sizes.prompt_bulk(context.prompt)):
        return True
    limit = trigger(context)
    if limit is None:
        return False
    reported, added = _unreported(context)
    pessimistic = max(2 * added.tokens, added.text_bytes / 3) * max(1.0, rough_calibration(context))
    return reported + pessimistic > limit and tokens(context) > limit


def nearly_crowded(context: Context, steps: int) -> bool:
    """Whether the trigger will be crossed within that many steps, if they are like the latest ones."""
    limit = trigger(context)
    if limit is None:
        return False
    ratio = rough_calibration(context)
    space, free = limit - ratio * sizes.prompt_bulk(context.prompt).tokens, limit - rough(context)
    if free > _LONGEST_LEAD * space:
        return False
    added = replies = 0
    for entry in reversed(context.view):
        if replies == _TREND or is_briefing(entry.item):
            break
        added += sizes.bulk(entry).tokens
        replies += isinstance(entry.item, Reply)
    return free <= steps * max(ratio * added / max(replies, 1), _LEAST_STEP * space)


def heavy(bulk: Bulk, share: float = 1.0) -> bool:
    """Whether this is more than `share` of what one request can carry, whatever the window."""
    sent = bulk.text_bytes + bulk.image_bytes * 4 / 3
    return sent > REQUEST_BYTES * share or bulk.images > REQUEST_IMAGES * share


def ceiling(context: Context) -> int:
    """No token is shorter than a byte, so the next request cannot be larger than this."""
    reported, added = _unreported(context)
    hidden = 0 if reported else _HIDDEN_TOKENS
    return reported + hidden + added.text_bytes + added.images * _MOST_IMAGE_TOKENS


def trigger(context: Context) -> int | None:
    mark = _threshold_tokens(context)
    if mark is None or context.window is None or context.prompt is None:
        return mark
    # A max_tokens that takes nearly the whole window cannot be honoured, and must not starve the context.
    return min(mark, context.window - min(context.prompt.facts.max_tokens, context.window * 3 // 4))


def after(context: Context, rewrite: Rewrite) -> Context:
    """The context as it will be once `rewrite` is recorded."""
    return replace(context, view=rewritten(context.view, rewrite, "briefing:0"))


def _threshold_tokens(context: Context) -> int | None:
    if context.window is None:
        return None
    own = round(context.threshold * context.window)
    if context.summariser_window is None or context.summariser_window >= context.window:
        return own
    lowered = round(context.threshold * context.summariser_window)
    # Chunks fit any summariser, so one that is too small even for the prompt is no reason to stall.
    return lowered if lowered > 1.5 * sizes.prompt_bulk(context.prompt).tokens else own


def _reading(context: Context) -> Reading | None:
    """The last count, if it says anything about the model that is asked next."""
    reading = context.reading
    if reading is None or reading.usage.context <= 0:
        return None
    if reading.prompt is None or context.prompt is None:
        return reading if reading.prompt is context.prompt else None
    return reading if reading.prompt.facts.model.name == context.prompt.facts.model.name else None


def _anchor(context: Context) -> Reading | None:
    reading = _reading(context)
    return reading if reading is not None and reading.entries is context.view else None


def _fixed(prompt: Prompt | None, tokenizer: Tokenizer) -> int:
    return sum(sizes.prompt_sizes(prompt, tokenizer).values())


def _ratio(context: Context, tokenizer: Tokenizer) -> float:
    reading = _reading(context)
    # Another tool's count includes a system prompt that its transcript lacks, so it calibrates nothing.
    if reading is None or reading.prompt is None:
        return 1.0
    if tokenizer is BYTES:
        seen = sizes.view_bulk(reading.entries).tokens - total(reading.entries[reading.count :], tokenizer)
    else:
        seen = total(reading.entries[: reading.count], tokenizer)
    # In a tiny request the provider's own framing outweighs the text.
    ratio = (reading.usage.context + _PRIOR_TOKENS) / (
        seen + _fixed(reading.prompt, tokenizer) + _PRIOR_TOKENS
    )
    # No tokenizer is that frugal: the server cut the request, or does not really count.
    return 1.0 if ratio < _LEAST_RATIO else min(ratio, _MOST_RATIO)


def _thought(reading: Reading) -> bool:
    """Whether the reply to the counted request holds thinking, whose size only the provider knows."""
    reply = reading.entries[reading.count].item if reading.count < len(reading.entries) else None
    thinking = isinstance(reply, Reply) and any(isinstance(block, Thinking) for block in reply.blocks)
    return thinking and reading.usage.output > 0


def _tokens(context: Context, tokenizer: Tokenizer) -> int:
    ratio = _ratio(context, tokenizer)
    anchor = _anchor(context)
    if anchor is None:
        view = sizes.view_bulk(context.view).tokens if tokenizer is BYTES else total(context.view, tokenizer)
        return math.ceil(ratio * (_fixed(context.prompt, tokenizer) + view))
    reported, start = anchor.usage.context, anchor.count
    if _thought(anchor):
        reported, start = reported + anchor.usage.output, start + 1
    added = total(context.view[start:], tokenizer)
    if anchor.prompt is not context.prompt:
        added += _fixed(context.prompt, tokenizer) - _fixed(anchor.prompt, tokenizer)
    return max(1, reported + math.ceil(ratio * added))


def _unreported(context: Context) -> tuple[int, Bulk]:
    """Tokens that the provider has counted, and at least everything that it has not."""
    anchor = _anchor(context)
    if anchor is None:
        return 0, sizes.prompt_bulk(context.prompt) + sizes.view_bulk(context.view)
    added = sizes.bulk_of(context.view[anchor.count :])
    if anchor.prompt is not context.prompt:
        added += sizes.prompt_bulk(context.prompt)
    return anchor.usage.context + (anchor.usage.output if _thought(anchor) else 0), added


def _category(entry: Entry) -> str:
    match entry.item:
        case Result():
            return "tool_results"
        case Message(origin="pin"):
            return "pins"
        case Message(origin="summary"):
            return "summary"
        case _:
            return "messages"


def _categories(context: Context, used: int) -> dict[str, int]:
    groups: dict[str, list[Entry]] = {"messages": [], "tool_results": [], "pins": [], "summary": []}
    for entry in context.view:
        groups[_category(entry)].append(entry)
    parts = sizes.prompt_sizes(context.prompt, context.tokenizer)
    parts |= {name: total(group, context.tokenizer) for name, group in groups.items()}
    whole = sum(parts.values())
    if context.prompt is None and used > whole:
        return parts | {"system_prompt": used - whole}  # What the other tool sent beside the conversation.
    shares = {name: part * used // max(whole, 1) for name, part in parts.items()}
    shares[max(parts, key=parts.__getitem__)] += used - sum(shares.values())
    return shares


def _basis(context: Context) -> str:
    ratio = calibration(context)
    how = context.tokenizer.name() + (f", calibrated by {ratio:.2f}" if ratio != 1 else "")
    if anchor := _anchor(context):
        return f"{anchor.usage.context:,} reported by the provider; the rest estimated from {how}"
    return f"estimated from {how}"

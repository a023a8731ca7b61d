"""Measures how full a context is: the provider's last token count, plus an estimate of what was added since.

`must_compact`, `rough` and `ceiling` run on every step. They look only at what the step added, and load no
tokenizer until the context nears the compaction trigger.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.context import sizes
from orchestrator.context.exchanges import is_briefing
from orchestrator.context.sizes import total
from orchestrator.context.tokens import BYTES, Tokenizer
from orchestrator.context.view import Context, Rewrite, TokenCount, rewritten
from orchestrator.model.items import Bulk, Entry, Message, Prompt, Reply, Thinking, ToolResult

GaugeState = Literal["normal", "warning", "critical", "compacting"]

WARNING, CRITICAL = 0.75, 0.95
"""The shares of the trigger at which these states begin."""

REQUEST_BYTES = 24_000_000
REQUEST_IMAGES = 90
"""The strictest limits of the hosted APIs (32 MB and 100 images in a request), less a margin."""

_MIN_RATIO, _MAX_RATIO = 0.25, 3.0
_PRIOR_TOKENS = 200
_HIDDEN_TOKENS = 1000
"""Tokens that a provider may add to a request itself, such as its instructions for tool use."""
_MAX_IMAGE_TOKENS = 5000
_MAX_LEAD = 0.4
"""Background compaction starts only when less than this share of the space under the trigger is free. What is
added meanwhile is kept, and must leave room for further work."""
_MIN_STEP = 0.005
"""The smallest assumed step, as a share of that space. A large step may follow many small ones."""
_TREND_STEPS = 12


@dataclass(frozen=True, slots=True)
class Gauge:
    tokens: int
    """The size of the next request, not the tokens spent so far."""
    window: int | None
    threshold: float
    trigger: int | None
    """The size above which the context is compacted."""
    state: GaugeState
    categories: dict[str, int]
    """They add up to `tokens`."""
    basis: str
    """A sentence that says how the figure was obtained."""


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


def level(context: Context, used: int, compacting: bool = False) -> GaugeState:
    mark = trigger(context)
    if compacting:
        return "compacting"
    if mark is None or used < round(WARNING * mark):
        return "normal"
    return "critical" if used >= round(CRITICAL * mark) else "warning"


def tokens(context: Context) -> int:
    return _tokens(context, context.tokenizer)


def rough(context: Context) -> int:
    return _tokens(context, BYTES)


def must_compact(context: Context) -> bool:
    if exceeds_request_limit(sizes.view_bulk(context.view) + sizes.prompt_bulk(context.prompt)):
        return True
    limit = trigger(context)
    if limit is None:
        return False
    reported, added = _unreported(context)
    pessimistic = max(2 * added.tokens, added.text_bytes / 3) * max(1.0, calibration(context, BYTES))
    return reported + pessimistic > limit and tokens(context) > limit


def will_compact_soon(context: Context, steps: int) -> bool:
    """Assumes that the next `steps` steps will be like the latest ones."""
    limit = trigger(context)
    if limit is None:
        return False
    ratio = calibration(context, BYTES)
    space, free = limit - ratio * sizes.prompt_bulk(context.prompt).tokens, limit - rough(context)
    if free > _MAX_LEAD * space:
        return False
    added = replies = 0
    for entry in reversed(context.view):
        if replies == _TREND_STEPS or is_briefing(entry.item):
            break
        added += sizes.bulk(entry).tokens
        replies += isinstance(entry.item, Reply)
    return free <= steps * max(ratio * added / max(replies, 1), _MIN_STEP * space)


def exceeds_request_limit(bulk: Bulk, share: float = 1.0) -> bool:
    """Checks against `share` of a request's byte and image limits, whatever the window."""
    sent = bulk.text_bytes + bulk.image_bytes * 4 / 3
    return sent > REQUEST_BYTES * share or bulk.images > REQUEST_IMAGES * share


def ceiling(context: Context) -> int:
    """Returns an upper bound on the next request's tokens, given that no token is shorter than a byte."""
    reported, added = _unreported(context)
    hidden = 0 if reported else _HIDDEN_TOKENS
    return reported + hidden + added.text_bytes + added.images * _MAX_IMAGE_TOKENS


def trigger(context: Context) -> int | None:
    window, prompt, summariser = context.window, context.prompt, context.summariser_window
    if window is None:
        return None
    mark = round(context.threshold * window)
    if summariser is not None and summariser < window:
        lowered = round(context.threshold * summariser)
        # Chunks fit any summariser, so one too small even for the prompt does not lower the trigger.
        if lowered > 1.5 * sizes.prompt_bulk(prompt).tokens:
            mark = lowered
    # A max_tokens that takes nearly the whole window cannot be honoured, and must not starve the context.
    return min(mark, window - min(prompt.facts.max_tokens, window * 3 // 4)) if prompt else mark


def after(context: Context, rewrite: Rewrite) -> Context:
    """Returns the context as it will be once `rewrite` is recorded."""
    return replace(context, view=rewritten(context.view, rewrite, "briefing:0"))


def with_sizes(context: Context, rewrite: Rewrite) -> Rewrite:
    sized = {"tokens_before": rough(context), "tokens_after": rough(after(context, rewrite))}
    return rewrite.model_copy(update=sized)


def _reading(context: Context) -> TokenCount | None:
    """Returns the provider's last count, unless it came from a different model."""
    reading = context.reading
    if reading is None or reading.usage.context <= 0:
        return None
    if reading.prompt is None or context.prompt is None:
        return reading if reading.prompt is context.prompt else None
    return reading if reading.prompt.facts.model.name == context.prompt.facts.model.name else None


def _anchor(context: Context) -> TokenCount | None:
    reading = _reading(context)
    return reading if reading is not None and reading.entries is context.view else None


def _fixed(prompt: Prompt | None, tokenizer: Tokenizer) -> int:
    return sum(sizes.prompt_sizes(prompt, tokenizer).values())


def calibration(context: Context, tokenizer: Tokenizer | None = None) -> float:
    """Returns the ratio of the model's token count to our estimate."""
    tokenizer, reading = tokenizer or context.tokenizer, _reading(context)
    # An imported count includes a system prompt that the transcript lacks, so it cannot calibrate.
    if reading is None or reading.prompt is None:
        return 1.0
    if tokenizer is not BYTES:  # Its counts change when its vocabulary arrives.
        return _ratio(reading, tokenizer)
    return reading.ratios.get(BYTES) or reading.ratios.setdefault(BYTES, _ratio(reading, BYTES))


def _ratio(reading: TokenCount, tokenizer: Tokenizer) -> float:
    if tokenizer is BYTES:
        seen = sizes.view_bulk(reading.entries).tokens - total(reading.entries[reading.count :], tokenizer)
    else:
        seen = total(reading.entries[: reading.count], tokenizer)
    # In a tiny request the provider's own framing outweighs the text.
    ratio = (reading.usage.context + _PRIOR_TOKENS) / (
        seen + _fixed(reading.prompt, tokenizer) + _PRIOR_TOKENS
    )
    # No tokenizer gives so few tokens: the server truncated the request, or does not really count.
    return 1.0 if ratio < _MIN_RATIO else min(ratio, _MAX_RATIO)


def _has_thinking(reading: TokenCount) -> bool:
    """Checks the reply to the counted request. Only the provider knows the size of thinking."""
    reply = reading.entries[reading.count].item if reading.count < len(reading.entries) else None
    thinking = isinstance(reply, Reply) and any(isinstance(block, Thinking) for block in reply.blocks)
    return thinking and reading.usage.output > 0


def _tokens(context: Context, tokenizer: Tokenizer) -> int:
    ratio = calibration(context, tokenizer)
    anchor = _anchor(context)
    if anchor is None:
        view = sizes.view_bulk(context.view).tokens if tokenizer is BYTES else total(context.view, tokenizer)
        return math.ceil(ratio * (_fixed(context.prompt, tokenizer) + view))
    reported, start = anchor.usage.context, anchor.count
    if _has_thinking(anchor):
        reported, start = reported + anchor.usage.output, start + 1
    added = total(context.view[start:], tokenizer)
    if anchor.prompt is not context.prompt:
        added += _fixed(context.prompt, tokenizer) - _fixed(anchor.prompt, tokenizer)
    return max(1, reported + math.ceil(ratio * added))


def _unreported(context: Context) -> tuple[int, Bulk]:
    """Returns the tokens that the provider has counted, and an upper bound on what it has not."""
    anchor = _anchor(context)
    if anchor is None:
        return 0, sizes.prompt_bulk(context.prompt) + sizes.view_bulk(context.view)
    added = sizes.bulk_of(context.view[anchor.count :])
    if anchor.prompt is not context.prompt:
        added += sizes.prompt_bulk(context.prompt)
    return anchor.usage.context + (anchor.usage.output if _has_thinking(anchor) else 0), added


def category(entry: Entry) -> str:
    match entry.item:
        case ToolResult():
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
        groups[category(entry)].append(entry)
    parts = sizes.prompt_sizes(context.prompt, context.tokenizer)
    parts |= {name: total(group, context.tokenizer) for name, group in groups.items()}
    whole = sum(parts.values())
    if context.prompt is None and used > whole:
        return parts | {"system_prompt": used - whole}  # The difference is the other tool's system prompt.
    shares = {name: part * used // max(whole, 1) for name, part in parts.items()}
    shares[max(parts, key=parts.__getitem__)] += used - sum(shares.values())
    return shares


def _basis(context: Context) -> str:
    ratio = calibration(context)
    how = context.tokenizer.name() + (f", calibrated by {ratio:.2f}" if ratio != 1 else "")
    if anchor := _anchor(context):
        return f"{anchor.usage.context:,} reported by the provider; the rest estimated from {how}"
    return f"estimated from {how}"

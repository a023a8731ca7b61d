"""Decides whether a context is worth compacting, and how many tokens each part of the result may take."""

from dataclasses import dataclass

from orchestrator.context import gauge, sizes
from orchestrator.context.compaction.records import CannotShrink
from orchestrator.context.exchanges import is_pin, is_request, without_pins
from orchestrator.context.tokens import Tokenizer
from orchestrator.context.view import Context, without_thinking
from orchestrator.model.items import Entry, Reply

ELIGIBLE_SHARE, ELIGIBLE_TOKENS, ELIGIBLE_MESSAGES = 0.25, 2000, 8
CHUNK_TOKENS = 50_000
SUMMARY_TOKENS = 40_000
PASSES = 3
PASS_GAIN = 0.10

_HEADROOM = 0.2
"""The share of the space under the trigger that a compaction must leave free, so that it cannot loop."""
_MIN_BRIEFING = 100
_FULL_BRIEFING = 30_000
_TAIL = 0.12
_SMALL = 400
_SHORT = 600
"""Below this many tokens, a briefing may be longer than what it replaces."""


def ineligible(context: Context) -> str | None:
    """Returns why a requested compaction is not worthwhile, or None if it is."""
    messages = sum(is_request(entry.item) or isinstance(entry.item, Reply) for entry in context.view)
    if (
        messages >= ELIGIBLE_MESSAGES
        or (size := sizes.total(context.view, context.tokenizer)) >= ELIGIBLE_TOKENS
    ):
        return None
    if context.window and gauge.tokens(context) >= ELIGIBLE_SHARE * context.window:
        return None
    return (
        f"The conversation is too small to compact: {messages} messages and about {size:,} tokens. It takes "
        f"{ELIGIBLE_MESSAGES} messages, {ELIGIBLE_TOKENS:,} tokens or {ELIGIBLE_SHARE:.0%} of the window."
    )


@dataclass(frozen=True, slots=True)
class SizeLimits:
    """The sizes are in uncalibrated tokens, and exclude the prompt and the pins."""

    view: list[Entry]
    """The view without thinking blocks, which every rewrite drops."""
    current: int
    """The view's current size, raised to the size of a briefing if `short` is set."""
    short: bool
    """Whether the user asked to compact a very short conversation. The result then need not be smaller."""
    maximum: int
    """The hard limit on the result."""
    target: int
    """The target size of the tail plus the briefing's extracted sections."""
    tail: int
    summary: int
    budgeted: bool
    """Whether the user gave a budget, in which case `target` should be used up."""
    limit: int | None
    """The limit on the whole context afterwards, as the gauge counts. None without a window or a budget."""
    tokenizer: Tokenizer


def size_limits(context: Context, budget: int | None, *, use_model: bool) -> SizeLimits:
    view = without_thinking(context.view)
    ratio = gauge.calibration(context)
    parts = sizes.prompt_sizes(context.prompt, context.tokenizer)
    parts["pins"] = sizes.total((entry for entry in view if is_pin(entry.item)), context.tokenizer)
    fixed = sum(parts.values())
    current = sizes.total(without_pins(view), context.tokenizer)
    if short := context.by_request and current < _SHORT:
        current = _SHORT

    trigger = gauge.trigger(context)
    bounds = [] if budget is None else [budget]
    if trigger is not None:
        bounds.append(int(trigger - _HEADROOM * max(0, trigger - fixed * ratio)))
    limit = min(bounds, default=None)
    maximum = max(current, _SMALL) if limit is None else int((limit - 1) / ratio) - fixed
    if maximum < _MIN_BRIEFING:
        raise _cannot_shrink(parts, ratio, budget if limit == budget else None, trigger)

    if use_model:
        summary = min(SUMMARY_TOKENS, maximum * (0.3 if budget is None else 0.45))
        target = min(maximum * 0.3, 20_000, 0.35 * current)
    else:
        summary = 0
        target = min(maximum / 2, 24_000, current / 2)
    if budget is not None:
        target = min(maximum, 0.92 * current)
    target = max(target, min(maximum - summary, _SMALL))
    # Per token, a briefing is more useful than a tail, until it holds everything that is current.
    tail = max(_TAIL * target, min(target - summary - _FULL_BRIEFING, 0.75 * target))
    if short:
        work = (entry for entry in view if not (is_pin(entry.item) or is_request(entry.item)))
        tail = min(tail, sizes.total(work, context.tokenizer) // 2)
    return SizeLimits(
        view=view,
        current=current,
        short=short,
        maximum=maximum,
        target=int(target),
        tail=int(tail),
        summary=int(summary),
        budgeted=budget is not None,
        limit=limit,
        tokenizer=context.tokenizer,
    )


def _cannot_shrink(
    parts: dict[str, int], ratio: float, budget: int | None, trigger: int | None
) -> CannotShrink:
    taken = [f"{name.replace('_', ' ')} {round(size * ratio):,}" for name, size in parts.items() if size]
    if budget is not None:
        least = round((sum(parts.values()) + _MIN_BRIEFING + 2) * ratio) + 1
        cause = f" These tokens cannot shrink: {', '.join(taken)}." if taken else ""
        return CannotShrink(
            f"A budget of {budget:,} tokens is too small.{cause}", f"Give at least {least:,}."
        )
    return CannotShrink(
        f"The context cannot get under its trigger of {trigger:,} tokens, because these cannot shrink: "
        f"{', '.join(taken) or 'the briefing itself'}.",
        "Shorten them, raise compaction_threshold, lower max_tokens or use a model with a larger window.",
    )

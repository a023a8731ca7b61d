"""Decides whether a context is worth compacting, and how many tokens each part of the result may take."""

from dataclasses import dataclass

from orchestrator.context import gauge, sizes
from orchestrator.context.compaction.records import CannotShrink
from orchestrator.context.exchanges import is_pin, is_request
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
_LEAST_BRIEFING = 100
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
class Room:
    """The token limits of one compaction. They are uncalibrated, and exclude the prompt and the pins."""

    view: list[Entry]
    """The view without thinking blocks, which every rewrite drops."""
    now: int
    """The view's current size, raised to the size of a briefing if `short` is set."""
    short: bool
    """Whether the user asked to compact a very short conversation. The result then need not be smaller."""
    most: int
    """The hard limit on the result."""
    aim: int
    """The target size of the tail plus the briefing's extracted sections."""
    tail: int
    summary: int
    bounded: bool
    """Whether a window or a budget is known."""
    budgeted: bool
    """Whether the user gave a budget, in which case `target` should be used up."""
    limit: int | None
    """The limit on the whole context afterwards, as the gauge will count it."""
    tokenizer: Tokenizer


def room(context: Context, budget: int | None, *, use_model: bool) -> Room:
    view = without_thinking(context.view)
    ratio = gauge.calibration(context)
    parts = sizes.prompt_sizes(context.prompt, context.tokenizer)
    parts["pins"] = sizes.total((entry for entry in view if is_pin(entry.item)), context.tokenizer)
    fixed = sum(parts.values())
    now = sizes.total((entry for entry in view if not is_pin(entry.item)), context.tokenizer)
    if short := context.by_request and now < _SHORT:
        now = _SHORT

    trigger = gauge.trigger(context)
    limits = [] if budget is None else [budget]
    if trigger is not None:
        limits.append(int(trigger - _HEADROOM * max(0, trigger - fixed * ratio)))
    limit = min(limits, default=None)
    most = max(now, _SMALL) if limit is None else int((limit - 1) / ratio) - fixed
    if most < _LEAST_BRIEFING:
        raise _in_the_way(parts, ratio, budget if limit == budget else None, trigger)

    if use_model:
        summary = min(SUMMARY_TOKENS, most * (0.3 if budget is None else 0.45))
        aim = min(most * 0.3, 20_000, 0.35 * now)
    else:
        summary = 0
        aim = min(most / 2, 24_000, now / 2)
    if budget is not None:
        aim = min(most, 0.92 * now)
    aim = max(aim, min(most - summary, _SMALL))
    # Per token, a briefing is more useful than a tail, until it holds everything that is current.
    tail = max(_TAIL * aim, min(aim - summary - _FULL_BRIEFING, 0.75 * aim))
    if short:
        work = (entry for entry in view if not (is_pin(entry.item) or is_request(entry.item)))
        tail = min(tail, sizes.total(work, context.tokenizer) // 2)
    return Room(
        view=view,
        now=now,
        short=short,
        most=most,
        aim=int(aim),
        tail=int(tail),
        summary=int(summary),
        bounded=limit is not None,
        budgeted=budget is not None,
        limit=limit,
        tokenizer=context.tokenizer,
    )


def _in_the_way(parts: dict[str, int], ratio: float, budget: int | None, trigger: int | None) -> CannotShrink:
    taken = [f"{name.replace('_', ' ')} {round(size * ratio):,}" for name, size in parts.items() if size]
    if budget is not None:
        least = round((sum(parts.values()) + _LEAST_BRIEFING + 2) * ratio) + 1
        cause = f" These tokens cannot shrink: {', '.join(taken)}." if taken else ""
        return CannotShrink(
            f"A budget of {budget:,} tokens is too small.{cause}", f"Give at least {least:,}."
        )
    return CannotShrink(
        f"The context cannot get under its trigger of {trigger:,} tokens, because these cannot shrink: "
        f"{', '.join(taken) or 'the briefing itself'}.",
        "Shorten them, raise compaction_threshold, lower max_tokens or use a model with a larger window.",
    )

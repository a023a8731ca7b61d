"""These functions lay out the console's charts. Across is in per cent of the width, and down in pixels."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from orchestrator.verbs.read.inspecting import ContextMark, ContextSample, TimedCall

HEIGHT = 160
CATEGORIES = {
    "system_prompt": "System prompt",
    "prompt_files": "Prompt files",
    "tool_definitions": "Tools",
    "summary": "Summary",
    "pins": "Pins",
    "messages": "Messages",
    "tool_results": "Tool results",
}
_MAX_COLUMNS, _WIDEST, _LABELS = 160, 12.0, 6
_LONGEST_WAIT = 0.15
"""A pause takes at most this share of the time that work took, or one long one would flatten the rest."""


@dataclass(frozen=True)
class Column:
    x: float
    sample: ContextSample
    """The largest of the requests that it stands for, or the selected one."""
    blocks: list[tuple[str, float, float]]
    """Each category with its top and its height."""
    selected: bool
    cache_break: bool
    holds_text: bool
    labelled: bool


@dataclass(frozen=True)
class ContextChart:
    step: float
    columns: list[Column]
    marks: list[tuple[float, ContextMark]]
    grid: list[tuple[float, int]]
    window: float | None
    """How far down the window's limit is, if it is in view."""
    categories: list[str]


def context_chart(
    samples: Sequence[ContextSample], marks: Sequence[ContextMark], at: int, holding: Collection[int] = ()
) -> ContextChart:
    """`at` is the selected event, and `holding` has the requests that contained a text."""
    size, seqs = math.ceil(len(samples) / _MAX_COLUMNS), [it.seq for it in samples]
    groups = [samples[start : start + size] for start in range(0, len(samples), size)]
    step, chosen = min(100 / (len(groups) + 0.5), _WIDEST), samples[max(bisect_right(seqs, at) - 1, 0)]
    peak, window = max(max(it.tokens for it in samples), 1), samples[-1].window
    window = window if window and window <= 2.5 * peak else None
    top, every = 1.06 * max(peak, window or 0), math.ceil(100 / step / _LABELS / 2)

    def down(tokens: float) -> float:
        return HEIGHT * (1 - tokens / top)

    def column(number: int, group: Sequence[ContextSample]) -> Column:
        selected = group[0].seq <= chosen.seq <= group[-1].seq
        sample, blocks, below = chosen if selected else max(group, key=lambda it: it.tokens), [], 0.0
        for name in filter(sample.shares.get, CATEGORIES):
            below += (tokens := sample.shares[name] * sample.tokens)
            blocks.append((name, down(below), HEIGHT * tokens / top))
        broke, holds = any(it.cache_break for it in group), any(it.request in holding for it in group)
        return Column(number * step, sample, blocks, selected, broke, holds, number % every == 0)

    placed = {(math.ceil(bisect_left(seqs, it.seq) / size), it.kind): it for it in marks}
    used = {name for it in samples for name in it.shares}
    return ContextChart(
        step=step,
        columns=[column(*each) for each in enumerate(groups)],
        marks=[(number * step, mark) for (number, _), mark in placed.items()],
        grid=[(down(tokens), tokens) for tokens in range(0, int(top), _round_step(top / 4))],
        window=down(window) if window else None,
        categories=[name for name in CATEGORIES if name in used],
    )


def _round_step(least: float) -> int:
    power = 10 ** max(math.floor(math.log10(least)), 0)
    return int(next(power * it for it in (1, 2, 5, 10) if power * it >= least))


class Bar(NamedTuple):
    call: TimedCall
    x: float
    width: float


def waterfall(calls: Sequence[TimedCall], now: float) -> list[Bar]:
    """A call that outlasts all the others, such as a sub-agent in the background, is cut off at their end."""
    first = min(it.start for it in calls)
    last = max(it.start if it.kind == "child" else it.end or now for it in calls)
    spans = [(it.start, max(min(it.end or now, last), it.start)) for it in calls]
    working = [span for it, span in zip(calls, spans, strict=True) if it.kind not in ("wait", "child")]
    gaps = [
        (end, end - start, any(begin <= start and end <= stop for begin, stop in working))
        for start, end in pairwise(sorted({time for span in spans for time in span}))
    ]
    longest_wait = _LONGEST_WAIT * sum(length for _, length, busy in gaps if busy) or 1
    places, reached = {first: 0.0}, 0.0
    for end, length, busy in gaps:
        places[end] = reached = reached + (length if busy else min(length, longest_wait))
    scale = 99 / (reached or 1)
    return [
        Bar(call, places[start] * scale, max((places[end] - places[start]) * scale, 1))
        for call, (start, end) in zip(calls, spans, strict=True)
    ]

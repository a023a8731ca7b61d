"""This module draws chat's status line: sub-agents, queued messages, context usage, model and cost."""

from collections.abc import Sequence

from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text

from orchestrator.model.costs import total
from orchestrator.model.listing import Info
from orchestrator.model.text import as_typed, fill, one_line, usd

_BAR = 10
_WORKERS = 5
_GAUGES = {"warning": "class:warning", "critical": "class:critical", "compacting": "ansicyan"}


def above_the_prompt(
    draft: Sequence[str],
    partial_line: str,
    queued: Sequence[str],
    info: Info | None,
    below: Sequence[Info],
    model: str,
    busy: bool,
    width: int,
) -> StyleAndTextTuples:
    parts: StyleAndTextTuples = [*to_formatted_text(ANSI("".join(f"{line}\n" for line in draft)))]
    if partial_line:
        row = 0
        for style, letter, *_ in to_formatted_text(ANSI(partial_line[-8000:]))[-4 * (width - 1) :]:
            row = (row + 1) % (width - 1)
            parts.append((style, letter + "\n" * (not row)))
        parts.append(("", "\n"))
    busy_ones = [each for each in below if each.status in ("running", "waiting")]
    workers, items = ([each for each in busy_ones if bool(each.batch) == it] for it in (False, True))
    rows = [f"{each.called} {each.status}: {each.title}" for each in workers[:_WORKERS]]
    rows += [f"and {len(workers) - _WORKERS} more"] * (len(workers) > _WORKERS)
    if info and info.map:
        done = sum(each.batch == info.map and each.outcome == "done" for each in below)
        rows.append(f"map: {len(items):,} running, {done:,} done")
    parts += [("class:quiet", f"{one_line(row, max(width - 2, 10))}\n") for row in rows]
    for text in queued[-3:]:
        parts.append(
            ("class:quiet", f"queued: {one_line(as_typed(text)[0], max(width - 32, 10))}  (/withdraw)\n")
        )
    state = "working" if busy else info.status if info and info.status != "idle" else "ready"
    parts += [("", "\n"), ("ansigreen" if busy else "class:quiet", state)]
    if info and info.window:
        used = min(_BAR, round(_BAR * info.tokens / info.window))
        gauge = f"  {'█' * used}{'░' * (_BAR - used)} {fill(info.tokens, info.window, info.compacting)}"
        parts.append((_GAUGES.get(info.gauge, "class:quiet"), gauge))
    facts = [model]
    if info:
        costs = [each.cost for each in (info, *below)]
        cost = usd(total(costs))
        facts = [
            "plan" * info.plan_mode,
            info.model or model,
            cost,
            "sandbox" * info.sandbox,
            "yolo" * info.yolo,
        ]
    room = width - 3 - sum(len(part[1]) for part in parts[-2 if info and info.window else -1 :])
    return [
        *parts,
        ("class:quiet", f"  {one_line(' · '.join(filter(None, facts)), max(room, 8))}\n"),
        ("bold", "> "),
    ]

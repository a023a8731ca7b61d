"""This module draws chat's status line: queued messages, context usage, model and cost."""

from collections.abc import Sequence

from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text

from orchestrator.model.listing import Info
from orchestrator.model.text import as_typed, fill, one_line, usd

_BAR = 10
_GAUGES = {"warning": "class:warning", "critical": "class:critical", "compacting": "ansicyan"}


def above_the_prompt(
    draft: Sequence[str],
    partial_line: str,
    queued: Sequence[str],
    info: Info | None,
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
    facts = (
        [info.model or model, usd(info.cost), "sandbox" * info.sandbox, "yolo" * info.yolo]
        if info
        else [model]
    )
    room = width - 3 - sum(len(part[1]) for part in parts[-2 if info and info.window else -1 :])
    return [
        *parts,
        ("class:quiet", f"  {one_line(' · '.join(filter(None, facts)), max(room, 8))}\n"),
        ("bold", "> "),
    ]

"""This module prints how two model requests differ, for `segue replay --diff`."""

from collections import Counter
from itertools import groupby

from orchestrator.cli.output import Style, say
from orchestrator.model.text import one_line
from orchestrator.verbs.read.replay import Cache, Difference, RequestChange

_SIGNS: dict[str, tuple[str, Style]] = {
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "changed": ("~", "yellow"),
}
_ENDS = 5
_LINES = 6
_WIDTH = 100


def print_difference(found: Difference, full: bool) -> None:
    (first, second), (before, after) = found.requests, found.sizes
    say(f"Request {first} ({before:,} bytes) → request {second} ({after:,} bytes)", "bold")
    for section in ("settings", "tools", "system", "messages"):
        changes = [change for change in found.changes if change.section == section]
        counts = {kind: sum(change.change == kind for change in changes) for kind in _SIGNS}
        summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        say(f"{section.capitalize()}: {summary or 'same'}")
        for _, group in groupby(changes, lambda change: change.change):
            run = list(group)
            hidden = range(0) if full or len(run) <= 2 * _ENDS + 1 else range(_ENDS, len(run) - _ENDS)
            for at, change in enumerate(run):
                if at not in hidden:
                    _print_change(change, full)
                elif at == _ENDS:
                    say(f"  … {len(hidden):,} more (--full prints them)", "dim")
    _print_cache(found.cache, *sorted(found.requests))


def _print_change(change: RequestChange, full: bool) -> None:
    sign, style = _SIGNS[change.change]
    label = f"  {sign} {f'{change.number} ' if change.number else ''}{change.name}"
    if change.change != "changed":
        text = change.before or change.after
        if change.section == "tools" and not full:
            text = ""
        say(f"{label}: {text if full else one_line(text, _WIDTH - len(label))}" if text else label, style)
        return
    if change.section == "settings":
        say(f"{label}: {change.before} → {change.after}", style)
        return
    say(f"{label}: {len(change.before):,} → {len(change.after):,} characters", style)
    old, new = Counter(change.before.splitlines()), Counter(change.after.splitlines())
    for mark, lines in (("-", old - new), ("+", new - old)):
        marked = list(lines.elements())
        for line in marked if full else marked[: _LINES // 2]:
            say(f"      {mark} {line if full else one_line(line, _WIDTH)}", "dim")
        if not full and len(marked) > _LINES // 2:
            say(f"      {mark} … {len(marked) - _LINES // 2:,} more lines", "dim")


def _print_cache(cache: Cache, early: int, late: int) -> None:
    if not cache.known:
        say("Prompt cache: unknown. An external agent is sent only what is new, and makes its own requests.")
    elif cache.broke_at is None:
        say(f"Prompt cache: intact. Request {late} starts with all of request {early}.", "green")
    else:
        say(f"Prompt cache: broke at {cache.broke_at} of request {early}.", "yellow")
    if cause := cache.cause:
        say(f"  Cause: event {cause.seq} ({cause.type}). {cause.text}")
    if usage := cache.usage:
        read = f"{usage.cache_read:,} of request {late}'s {usage.context:,} input tokens"
        say(f"  The provider read {read} from its cache.", "dim")

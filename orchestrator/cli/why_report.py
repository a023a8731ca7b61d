"""This module prints the report of `segue why`: when a text entered and left the model's context."""

from collections.abc import Sequence
from itertools import groupby

from orchestrator.cli.output import Style, say
from orchestrator.verbs.read.replay import Story, StoryStep

_SHOWN = 5


def spans(numbers: Sequence[int]) -> str:
    """Returns the numbers as ranges, such as `1-3, 7` for 1, 2, 3 and 7."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if names[_SHOWN:] else "")


def _sentence(step: StoryStep, item: str) -> tuple[str, Style]:
    match step.what:
        case "entered":
            return f"entered in {item}", "green"
        case "clipped":
            return f"was clipped out of {item} before the model saw it", "red"
        case "logged":
            return f"was imported in {item}, to the log only", "yellow"
        case "left":
            return f"left with {item}, by {step.by}", "red"
        case "carried":
            return f"was carried on by {item}", "yellow"
        case "restored":
            return f"came back with {item}, by undo", "green"
        case "inherited":
            return f"came with {item}, by {step.by}", "green"


def _group_key(step: StoryStep) -> tuple[str, str, tuple[int, str] | None]:
    """Returns a grouping key, so that a rewrite, undo or move of many items is reported once."""
    at_once = step.what in ("left", "restored", "inherited")
    return step.session, step.what, (step.seq, step.by) if at_once else None


def _print_step(step: StoryStep, where: str, item: str) -> None:
    sentence, style = _sentence(step, item)
    say(f"Event {step.seq}{where}: {sentence}", style)
    say(f"    {step.detail}", "dim")


def print_story(story: Story) -> None:
    session = story.session
    if not story.steps:
        say(f"That text was never in the context of {session}. `segue search` looks in every session.")
        return
    for (stream, _, together), group in groupby(story.steps, _group_key):
        run, where = list(group), "" if stream == session else f" of {stream}"
        if together and run[1:]:
            handles = [step.handle or step.source for step in run]
            _print_step(run[0], where, f"{len(run):,} items ({_some(handles)})")
            continue
        for step in run[:_SHOWN]:
            _print_step(step, where, f"{step.source} {step.handle}" if step.handle else step.source)
        if run[_SHOWN:]:
            say(f"… and {len(run) - _SHOWN:,} more, up to event {run[-1].seq} (--json lists them)", "dim")
    say()
    say(f"Requests that contained it: {spans(story.requests) or 'none'}")
    if story.summary_requests:
        say(f"Summary requests that contained it: {spans(story.summary_requests)}")
    if story.missed_requests:
        say(f"Later requests without it: {spans(story.missed_requests)}")
    if story.in_context:
        say(f"It is in the context now, in {_some(story.holders)}.", "bold")
        return
    say("It is not in the context now.", "bold")
    if name := next((step.handle for step in story.steps if step.handle), None):
        say(f"The agent can read the original with its `recall` tool and the handle {name}.")

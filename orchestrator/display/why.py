"""This module words the story of a text in the context, for `segue why` and the console."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from orchestrator.verbs.read.replay import Story, StoryStep

Colour = Literal["green", "red", "yellow", "dim"]
_SHOWN = 5


class Told(NamedTuple):
    step: StoryStep
    sentence: str
    colour: Colour
    """`dim` stands for further steps like the one before."""


def spans(numbers: Sequence[int]) -> str:
    """Returns the numbers as ranges, such as `1-3, 7` for 1, 2, 3 and 7."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if names[_SHOWN:] else "")


def _sentence(step: StoryStep, item: str) -> tuple[str, Colour]:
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


def steps(story: Story) -> Iterator[Told]:
    for (_, _, together), group in groupby(story.steps, _group_key):
        run = list(group)
        if together and run[1:]:
            handles = [step.handle or step.source for step in run]
            yield Told(run[0], *_sentence(run[0], f"{len(run):,} items ({_some(handles)})"))
            continue
        for step in run[:_SHOWN]:
            yield Told(step, *_sentence(step, f"{step.source} {step.handle}" if step.handle else step.source))
        if run[_SHOWN:]:
            yield Told(run[-1], f"… and {len(run) - _SHOWN:,} more, up to event {run[-1].seq}", "dim")


def requests(story: Story) -> Iterator[str]:
    yield f"Requests that contained it: {spans(story.requests) or 'none'}"
    if story.summary_requests:
        yield f"Summary requests that contained it: {spans(story.summary_requests)}"
    if story.missed_requests:
        yield f"Later requests without it: {spans(story.missed_requests)}"


def verdict(story: Story) -> str:
    if story.in_context:
        return f"It is in the context now, in {_some(story.holders)}."
    return "It is not in the context now."

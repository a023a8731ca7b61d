"""This page shows two runs side by side, from the step at which they first differ."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from starlette.responses import Response

from orchestrator.model.items import ToolResult
from orchestrator.serve.console.conversation import SessionLine, drawn
from orchestrator.serve.console.debugging import named
from orchestrator.serve.console.visit import Pages, Visit
from orchestrator.transcripts.contract import Marker
from orchestrator.verbs.read.conversation import ConversationReport, ReadConversation

pages = Pages()
_BEFORE, _STEPS = 1, 40
_BOOKKEEPING = ("fork", "trial", "sub-agent", "landing", "review")


class Step(NamedTuple):
    """A message, a marker, or a reply with its results."""

    lines: list[SessionLine]
    said: list[str]
    """What it is compared by. That leaves out ids and folders, which differ between any two runs."""


def steps_of(run: ConversationReport) -> list[Step]:
    steps, info = list[Step](), run.info
    for line in run.lines:
        match content := line.content:
            case Marker() if content.kind in _BOOKKEEPING:
                continue
            case Marker():
                said = content.kind
            case _:
                said = "\n".join(named(content))
        if not (steps and isinstance(content, ToolResult)):
            steps.append(Step([], []))
        steps[-1].lines.append(SessionLine(line.seq, line.at, content, session=info.session))
        steps[-1].said.append(said.replace(info.cwd, ".").replace(info.session, ""))
    return steps


def same(one: Step | None, other: Step | None) -> bool:
    return bool(one and other and one.said == other.said)


def first_difference(one: Sequence[Step], other: Sequence[Step]) -> int | None:
    return next((n for n, pair in enumerate(zip_longest(one, other)) if not same(*pair)), None)


@pages.get("/compare")
async def compare(visit: Visit) -> Response:
    runs = [await visit.call(ReadConversation(session=visit.query.text(side))) for side in "ab"]
    one, other = map(steps_of, runs)
    first, start = first_difference(one, other), visit.query.count("from")
    start = max((first or 0) - _BEFORE, 0) if start is None else start
    pairs = list(enumerate(zip_longest(one, other)))
    return await visit.page(
        "compare.html",
        runs=[it.info for it in runs],
        pairs=pairs[start : start + _STEPS],
        first=first,
        start=start,
        total=len(pairs),
        size=_STEPS,
        same=same,
        drawn=drawn,
    )

"""The debug page shows a session's context over time, its calls and events, and one of them in detail."""

import difflib
import json
import time
from bisect import bisect_right
from functools import partial
from typing import Any

from starlette.responses import Response

from orchestrator.display import why
from orchestrator.display.diffs import patch_lines
from orchestrator.display.items import Passage
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Item, Message, Reply
from orchestrator.model.listing import Info
from orchestrator.serve.console import charts
from orchestrator.serve.console.sessions import find
from orchestrator.serve.console.visit import Pages, Visit
from orchestrator.verbs.read.conversation import ReadLog
from orchestrator.verbs.read.inspecting import Course, InspectEvent, InspectRequest, ReadCourse
from orchestrator.verbs.read.replay import ReadRequest, Why

pages = Pages()
_ROWS, _MAX_COMPARED = 40, 100_000


@pages.get("/sessions/{session}/debug")
async def debug(visit: Visit, session: str) -> Response:
    info, query = await find(visit, session), visit.query
    course = await visit.call(ReadCourse(session=info.session))
    if not course.seq:
        raise BadInput("This session has not started yet. Try again in a moment.")
    seq, story, problem = _selected(visit, course), None, ""
    try:
        if query.text("why"):
            story = await visit.call(Why(session=info.session, text=query.text("why")))
    except BadInput as error:
        problem = error.reason
    holding = set(story.requests if story else ())
    return await visit.page(
        "debug.html",
        info=info,
        course=course,
        seq=seq,
        chart=course.samples and charts.context_chart(course.samples, course.marks, seq, holding),
        charts=charts,
        story=story,
        why=why,
        problem=problem,
        listed=await (_events if query.flag("events") or not course.calls else _calls)(
            visit, info, course, seq
        ),
        **await _detail(visit, info, course, seq),
    )


def _selected(visit: Visit, course: Course) -> int:
    """By default it is the turn's last request."""
    if (number := visit.query.count("request")) is not None:
        if not (found := next((it.seq for it in course.calls if it.request == number), None)):
            raise BadInput(f"This session has no request {number}.", code="not_found")
        return found
    return visit.query.count("event") or (course.samples[-1].seq if course.samples else course.seq)


def _window(visit: Visit, position: int, total: int) -> tuple[int, dict[str, Any]]:
    """Pages are fixed, so that the list stays still while the user chooses in it."""
    last = max(total - 1, 0) // _ROWS + 1
    page = min(visit.query.count("page") or position // _ROWS + 1, last)
    return (page - 1) * _ROWS, {"page": page, "pages": last}


async def _calls(visit: Visit, info: Info, course: Course, seq: int) -> dict[str, Any]:
    position = max(bisect_right([it.seq for it in course.calls], seq) - 1, 0)
    start, paging = _window(visit, position, len(course.calls))
    now = time.time() if info.status in ("running", "waiting") else info.updated
    return paging | {"bars": charts.waterfall(course.calls[start : start + _ROWS], now), "events": None}


async def _events(visit: Visit, info: Info, course: Course, seq: int) -> dict[str, Any]:
    start, paging = _window(visit, seq - 1, course.seq)
    log = await visit.call(ReadLog(session=info.session, after=start, limit=_ROWS, gists=True))
    return paging | {"bars": None, "events": list(zip(log.events, log.gists, strict=True))}


async def _detail(visit: Visit, info: Info, course: Course, seq: int) -> dict[str, Any]:
    found = await visit.call(InspectEvent(session=info.session, seq=seq))
    call = next((it for it in course.calls if seq in (it.seq, it.result_seq)), None)
    sent = None
    if call and call.request and call.seq == seq and visit.may(InspectRequest):
        sent = await visit.call(InspectRequest(session=info.session, number=call.request))
    return {
        "found": found,
        "call": call,
        "sent": sent,
        "sample": next((it for it in course.samples if it.seq == seq), None),
        "requests": sum(it.request is not None for it in course.calls),
        "as_json": partial(json.dumps, indent=2, ensure_ascii=False, default=repr),
        "compared": compared,
        "named": named,
    }


def named(item: Item) -> tuple[str, str]:
    """Returns an item's kind, and its text."""
    if isinstance(item, Reply):
        return "assistant", "\n".join(
            [item.text, *(f"{it.name} {it.arguments}" for it in item.calls)]
        ).strip()
    return item.origin if isinstance(item, Message) else f"{item.name} result", item.text


def compared(before: str, after: str) -> list[Passage]:
    """Comparing lines is quadratic, so long texts are shown as removed and added whole."""
    old, new = before.split("\n"), after.split("\n")
    if len(old) * len(new) > _MAX_COMPARED:
        lines = [*(f"-{it}" for it in old), *(f"+{it}" for it in new)]
    else:
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    return list(patch_lines("\n".join(lines)))


@pages.get("/sessions/{session}/requests/{number:int}")
async def exact_request(visit: Visit, session: str, number: int) -> Response:
    return Response(
        (await visit.call(ReadRequest(session=session, number=number))).body, media_type="text/plain"
    )

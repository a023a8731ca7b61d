"""These functions load the timeline's detail views: the context, request or event at one point."""

import json
from collections.abc import Iterator

from orchestrator.display.items import Passage, view_passages
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.context.usage import ViewContext
from orchestrator.verbs.read.conversation import ReadLog
from orchestrator.verbs.read.replay import ReadRequest
from orchestrator.verbs.read.timeline import TimelineEntry


def context_at(transport: Transport, session: str, moment: TimelineEntry) -> Iterator[Passage]:
    view = transport.call(ViewContext(session=session, at=moment.seq))
    if view.system is None and not view.items:
        yield "The context is empty.", "quiet"
    yield from view_passages(view.system, view.tools, view.items)


def request_at(
    transport: Transport, session: str, moment: TimelineEntry, indented: bool = False
) -> Iterator[Passage]:
    if not moment.request:
        yield "No request had been sent yet.", "quiet"
        return
    sent = transport.call(ReadRequest(session=session, number=moment.request))
    yield f"Request {moment.request} to {sent.model}: {len(sent.body):,} bytes, digest checked", "heading"
    yield f"segue replay {session} --request {moment.request}\n", "quiet"
    text = sent.body.decode(errors="replace")
    yield json.dumps(json.loads(text), indent=1, ensure_ascii=False) if indented else text, "text"


def event_at(transport: Transport, session: str, moment: TimelineEntry) -> Iterator[Passage]:
    yield f"{moment.type} {moment.seq}", "heading"
    for each in transport.call(ReadLog(session=session, after=moment.seq - 1, limit=1)).events:
        yield json.dumps(each.data, indent=1, ensure_ascii=False, default=str), "text"

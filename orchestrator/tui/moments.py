"""A session event by event: the size of its context after each, and what the model would have seen."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.context.gauge import rough
from orchestrator.model.items import Call, Item, Message, Reply, Text, handle
from orchestrator.queries.archive import Archive
from orchestrator.queries.gist import gist
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.tui.words import MUTED

Passage = tuple[str, str]
"""Text and its style."""
_HEADING = "bold $text-accent"


@dataclass(frozen=True, slots=True)
class Moment:
    seq: int
    type: str
    at: float
    gist: str
    tokens: int
    window: int | None
    mark: str | None
    """How the context was changed here, other than by growing."""
    request: int
    """The latest request so far, or 0."""
    safe_seq: int


def _mark(event: e.Event) -> str | None:
    match event:
        case e.ContextRewritten():
            return event.rewrite.kind
        case e.ContextAdopted():
            return event.move
        case e.RewriteUndone():
            return "undo"
    return None


def moments(archive: Archive, session: str) -> list[Moment]:
    lineage, state, found = archive.lineage(), State(session), []
    for stored in archive.reader.events(session):
        event = decode(stored)
        lineage.apply(state, stored, event)
        context = state.context()
        about = rough(context), context.window, _mark(event), state.requests.sent, state.safe_seq
        found.append(Moment(stored.seq, stored.type, stored.at, gist(event, 160), *about))
    return found


def _item(label: str, item: Item) -> Iterator[Passage]:
    if isinstance(item, Reply):
        yield f"\nassistant {label}", _HEADING
        for block in item.blocks:
            if isinstance(block, Call):
                yield f"→ {block.name} {block.arguments}", "$text-primary"
            else:
                yield (
                    (block.text, "") if isinstance(block, Text) else (f"[thinking] {block.readable}", MUTED)
                )
        return
    if isinstance(item, Message):
        yield f"\n{item.origin} {label}", _HEADING
        yield item.framed, ""
    else:
        yield f"\n{item.name} {'failed' if item.error else 'result'} {label}", _HEADING
        yield item.text, MUTED
    yield from ((f"[{image.media_type}, {image.size:,} bytes]", MUTED) for image in item.images)


def context_at(archive: Archive, session: str, moment: Moment) -> Iterator[Passage]:
    state = archive.state(session, moment.seq)
    if state.prompting.frozen:
        prompt = state.prompting.frozen.prompt
        yield "system", _HEADING
        yield prompt.system_text, ""
        if prompt.tools:
            yield f"[tools: {', '.join(tool.name for tool in prompt.tools)}]", MUTED
    elif not state.view:
        yield "The context is empty.", MUTED
    for entry in state.view:
        yield from _item(handle(entry.ref), entry.item)


def request_at(archive: Archive, session: str, moment: Moment, indented: bool = False) -> Iterator[Passage]:
    if not moment.request:
        yield "No request had been sent yet.", MUTED
        return
    requests = recorded(archive.reader, session)
    body, sent = rebuild(requests, moment.request, archive.reader.blob), requests[moment.request]
    yield f"Request {sent.number} to {sent.model}: {len(body):,} bytes, digest checked", _HEADING
    yield f"segue replay {session} --request {sent.number}\n", MUTED
    text = body.decode(errors="replace")
    yield json.dumps(json.loads(text), indent=1, ensure_ascii=False) if indented else text, ""


def event_at(archive: Archive, session: str, moment: Moment) -> Iterator[Passage]:
    event = decode(archive.reader.events(session, moment.seq - 1, moment.seq)[0])
    yield f"{moment.type} {moment.seq}", _HEADING
    data = event.model_dump(exclude_defaults=True, exclude={"parts"})
    yield json.dumps(data, indent=1, ensure_ascii=False, default=str), ""

"""These verbs serve a debugger: a session's whole course, and one event or one request in detail."""

import hashlib

from pydantic import Field

from orchestrator.context.gauge import rough
from orchestrator.context.view import Rewrite
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Entry, Item, handle
from orchestrator.queries.context_history import ContextHistory
from orchestrator.queries.context_history import ContextMark as ContextMark
from orchestrator.queries.context_history import ContextSample as ContextSample
from orchestrator.queries.diff import Difference, diff
from orchestrator.queries.gist import gist
from orchestrator.queries.request_parts import RequestParts, split_request
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.queries.waterfall import TimedCall as TimedCall
from orchestrator.queries.waterfall import Waterfall
from orchestrator.session import events as e
from orchestrator.session.fold import Lineage, decode
from orchestrator.session.state import State
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.follow import Happened
from orchestrator.verbs.verb import Data, SessionRequest


class Course(Data):
    seq: int
    samples: list[ContextSample]
    marks: list[ContextMark]
    calls: list[TimedCall]


class ReadCourse(SessionRequest, access="read"):
    """Returns the context's size at each request, what changed it, and the time that each call took."""

    def handle(self, connection: Connection) -> Course:
        # The prompt is measured, and none of it is returned.
        session, reader = connection.archive.resolve(self.session), connection.archive.unconcealed
        lineage = Lineage(lambda stream, at: reader.events(stream, upto=at))
        state, history, waterfall = State(session), ContextHistory(), Waterfall()
        with gc_paused():
            for stored in reader.events(session):
                lineage.apply(state, stored, event := decode(stored))
                history.note(state, stored, event)
                waterfall.note(stored, event)
        return Course.model_construct(
            seq=state.seq, samples=history.samples, marks=history.marks, calls=waterfall.calls
        )


Named = tuple[str, Item]
"""An item of the context, with the handle that `recall` takes."""


class ContextEdit(Data):
    rewrite: Rewrite
    lost: list[Named]
    shortened: list[tuple[str, Item, Item]]
    """Each with what it was, and what it became."""
    kept: list[Named]


class InspectedEvent(Data):
    event: Happened
    gist: str
    safe_seq: int
    """The nearest event, at or before it, after which a fork can start."""
    items: int
    tokens: int
    """The size of the context after that event."""
    edit: ContextEdit | None = None


class InspectEvent(SessionRequest, access="read"):
    seq: Allowed[int] = Field(lt=2**62)

    def handle(self, connection: Connection) -> InspectedEvent:
        archive, session = connection.archive, connection.archive.resolve(self.session)
        state = archive.state(session, self.seq)
        [stored] = archive.reader.events(session, self.seq - 1, self.seq)
        event, edit = decode(stored), None
        if isinstance(event, e.ContextRewritten):
            edit = _edit(event.rewrite, archive.state(session, self.seq - 1).view)
        safe = state if state.safe else archive.state(session, state.safe_seq)
        return InspectedEvent(
            event=Happened.of(session, stored),
            gist=gist(event, 400),
            safe_seq=safe.seq,
            items=len(safe.view),
            tokens=rough(safe.context()),
            edit=edit,
        )


def _edit(rewrite: Rewrite, before: list[Entry]) -> ContextEdit:
    dropped, new = set(rewrite.drop), {it.ref: it.item for it in rewrite.replace}
    staying = [it for it in before if it.ref not in dropped]
    return ContextEdit(
        rewrite=rewrite,
        lost=[(handle(it.ref), it.item) for it in before if it.ref in dropped],
        shortened=[(handle(it.ref), it.item, new[it.ref]) for it in staying if it.ref in new],
        kept=[(handle(it.ref), it.item) for it in staying if it.ref not in new],
    )


class InspectedRequest(Data):
    number: int
    model: str
    size: int
    sha256: str
    sent: RequestParts
    difference: Difference | None
    """From the turn's previous request. The first has none, nor has one for a summary."""


class InspectRequest(SessionRequest, access="inspect"):
    """Returns a model request in its parts, from the exact bytes that were sent."""

    number: Allowed[int]

    def handle(self, connection: Connection) -> InspectedRequest:
        session, reader = connection.archive.resolve(self.session), connection.archive.reader
        with gc_paused():
            requests = recorded(reader, session)
            body = rebuild(requests, self.number, reader.blob)
        earlier = (n for n in range(self.number - 1, 0, -1) if n in requests and not requests[n].job)
        last = None if requests[self.number].job else next(earlier, None)
        return InspectedRequest(
            number=self.number,
            model=requests[self.number].model,
            size=len(body),
            sha256=hashlib.sha256(body).hexdigest(),
            sent=split_request(body),
            difference=diff(reader, session, last, self.number, requests) if last else None,
        )

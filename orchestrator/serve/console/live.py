"""This route streams to a page when the store has changed and, for a session, its new sections."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response

from orchestrator.display.projection import SessionUpdate
from orchestrator.serve import sse
from orchestrator.serve.console.conversation import Follower
from orchestrator.serve.console.visit import Pages, Visit
from orchestrator.verbs.verb import Tick
from orchestrator.verbs.workspace.attention import StoreChanged, WatchStore

pages = Pages()
_BEAT_SECONDS, _FRAME_SECONDS, _MAX_LINES = 5, 0.08, 200


@pages.get("/live")
async def live(visit: Visit) -> Response:
    """A browser that reconnects gives the last `cursor` that it got, as `after`."""
    verb = WatchStore(session=visit.query.text("session") or None, after=visit.query.count("after") or 0)
    return sse.respond(_events(visit, verb))


async def _events(visit: Visit, verb: WatchStore) -> AsyncGenerator[bytes, None]:
    follower, draft, news = Follower(verb.after), dict[str, str](), bool(verb.session)
    next_beat = next_frame = 0.0
    async with aclosing(visit.console.calls.news(visit.request, verb)) as updates:
        async for update in updates:
            if isinstance(update, StoreChanged):
                yield sse.event("changed", {"waiting": update.waiting})
            elif isinstance(update, SessionUpdate):
                follower.apply(update)
                news = True
            now = time.monotonic()
            if news and now >= next_frame and (isinstance(update, Tick) or len(follower.lines) > _MAX_LINES):
                sections, latest = await asyncio.to_thread(lambda: (follower.sections(), follower.draft()))
                if sections or latest != draft:
                    yield sse.event(
                        "conversation", {"sections": sections, "cursor": follower.cursor, **latest}
                    )
                # A long reply is drawn whole each time, so it is drawn less often.
                next_frame = now + max(_FRAME_SECONDS, 5 * (time.monotonic() - now))
                news, draft = False, latest
            if now >= next_beat:  # By its absence, the browser knows of a connection that has gone silent.
                next_beat = now + _BEAT_SECONDS
                yield sse.event("beat", {})

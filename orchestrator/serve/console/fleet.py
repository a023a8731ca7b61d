"""These pages find sessions: the fleet with what needs the user first, the search, and the palette."""

from dataclasses import replace
from typing import NamedTuple

from starlette.responses import Response

from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter, status_named
from orchestrator.model.listing import Info
from orchestrator.serve.console.templating import address_of, state_of
from orchestrator.serve.console.visit import Pages, Visit, html
from orchestrator.verbs.agents.served import ListServed
from orchestrator.verbs.experiments.overview import ListBatches
from orchestrator.verbs.read.listing import ListSessions
from orchestrator.verbs.read.search import Search
from orchestrator.verbs.workspace.attention import ListAttention

pages = Pages()
_PAGE, _RUNNING, _FEW, _HITS, _TITLES = 50, 200, 8, 50, 300


class Group(NamedTuple):
    name: str
    sessions: list[Info]
    more: str | None
    """The address of the rest."""


async def newest(
    visit: Visit, wanted: SessionFilter, limit: int, cursor: str | None = None
) -> tuple[list[Info], str | None]:
    listing = await visit.call(ListSessions(filter=wanted, limit=limit, cursor=cursor))
    return [info for _, info in reversed(listing.rows)], listing.cursor


@pages.get("/")
async def fleet(visit: Visit) -> Response:
    query, problem = visit.query, ""
    try:
        status = status_named(query.text("status") or None)
        wanted = SessionFilter(query.labels("label"), status, agent=query.text("agent") or None)
    except BadInput as error:
        wanted, problem = SessionFilter(), str(error)
    paging = bool(query.text("cursor"))
    attention = await visit.call(ListAttention(filter=wanted, limit=0 if paging or problem else 20))
    groups = [] if problem else await (_matches if wanted.status or paging else _by_state)(visit, wanted)
    return await visit.page(
        "fleet.html",
        [*(it.info for it in attention.asks), *(info for it in groups for info in it.sessions)],
        attention=attention,
        groups=[it for it in groups if it.sessions],
        batches=[] if wanted or paging or problem else (await visit.call(ListBatches(limit=4))).batches,
        filtered=bool(wanted or problem),
        problem=problem,
        served=await visit.call(ListServed()),
    )


async def _matches(visit: Visit, wanted: SessionFilter) -> list[Group]:
    wanted = replace(wanted, standalone=visit.query.flag("standalone"))
    found, cursor = await newest(visit, wanted, _PAGE, visit.query.text("cursor") or None)
    return [Group("Sessions", found, cursor and address_of(visit.request, cursor=cursor))]


async def _by_state(visit: Visit, wanted: SessionFilter) -> list[Group]:
    """Without a filter, what has ended in a batch or a sub-agent is left to the page of its owner."""
    groups = []
    for name, status, limit in (
        ("Running", "running", _RUNNING),
        ("Sleeping", "waiting", _PAGE),
        ("Failed", "failed", _FEW),
        ("Finished", "idle", _PAGE // 2),
    ):
        standalone = status in ("failed", "idle") and not wanted
        own = replace(wanted, status=status_named(status), standalone=standalone)
        found, cursor = await newest(visit, own, limit)
        more = cursor and address_of(visit.request, status=status, standalone=standalone)
        groups.append(Group(name, [it for it in found if state_of(it) != "waiting"], more))
    return groups


@pages.get("/search")
async def search(visit: Visit) -> Response:
    text, found, problem = visit.query.text("q"), None, ""
    limit = min(visit.query.count("limit") or _HITS, 1000)
    try:
        found = await visit.call(Search(text=text, limit=limit)) if text else None
    except BadInput as error:
        problem = str(error)
    return await visit.page("search.html", text=text, found=found, limit=limit, problem=problem)


@pages.get("/palette")
async def palette(visit: Visit) -> Response:
    """Lists the sessions that the palette matches by title."""
    found, _ = await newest(visit, SessionFilter(standalone=True), _TITLES)
    return html(await visit.render("palette.html", sessions=found))

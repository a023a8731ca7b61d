"""These pages list, open, close and reopen the workspace's tabs, which `segue ui` shows too."""

import re

from starlette.responses import Response

from orchestrator.serve.console.sessions import find
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.workspace.tabs import (
    AddTab,
    CloseTabs,
    MarkPrinted,
    MarkTab,
    ReadTabs,
    RenameTab,
    ReopenTab,
)

pages = Pages()
_PAGE = 100


@pages.get("/tabs")
async def tabs(visit: Visit) -> Response:
    skip = visit.query.count("skip") or 0
    found = await visit.call(ReadTabs(limit=_PAGE, skip=skip))
    return await visit.page("tabs.html", found=found, skip=skip, size=_PAGE)


@pages.post("/tabs/reopen")
async def reopen(visit: Visit) -> Response:
    return done(to=f"/sessions/{await visit.call(ReopenTab())}")


@pages.post("/sessions/{session}/tab/open")
async def open_tab(visit: Visit, session: str) -> Response:
    await visit.call(AddTab(session=session))
    return done()


@pages.post("/sessions/{session}/tab/close")
async def close_tab(visit: Visit, session: str) -> Response:
    await visit.call(CloseTabs(session=session))
    return done("The tab is closed. Its session is kept.")


@pages.post("/sessions/{session}/tab/star")
async def star(visit: Visit, session: str) -> Response:
    await visit.call(MarkTab(session=session, starred=visit.form.flag("starred")))
    return done()


@pages.post("/sessions/{session}/tab/rename")
async def rename(visit: Visit, session: str) -> Response:
    await visit.call(RenameTab(session=session, title=visit.form.text("title")))
    return done("Renamed.")


@pages.post("/sessions/{session}/tab/read")
async def mark_read(visit: Visit, session: str) -> Response:
    await visit.call(MarkPrinted(session=session))
    return done()


@pages.get("/frame")
async def frame(visit: Visit) -> Response:
    """Returns only what surrounds the page `here`, for one that costs too much to read at each change."""
    here = visit.query.text("here")
    if session := re.match("/sessions/([^/]+)", here):
        return await visit.page("of_session.html", shown_for=here, info=await find(visit, session[1]))
    return await visit.page("page.html", shown_for=here)

"""These pages start a session, show its conversation and its changes, and steer it."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from starlette.responses import Response

from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info
from orchestrator.model.team import Budget
from orchestrator.model.text import as_typed
from orchestrator.serve.console import conversation
from orchestrator.serve.console.templating import link
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.agents.served import ListServed, ReadServed
from orchestrator.verbs.files.changes import ReadDiff
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.read.pages import EventRange, ReadImage, ReadPage
from orchestrator.verbs.run.budgets import ChangeBudget, ReadBudgets
from orchestrator.verbs.run.control import Interrupt, ListTeam, Resume
from orchestrator.verbs.run.queued_messages import ListQueued, Withdraw
from orchestrator.verbs.run.sessions import Send, Spawn, Start
from orchestrator.verbs.workspace.attention import ListAttention
from orchestrator.verbs.workspace.overview import ListFamilies

pages = Pages()
_ROWS = 60
_CURSOR = TypeAdapter(list[EventRange])
_SLASH_PAGES = {f"/{it}": it for it in ("compact", "pin", "rewind", "fork", "spawn")} | {"/diff": "changes"}


async def find(visit: Visit, session: str) -> Info:
    return await visit.call(FindSession(session=session))


@pages.get("/new")
async def new(visit: Visit) -> Response:
    visit.require(Start)
    return await visit.page("new.html", served=await visit.call(ListServed()), directory=Path.cwd())


@pages.post("/new")
async def start(visit: Visit) -> Response:
    form = visit.form
    started = await visit.call(
        Start(
            team=await visit.call(ReadServed(name=form.text("agent"))),
            prompt=form.text("text"),
            attachments=await form.files("files"),
            cwd=Path(form.text("directory")).expanduser() if form.text("directory") else None,
            max_cost=form.amount("max_cost"),
            labels=form.labels("labels"),
            detach=True,
        )
    )
    return done(to=f"/sessions/{started.session}")


@pages.get("/sessions/{session}")
async def show(visit: Visit, session: str) -> Response:
    info = await find(visit, session)
    return await visit.page(
        "session.html",
        info=info,
        family=await visit.call(ListFamilies(sessions=[info.session])),
        attention=await visit.call(ListAttention(session=info.session)),
        queued=await visit.call(ListQueued(session=info.session)),
        talk=None if visit.refreshing else await _conversation(visit, info),
    )


async def _conversation(visit: Visit, info: Info) -> dict[str, Any]:
    earlier = _CURSOR.validate_json(cursor) if (cursor := visit.query.text("earlier")) else None
    around, here = visit.query.count("at"), f"/sessions/{info.session}"
    page = await visit.call(
        ReadPage(session=info.session, earlier=earlier, around=around or None, size=_ROWS)
    )
    lines, latest = conversation.lines_of(page), earlier is None and page.upto == page.seq
    calls = conversation.open_reply(lines)[1] if latest and info.status in ("running", "waiting") else []
    return {
        "sections": lambda: conversation.drawn(lines, {it.id: info.status for it in calls}),
        "empty": not lines,
        "cursor": conversation.resume_point(lines) if latest else None,
        "earlier": page.earlier and link(here, earlier=_CURSOR.dump_json(page.earlier).decode()),
        "later": None if latest or earlier else link(here, at=page.upto + 1),
    }


@pages.get("/sessions/{session}/images/{seq:int}/{blob}")
async def image(visit: Visit, session: str, seq: int, blob: str) -> Response:
    found = await visit.call(ReadImage(session=session, seq=seq, blob=blob))
    return Response(found.data, media_type=found.media_type)


@pages.get("/sessions/{session}/changes")
async def changes(visit: Visit, session: str) -> Response:
    info = await find(visit, session)
    return await visit.page("changes.html", info=info, diff=await visit.call(ReadDiff(session=info.session)))


@pages.post("/sessions/{session}/send")
async def send(visit: Visit, session: str) -> Response:
    info, text = await find(visit, session), visit.form.text("text")
    if page := _SLASH_PAGES.get(text.lower()):  # Chat's commands must not go to the model as text.
        return done(to=f"/sessions/{info.session}/{page}")
    files, entitle = await visit.form.files("files"), visit.form.flag("entitle")
    await visit.call(Send(session=info.session, text=text, attachments=files, entitle=entitle, detach=True))
    return done(to=f"/sessions/{info.session}" if visit.form.flag("show") else None)


@pages.post("/sessions/{session}/withdraw")
async def withdraw(visit: Visit, session: str) -> Response:
    withdrawn = await visit.call(Withdraw(session=session, message=visit.form.text("message")))
    typed, attached = as_typed(withdrawn.text)
    again = f" To send {', '.join(attached)}, attach it again." * bool(attached)
    return done(f"Withdrawn. Its text is back in the box.{again}", draft=typed)


@pages.post("/sessions/{session}/interrupt")
async def interrupt(visit: Visit, session: str) -> Response:
    await visit.call(Interrupt(session=session))
    return done("Interrupted.")


@pages.post("/sessions/{session}/resume")
async def resume(visit: Visit, session: str) -> Response:
    await visit.call(Resume(session=session))
    return done("It is trying again.")


@pages.get("/sessions/{session}/spawn")
async def spawn_form(visit: Visit, session: str) -> Response:
    visit.require(Spawn)
    info = await find(visit, session)
    return await visit.page("spawn.html", info=info, agents=await visit.call(ListTeam(session=info.session)))


@pages.post("/sessions/{session}/spawn")
async def spawn(visit: Visit, session: str) -> Response:
    form, info = visit.form, await find(visit, session)
    given: dict[str, Any] = {name: form.text(name) for name in ("agent", "task", "name")}
    await visit.call(Spawn(session=info.session, worktree=form.flag("worktree"), detach=True, **given))
    return done(f"Started {given['name'] or given['agent']}.", to=f"/sessions/{info.session}")


@pages.get("/sessions/{session}/budget")
async def budget(visit: Visit, session: str) -> Response:
    info = await find(visit, session)
    return await visit.page(
        "budget.html", info=info, found=await visit.call(ReadBudgets(session=info.session))
    )


@pages.post("/sessions/{session}/budget")
async def change_budget(visit: Visit, session: str) -> Response:
    form, info = visit.form, await find(visit, session)
    limits = Budget(
        max_cost=form.amount("max_cost"),
        max_tokens=form.count("max_tokens"),
        max_time=form.amount("max_time"),
    )
    if limits == Budget():
        raise BadInput("Give a new limit.")
    await visit.call(ChangeBudget(session=info.session, limits=limits, name=form.text("name"), detach=True))
    return done("The budget is changed.", to=f"/sessions/{info.session}")

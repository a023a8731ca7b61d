"""These pages fork, merge, transfer and export a session, each with a preview."""

from typing import Any

from starlette.responses import Response

from orchestrator.display.remedies import error_message
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import Info
from orchestrator.model.text import utf8
from orchestrator.serve.console.fields import Fields
from orchestrator.serve.console.fleet import newest
from orchestrator.serve.console.sessions import find
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.transport.protocol import Verb
from orchestrator.verbs.agents.served import ListServed, ReadServed
from orchestrator.verbs.context.forks import Fork
from orchestrator.verbs.context.moves import Merge, MoveResult, TransferToAgent, TransferToSession
from orchestrator.verbs.read.inspecting import InspectEvent
from orchestrator.verbs.share.exports import Render, file_name

pages = Pages()
_FORMATS = {
    "markdown": "Markdown",
    "html": "A web page",
    "json": "JSON, to import again",
    "atif": "ATIF trajectory",
    "openai": "Chat JSON Lines, for fine-tuning",
}
_AGENT = "agent:"


@pages.get("/sessions/{session}/fork")
async def preview_fork(visit: Visit, session: str) -> Response:
    visit.require(Fork)
    info = await find(visit, session)
    found = await visit.call(InspectEvent(session=info.session, seq=visit.query.count("at") or info.seq))
    return await visit.page("fork.html", info=info, found=found)


@pages.post("/sessions/{session}/fork")
async def fork(visit: Visit, session: str) -> Response:
    form = visit.form
    how: dict[str, Any] = {name: form.flag(name) for name in ("worktree", "resume")}
    copy = await visit.call(
        Fork(session=session, at=form.count("at"), title=form.text("title") or None, **how)
    )
    return done("This is the fork.", to=f"/sessions/{copy}")


async def _move(visit: Visit, info: Info, move: str, fields: Fields, dry_run: bool) -> MoveResult:
    target = fields.text("other") or fields.text("target")
    how: dict[str, Any] = {"session": info.session, "clean": fields.flag("clean"), "dry_run": dry_run}
    verb: Verb[MoveResult]
    if move == "merge":
        verb = Merge(target=target, **how)
    elif target.startswith(_AGENT):
        verb = TransferToAgent(team=await visit.call(ReadServed(name=target.removeprefix(_AGENT))), **how)
    else:
        verb = TransferToSession(target=target, detach="if_busy", **how)
    return await visit.call(verb)


async def _preview_move(visit: Visit, session: str, move: str) -> Response:
    visit.require(Merge)
    info, query, preview, problem = await find(visit, session), visit.query, None, ""
    try:
        if query.text("target") or query.text("other"):
            preview = await _move(visit, info, move, query, dry_run=True)
    except SegueError as error:
        problem = error_message(error, "web")
    recent, _ = await newest(visit, SessionFilter(standalone=True), 50)
    agents = await visit.call(ListServed()) if move == "transfer" and visit.may(TransferToAgent) else []
    others = [it for it in recent if it.session != info.session]
    return await visit.page(
        "move.html", info=info, move=move, preview=preview, problem=problem, others=others, agents=agents
    )


@pages.get("/sessions/{session}/merge")
async def preview_merge(visit: Visit, session: str) -> Response:
    return await _preview_move(visit, session, "merge")


@pages.get("/sessions/{session}/transfer")
async def preview_transfer(visit: Visit, session: str) -> Response:
    return await _preview_move(visit, session, "transfer")


@pages.post("/sessions/{session}/merge")
async def merge(visit: Visit, session: str) -> Response:
    made = await _move(visit, await find(visit, session), "merge", visit.query, dry_run=False)
    return done("This is the merged session.", to=f"/sessions/{made.session}")


@pages.post("/sessions/{session}/transfer")
async def transfer(visit: Visit, session: str) -> Response:
    made = await _move(visit, await find(visit, session), "transfer", visit.query, dry_run=False)
    said = "It gets the context at its next safe point." if made.queued else "It has the context now."
    return done(said, to=f"/sessions/{made.session}")


def _format(visit: Visit) -> str:
    if (format := visit.query.text("format") or "markdown") not in _FORMATS:
        raise BadInput(f"The formats are {', '.join(_FORMATS)}.")
    return format


@pages.get("/sessions/{session}/export")
async def preview_export(visit: Visit, session: str) -> Response:
    info, format, made, problem = await find(visit, session), _format(visit), None, ""
    try:  # A page's source would tell the user less than its text does.
        made = await visit.call(
            Render(session=info.session, format="markdown" if format == "html" else format)
        )
    except SegueError as error:
        problem = error_message(error, "web")
    return await visit.page(
        "export.html", info=info, formats=_FORMATS, format=format, made=made, problem=problem
    )


@pages.get("/sessions/{session}/download")
async def download(visit: Visit, session: str) -> Response:
    made = await visit.call(Render(session=session, format=(format := _format(visit))))
    saved = {"Content-Disposition": f'attachment; filename="{file_name(made.session, format)}"'}
    return Response(utf8(made.text), media_type="application/octet-stream", headers=saved)

"""These pages preview a rewind, and then make exactly that one."""

import hashlib
from dataclasses import astuple

from starlette.responses import Response

from orchestrator.display.changes import RESTORED, rewind_lines
from orchestrator.display.remedies import error_message
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import Info
from orchestrator.serve.console.fields import Fields
from orchestrator.serve.console.sessions import find
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.files.rewind_report import RewindReport
from orchestrator.verbs.files.rewinds import Rewind

pages = Pages()


def _preview(info: Info, fields: Fields) -> Rewind:
    common = Rewind(session=info.session, force=fields.flag("force"), dry_run=True)
    if fields.flag("undo"):
        return common.model_copy(update={"undo": True})
    what, to = fields.text("what"), fields.count("to")
    choices = {"files": what != "conversation", "conversation": what != "files", "to": to}
    return common.model_copy(update=choices | {"turns": fields.count("turns") if to is None else None})


def _digest(info: Info, report: RewindReport) -> str:
    return hashlib.sha256(ascii((info.seq, astuple(report))).encode()).hexdigest()[:16]


@pages.get("/sessions/{session}/rewind")
async def preview(visit: Visit, session: str) -> Response:
    visit.require(Rewind)
    info, report, problem = await find(visit, session), None, ""
    try:
        report = await visit.call(_preview(info, visit.query))
    except SegueError as error:
        problem = error_message(error, "web")
    return await visit.page(
        "rewind.html",
        info=info,
        report=report,
        problem=problem,
        seen=report and _digest(info, report),
        summary=report and rewind_lines(report, dry_run=True, undo=visit.query.flag("undo"))[-1],
        restored=RESTORED,
    )


@pages.post("/sessions/{session}/rewind")
async def rewind(visit: Visit, session: str) -> Response:
    info = await find(visit, session)
    verb = _preview(info, visit.query)
    if _digest(info, await visit.call(verb)) != visit.form.text("seen"):
        raise BadInput(
            "The session or its files have changed since this preview. Look at it again.", code="conflict"
        )
    made = await visit.call(verb.model_copy(update={"dry_run": False, "keep": tuple(visit.form.all("keep"))}))
    summary = rewind_lines(made, undo=verb.undo)[-1]
    return done(
        replace=await visit.render("rewound.html", info=info, report=made, summary=summary, undo=verb.undo)
    )

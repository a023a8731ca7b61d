"""These pages pin text in a session's context and compact it, each with a preview."""

from typing import Any

from starlette.responses import Response

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.serve.console.fields import Fields
from orchestrator.serve.console.sessions import find
from orchestrator.serve.console.templating import link
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.context.compaction import (
    Compact,
    Pin,
    PreviewCompaction,
    QueueCompaction,
    UndoCompaction,
    Unpin,
)
from orchestrator.verbs.context.usage import MeasureContext

pages = Pages()
_BUSY = ("running", "waiting")


@pages.get("/sessions/{session}/pin")
async def pins(visit: Visit, session: str) -> Response:
    visit.require(Pin)
    info = await find(visit, session)
    return await visit.page(
        "pin.html", info=info, usage=await visit.call(MeasureContext(session=info.session))
    )


@pages.post("/sessions/{session}/pin")
async def pin(visit: Visit, session: str) -> Response:
    busy = (await find(visit, session)).status in _BUSY
    await visit.call(Pin(session=session, text=visit.form.text("text"), detach=busy))
    return done("It will be pinned at the next safe point." if busy else "Pinned.")


@pages.post("/sessions/{session}/unpin")
async def unpin(visit: Visit, session: str) -> Response:
    await visit.call(Unpin(session=session, text=visit.form.text("text")))
    return done("Unpinned.")


def _how(fields: Fields) -> dict[str, Any]:
    """The preview says if there is too little to gain, so whoever confirms it has chosen to force it."""
    use_model, instructions = not fields.flag("extract"), fields.text("instructions")
    if instructions and not use_model:
        raise BadInput("An extract uses no model, so nobody would read the focus. Drop one of the two.")
    return {
        "use_model": use_model,
        "instructions": instructions,
        "budget": fields.count("budget"),
        "force": True,
    }


@pages.get("/sessions/{session}/compact")
async def preview_compaction(visit: Visit, session: str) -> Response:
    visit.require(Compact)
    info, preview, problem = await find(visit, session), None, ""
    try:
        preview = await visit.call(PreviewCompaction(session=info.session, **_how(visit.query)))
    except SegueError as error:
        problem = error.reason
    return await visit.page("compact.html", info=info, preview=preview, problem=problem)


@pages.post("/sessions/{session}/compact")
async def compact(visit: Visit, session: str) -> Response:
    info, how = await find(visit, session), _how(visit.form)
    if info.status in _BUSY:
        await visit.call(QueueCompaction(session=info.session, **how))
        return done("It will be compacted at the next safe point.", to=f"/sessions/{info.session}")
    made = await visit.call(Compact(session=info.session, **how))
    sizes = f"Compacted from {made.tokens_before:,} to {made.tokens_after:,} tokens."
    return done(sizes, to=link(f"/sessions/{info.session}/debug", event=made.seq))


@pages.post("/sessions/{session}/compact/undo")
async def undo_compaction(visit: Visit, session: str) -> Response:
    made = await visit.call(UndoCompaction(session=session))
    said = f"Undid the change of event {made.seq}. The context has {made.tokens_after:,} tokens."
    return done(said, to=f"/sessions/{made.session}")

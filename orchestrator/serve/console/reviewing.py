"""These pages show what parallel work changed, take the user's verdict on each piece, and land it."""

import hashlib
from dataclasses import replace

from starlette.responses import Response

from orchestrator.display.remedies import error_message
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.files.landing import Land
from orchestrator.verbs.files.review import GiveVerdict, ReadReview, ReviewReport
from orchestrator.verbs.run.sessions import Send

pages = Pages()


def digest(patch: bytes) -> str:
    return hashlib.sha256(patch).hexdigest()[:16]


async def _read(visit: Visit, target: str, *only: str) -> ReviewReport:
    return await visit.call(ReadReview(target=target, only=only, patches=True))


@pages.get("/review/{target}")
async def review(visit: Visit, target: str) -> Response:
    found = await _read(visit, target, *visit.query.all("only"))
    return await visit.page("review.html", target=target, found=found, digest=digest)


@pages.post("/review/{target}")
async def judge(visit: Visit, target: str) -> Response:
    """Only this piece is read again, since reading one takes several git commands."""
    form, choice = visit.form, visit.form.text("choice")
    found = await _read(visit, target, id := form.text("piece"))
    piece = found.tasks[0]
    if not piece.session or choice not in ("accepted", "rejected", "send back"):
        raise BadInput("That is no verdict on a piece that has run.")
    if digest(found.patches[piece.id]) != form.text("seen"):
        said = "It has changed since you opened this page, so look at it again."
    elif choice == "send back":
        await visit.call(Send(session=piece.session, text=form.text("comment"), detach=True))
        said = "Sent back. Review it again when it has finished."
    else:
        await visit.call(
            GiveVerdict(session=piece.session, verdict="accepted" if choice == "accepted" else "rejected")
        )
        said = f"{choice.capitalize()}."
    found = await _read(visit, target, id)
    piece = replace(found.tasks[0], overlaps=form.all("overlaps"))
    patch = found.patches[piece.id]
    return done(
        said, replace=await visit.render("piece.html", target=target, piece=piece, patch=patch, digest=digest)
    )


@pages.get("/review/{target}/land")
async def preview_landing(visit: Visit, target: str) -> Response:
    """Once the user has accepted some of the pieces, only those are proposed."""
    query, preview, problem = visit.query, None, ""
    pieces = (await visit.call(ReadReview(target=target))).tasks
    accepted = [it.id for it in pieces if it.verdict == "accepted" and it.landing != "landed"]
    only, undo = () if query.flag("all") or query.flag("undo") else tuple(accepted), query.flag("undo")
    try:
        preview = await visit.call(
            Land(target=target, only=only, branch=query.text("branch"), undo=undo, dry_run=True)
        )
    except SegueError as error:
        problem = error_message(error, "web")
    return await visit.page(
        "land.html", target=target, preview=preview, problem=problem, accepted=accepted, only=only, undo=undo
    )


@pages.post("/review/{target}/land")
async def land(visit: Visit, target: str) -> Response:
    """It lands only what the preview named, although more may have finished since."""
    form = visit.form
    if not (only := tuple(form.all("only"))):
        raise BadInput("There is nothing to land.")
    check, branch, undo = form.text("check") or None, form.text("branch"), form.flag("undo")
    made = await visit.call(
        Land(target=target, only=only, check=check, branch=branch, resolve=form.flag("resolve"), undo=undo)
    )
    return done(replace=await visit.render("landed.html", target=target, made=made, branch=branch))

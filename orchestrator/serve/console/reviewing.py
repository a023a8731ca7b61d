"""These pages show what parallel work changed, take the user's verdict on each piece, and land it."""

import hashlib
import re
from dataclasses import replace

from starlette.responses import Response

from orchestrator.display.remedies import error_message
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.files.landing import Land
from orchestrator.verbs.files.review import GiveVerdict, ReadReview, ReviewReport
from orchestrator.verbs.run.sessions import Send

pages = Pages()
_ABOUT_A_FLAG = re.compile(r"`--(?:check|resolve)\b.*")
"""The form has controls for these."""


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
    found = await visit.call(ReadReview(target=target))
    accepted = [it.id for it in found.tasks if it.verdict == "accepted" and it.landing != "landed"]
    only, undo = () if query.flag("all") or query.flag("undo") else tuple(accepted), query.flag("undo")
    try:
        preview = await visit.call(
            Land(target=target, only=only, branch=query.text("branch"), undo=undo, dry_run=True)
        )
    except SegueError as error:
        problem = error_message(error, "web")
    return await visit.page(
        "land.html",
        target=target,
        preview=preview,
        problem=problem,
        accepted=accepted,
        only=only,
        undo=undo,
        pieces={it.id: it for it in found.tasks},
        trees=found.trees,
    )


@pages.post("/review/{target}/land")
async def land(visit: Visit, target: str) -> Response:
    """It lands only what the preview named, as it was then, although the agents may have gone on."""
    form = visit.form
    if not (only := tuple(form.all("only"))):
        raise BadInput("There is nothing to land.")
    check, branch, undo = form.text("check") or None, form.text("branch"), form.flag("undo")
    seen, resolve = {id: form.text(f"seen {id}") for id in only}, form.flag("resolve")
    made = await visit.call(
        Land(target=target, only=only, seen=seen, check=check, branch=branch, resolve=resolve, undo=undo)
    )
    notes = [said for note in made.notes if (said := _ABOUT_A_FLAG.sub("", note).strip())]
    return done(
        replace=await visit.render("landed.html", target=target, made=made, branch=branch, notes=notes)
    )

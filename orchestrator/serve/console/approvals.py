"""These pages show one approval or question, and answer it."""

from starlette.responses import Response

from orchestrator.model.errors import BadInput
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.run.approvals import Answer
from orchestrator.verbs.workspace.attention import ListAttention

pages = Pages()


@pages.get("/approvals/{id}")
async def approval(visit: Visit, id: str) -> Response:
    info = await visit.call(FindSession(session=id.partition(":")[0]))
    waiting = await visit.call(ListAttention(session=info.session, limit=1000))
    asked = id.partition(".")[0]  # The rest stands for the messages that were queued when it was listed.
    ask = next((it for it in waiting.asks if it.request.id.partition(".")[0] == asked), None)
    return await visit.page("approval.html", [info], ask=ask, asker=info)


@pages.post("/approvals/{id}")
async def answer(visit: Visit, id: str) -> Response:
    choice, reply = visit.form.text("choice"), visit.form.text("reply")
    if choice not in ("approve", "always", "answer", "deny") or ":" not in id:
        raise BadInput("That is no answer to a request.")
    if choice == "answer" and not reply:
        raise BadInput("Type an answer, or decline.")
    approved = choice != "deny"
    text = reply if approved else visit.form.text("reason")
    await visit.call(
        Answer(
            request=id, approved=approved, text=text, always=choice == "always", via="console", detach=True
        )
    )
    return done("Answered." if choice == "answer" else "Approved." if approved else "Denied.")

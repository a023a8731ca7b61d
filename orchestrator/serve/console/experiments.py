"""These pages estimate and start a what-if or a bisection, which then goes on without the browser."""

import asyncio
from contextlib import aclosing
from typing import Any

from starlette.responses import Response

from orchestrator.display.experiments import VERDICTS
from orchestrator.model.errors import BadInput
from orchestrator.serve.console.sessions import find
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.transport.protocol import Verb
from orchestrator.verbs.agents.served import ListServed, ReadServed
from orchestrator.verbs.experiments.bisecting import Bisect
from orchestrator.verbs.experiments.reports import Report
from orchestrator.verbs.experiments.what_if import WhatIf
from orchestrator.verbs.read.inspecting import InspectEvent
from orchestrator.verbs.run.batch_status import BatchProgress

pages = Pages()


@pages.get("/sessions/{session}/whatif")
async def what_if_form(visit: Visit, session: str) -> Response:
    visit.require(WhatIf)
    info = await find(visit, session)
    found = await visit.call(InspectEvent(session=info.session, seq=visit.query.count("at") or info.seq))
    return await visit.page("experiment.html", info=info, found=found, served=await visit.call(ListServed()))


@pages.get("/sessions/{session}/bisect")
async def bisect_form(visit: Visit, session: str) -> Response:
    visit.require(Bisect)
    return await visit.page("experiment.html", info=await find(visit, session), found=None)


def _shared(visit: Visit, session: str) -> dict[str, Any]:
    form = visit.form
    limits = {"max_cost": form.amount("max_cost"), "sandbox": not form.flag("unconfined")}
    return {"session": session, "check": form.text("check") or None, **limits}


@pages.post("/sessions/{session}/whatif")
async def what_if(visit: Visit, session: str) -> Response:
    form, at = visit.form, visit.form.count("at")
    verb = WhatIf(
        at=at,
        repeats=10 if (repeats := form.count("repeats")) is None else repeats,
        team=await visit.call(ReadServed(name=form.text("agent"))) if form.text("agent") else None,
        model=form.text("model") or None,
        pins=[form.text("pin")] * form.flag("pin"),
        results={at: form.text("result")} if at and form.flag("result") else {},
        without=[at] if at and form.flag("without") else [],
        **_shared(visit, session),
    )
    return await _estimate_or_run(visit, verb)


@pages.post("/sessions/{session}/bisect")
async def bisect(visit: Visit, session: str) -> Response:
    return await _estimate_or_run(visit, Bisect(**_shared(visit, session)))


async def _estimate_or_run(visit: Visit, verb: WhatIf | Bisect) -> Response:
    """Nothing is spent until the user has seen the estimate for these very choices."""
    dry_run: Verb[Report] = verb.model_copy(update={"dry_run": True})
    planned = await visit.call(dry_run)
    seen = f"{planned.batch} {planned.estimate}"
    if not (visit.form.flag("run") and visit.form.text("seen") == seen):
        return done(replace=await visit.render("estimate.html", planned=planned, seen=seen))
    running = visit.console.experiments
    if planned.batch not in running or running[planned.batch].done():
        began = asyncio.Event()
        running[planned.batch] = task = asyncio.ensure_future(_run(visit, verb, began))
        # The batch's page shows the error, so asyncio need not log it.
        task.add_done_callback(lambda it: it.cancelled() or it.exception())
        await began.wait()
        if task.done():
            task.result()
    return done(to=f"/batches/{planned.batch}")


async def _run(visit: Visit, verb: Verb[Report], began: asyncio.Event) -> None:
    try:
        async with aclosing(visit.console.calls.news(visit.request, verb)) as updates:
            async for update in updates:
                if isinstance(update, BatchProgress):
                    began.set()
                elif getattr(getattr(update, "reply", None), "verdict", None) == "passes":
                    raise BadInput(VERDICTS["passes"])
    finally:
        began.set()

"""These pages list the schedules, show one with its history and next times, and run or pause it."""

from starlette.responses import Response

from orchestrator.model.times import moment
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.verbs.schedules.schedule_status import ListSchedules, ReadSchedule
from orchestrator.verbs.schedules.scheduling import PauseSchedule, ResumeSchedule, RunSchedule

pages = Pages()


@pages.get("/schedules")
async def schedules(visit: Visit) -> Response:
    return await visit.page("schedules.html", found=await visit.call(ListSchedules()), seconds=moment)


@pages.get("/schedules/{name}")
async def schedule(visit: Visit, name: str) -> Response:
    return await visit.page("schedule.html", it=await visit.call(ReadSchedule(name=name)), seconds=moment)


@pages.post("/schedules/{name}/run")
async def run(visit: Visit, name: str) -> Response:
    firing = await visit.call(RunSchedule(name=name))
    return done(f"Skipped. {firing.reason}" if firing.outcome == "skipped" else f"It is {firing.outcome}.")


@pages.post("/schedules/{name}/pause")
async def pause(visit: Visit, name: str) -> Response:
    await visit.call(PauseSchedule(name=name))
    return done("Paused.")


@pages.post("/schedules/{name}/resume")
async def resume(visit: Visit, name: str) -> Response:
    await visit.call(ResumeSchedule(name=name))
    return done("Resumed.")

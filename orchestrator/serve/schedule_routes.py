"""This module defines the routes for signals, queued messages, schedules and their webhooks."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from starlette.responses import Response

from orchestrator.client.schedule_requests import work_of
from orchestrator.config import task_file
from orchestrator.model.filters import age
from orchestrator.model.labels import parsed
from orchestrator.serve import bodies as b
from orchestrator.serve import replies
from orchestrator.serve.hooks import HOOKS
from orchestrator.serve.intake import GuardedRoute, read_bytes
from orchestrator.serve.routes import as_json, call, once
from orchestrator.verbs.agents.served import ReadServed
from orchestrator.verbs.permission import require_access
from orchestrator.verbs.run import queued_messages, signals
from orchestrator.verbs.schedules import scheduling, webhooks
from orchestrator.verbs.schedules.schedule_status import (
    FiringStatus,
    ListSchedules,
    ReadSchedule,
    ScheduleStatus,
)

_ANY_BODY: dict[str, Any] = {"requestBody": {"content": {"*/*": {"schema": {"type": "string"}}}}}

reading = APIRouter(prefix="/v1", route_class=GuardedRoute)
writing = APIRouter(prefix="/v1", route_class=GuardedRoute, dependencies=[Depends(once)])
hooks = APIRouter()


async def _signal(request: Request, **fields: Any) -> Response:
    require_access(request.state.token, signals.SendSignal.access)
    payload = (await read_bytes(request, signals.MAX_PAYLOAD)).decode(errors="replace")
    return as_json(await call(request, signals.SendSignal(payload=payload, **fields)))


@writing.post(
    "/sessions/{session}/signals/{name:path}", response_model=signals.Signalled, openapi_extra=_ANY_BODY
)
async def signal_session(request: Request, session: str, name: str) -> Response:
    """Delivers a signal. The body, of any type, is its payload."""
    return await _signal(request, session=session, name=name)


@writing.post("/signals/{name:path}", response_model=signals.Signalled, openapi_extra=_ANY_BODY)
async def signal_labelled(
    request: Request,
    name: str,
    label: Annotated[list[str], Query(description="KEY=VALUE. A session must have each.")],
) -> Response:
    return await _signal(request, labels=parsed(label), name=name)


@reading.get("/sessions/{session}/messages", response_model=list[queued_messages.QueuedMessage])
async def list_queued(request: Request, session: str) -> Response:
    """Lists the messages that wait for a safe point, or for their time."""
    return as_json(await call(request, queued_messages.ListQueued(session=session)))


@writing.delete("/sessions/{session}/messages/{message}", response_model=queued_messages.QueuedMessage)
async def withdraw(request: Request, session: str, message: str) -> Response:
    return as_json(await call(request, queued_messages.Withdraw(session=session, message=message)))


@writing.post("/schedules", response_model=ScheduleStatus)
async def add_schedule(request: Request, body: b.ScheduleBody) -> Response:
    team = None if body.agent is None else await call(request, ReadServed(name=body.agent))
    tasks = None if body.tasks is None else await asyncio.to_thread(task_file.given, body.tasks)
    how: dict[str, Any] = body.model_dump(include={"session", "labels", "cwd", "yolo", "sandbox"})
    own: dict[str, Any] = body.model_dump(exclude={*how, "agent", "prompt", "tasks", "detach", "every"})
    verb = scheduling.AddSchedule(
        **own, every=age(body.every), **work_of(team, body.prompt, tasks=tasks, **how)
    )
    return as_json(await call(request, verb))


@reading.get("/schedules", response_model=list[ScheduleStatus])
async def list_schedules(request: Request) -> Response:
    return as_json(await call(request, ListSchedules()))


@reading.get("/schedules/{name}", response_model=ScheduleStatus)
async def show_schedule(
    request: Request, name: str, limit: Annotated[int, Query(ge=1, le=10_000)] = 50
) -> Response:
    return as_json(await call(request, ReadSchedule(name=name, limit=limit)))


@writing.post("/schedules/{name}/run", response_model=FiringStatus)
async def run_schedule(request: Request, name: str) -> Response:
    return as_json(await call(request, scheduling.RunSchedule(name=name)))


@writing.post("/schedules/{name}/pause", response_model=ScheduleStatus)
async def pause_schedule(request: Request, name: str) -> Response:
    return as_json(await call(request, scheduling.PauseSchedule(name=name)))


@writing.post("/schedules/{name}/resume", response_model=ScheduleStatus)
async def resume_schedule(request: Request, name: str, body: b.Resuming = b.Resuming()) -> Response:
    return as_json(await call(request, scheduling.ResumeSchedule(name=name, use_my_keys=body.use_my_keys)))


@writing.delete("/schedules/{name}", response_model=replies.RemovedSchedule)
async def remove_schedule(request: Request, name: str) -> Response:
    await call(request, scheduling.RemoveSchedule(name=name))
    return as_json({"name": name, "removed": True})


@hooks.post(HOOKS + "{name}", response_model=webhooks.Delivered, openapi_extra=_ANY_BODY)
async def deliver_webhook(request: Request, name: str) -> Response:
    """Fires a schedule with the body as data. It needs no token, but a signature."""
    return as_json(await request.app.state.hooks.deliver(request, name))

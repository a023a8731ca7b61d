"""This module defines the REST routes under /v1. Each calls a verb.

A response has the keys of the matching command's `--json`.
"""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi import Path as InPath
from pydantic_core import to_jsonable_python
from starlette.responses import Response

from orchestrator.config import task_file
from orchestrator.display import json_output
from orchestrator.display.remedies import with_advice
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter, age
from orchestrator.model.labels import parsed
from orchestrator.model.statuses import Status
from orchestrator.serve import bodies as b
from orchestrator.serve import replies, sse
from orchestrator.serve.calls import VerbRunner
from orchestrator.serve.feeds import Feeds
from orchestrator.serve.intake import GuardedRoute
from orchestrator.serve.openapi import content
from orchestrator.serve.parsing import MAX_INTEGER
from orchestrator.serve.problems import Refused
from orchestrator.transport import wire
from orchestrator.transport.protocol import Verb
from orchestrator.verbs.admin.purging import Purge
from orchestrator.verbs.agents.served import ListServed, ReadServed, ServedAgent
from orchestrator.verbs.context import compaction
from orchestrator.verbs.context.usage import MeasureContext
from orchestrator.verbs.files.changes import ReadDiff
from orchestrator.verbs.read import replay
from orchestrator.verbs.read.conversation import Costs, ReadConversation, ReadCosts, ReadLog
from orchestrator.verbs.read.listing import FindSession, ListSessions
from orchestrator.verbs.read.search import Matches, Search
from orchestrator.verbs.run import approvals, batches, control, sessions
from orchestrator.verbs.run.batch_status import BatchSummary
from orchestrator.verbs.run.follow import Result
from orchestrator.verbs.share import exports
from orchestrator.verbs.share.bundles import PackBundle

R = TypeVar("R")
Number = Annotated[int, Query(ge=0, lt=MAX_INTEGER)]
_NEXT_PAGE = {
    "description": "If there are older sessions, `rel=next` has this query with their `cursor`.",
    "schema": {"type": "string"},
}
_TYPES = {
    "html": "text/html",
    "markdown": "text/markdown",
    "json": "application/json",
    "otlp": "application/json",
    "atif": "application/json",
    "openai": "application/jsonl",
    "bundle": "application/octet-stream",
}


def once(
    idempotency_key: Annotated[str | None, Header(description="Makes the write happen once.")] = None,
) -> None:
    """Adds the header to the OpenAPI document. `VerbRunner.reply` reads it."""


reading = APIRouter(prefix="/v1", route_class=GuardedRoute)
writing = APIRouter(prefix="/v1", route_class=GuardedRoute, dependencies=[Depends(once)])


async def call(request: Request, verb: Verb[R]) -> R:
    calls: VerbRunner = request.app.state.calls
    return await calls.reply(request, verb)


def as_json(data: object) -> Response:
    body = wire.to_json(to_jsonable_python(data, bytes_mode="base64"))
    return Response(body, media_type="application/json")


async def _turn(request: Request, verb: Verb[Result]) -> Response:
    result = await call(request, verb)
    return as_json(asdict(result) | {"reason": with_advice(result.reason, result.remedy, "program")})


@reading.get("/agents", response_model=list[ServedAgent])
async def list_agents(request: Request) -> Response:
    return as_json(await call(request, ListServed()))


@writing.post("/sessions", response_model=Result)
async def start_session(request: Request, body: b.SessionBody) -> Response:
    team = await call(request, ReadServed(name=body.agent))
    given: dict[str, Any] = dict(body) | {"agent": None}
    return await _turn(request, sessions.Start(**given, team=team, tab=False))


@reading.get(
    "/sessions",
    response_model=list[replies.SessionResponse],  # type: ignore[valid-type]
    responses={200: {"headers": {"Link": _NEXT_PAGE}}},
)
async def list_sessions(
    request: Request,
    limit: Number = 100,
    label: Annotated[Sequence[str], Query(description="KEY=VALUE. A session must have each.")] = (),
    status: Status | None = None,
    older_than: Annotated[str | None, Query(description="The time since its last event: `30d`.")] = None,
    version: Annotated[str | None, Query(description="The version of its Python agent.")] = None,
    cursor: str | None = None,
) -> Response:
    """Lists the newest sessions, oldest first, each followed by its sub-agents. A limit of 0 lists all.

    With a filter it lists only the matches, at any depth.
    """
    try:
        wanted = SessionFilter(parsed(label), status, age(older_than), version)
    except BadInput as error:
        raise Refused(422, str(error)) from None
    listing = await call(request, ListSessions(filter=wanted, limit=limit or None, cursor=cursor))
    response = as_json([json_output.listed(info) for _, info in listing.rows])
    if listing.cursor:
        query = request.url.include_query_params(cursor=listing.cursor).query
        response.headers["Link"] = f'<?{query}>; rel="next"'
    return response


@reading.delete("/sessions/{session}", response_model=replies.Purge)
async def purge_session(request: Request, session: str, cascade: bool = False) -> Response:
    """Deletes the session and its sub-agents permanently. `cascade` also deletes what depends on it."""
    return as_json(
        (await call(request, Purge(session=session, cascade=cascade))).model_dump(exclude={"titles"})
    )


@reading.get("/sessions/{session}", response_model=replies.Conversation)
async def show_session(request: Request, session: str) -> Response:
    """Returns the session with its whole conversation in `items`, as `segue show --json` does."""
    return as_json(json_output.shown(await call(request, ReadConversation(session=session))))


@writing.post("/sessions/{session}/messages", response_model=Result)
async def send_message(request: Request, session: str, body: b.MessageBody) -> Response:
    given: dict[str, Any] = dict(body) | {"after": age(body.after)}
    return await _turn(request, sessions.Send(session=session, **given))


@writing.post("/sessions/{session}/children", response_model=Result)
async def spawn_child(request: Request, session: str, body: b.ChildBody) -> Response:
    return await _turn(request, sessions.Spawn(session=session, **dict(body)))


@writing.post("/sessions/{session}/wait", response_model=Result)
async def wait(request: Request, session: str) -> Response:
    """Waits for the session, and resumes it if it has stopped."""
    return await _turn(request, control.Wait(session=session))


@writing.post("/sessions/{session}/upgrade", response_model=Result)
async def upgrade(request: Request, session: str, body: b.UpgradeBody) -> Response:
    """Moves the session to the agent as this server has it. An approval whose tool changed is asked again."""
    team = await call(request, ReadServed(name=body.agent))
    return await _turn(request, control.Upgrade(session=session, team=team, detach=body.detach))


@writing.post("/sessions/{session}/interrupt", response_model=Result)
async def interrupt(request: Request, session: str) -> Response:
    return await _turn(request, control.Interrupt(session=session))


@writing.post("/sessions/{session}/compact", response_model=replies.Compaction | replies.QueuedCompaction)
async def compact(request: Request, session: str, body: b.NewCompaction = b.NewCompaction()) -> Response:
    how: dict[str, Any] = body.model_dump(exclude={"detach", "dry_run"}) | {"session": session}
    if body.detach and not body.dry_run:
        return as_json({"session": await call(request, compaction.QueueCompaction(**how)), "queued": True})
    verb = compaction.PreviewCompaction(**how) if body.dry_run else compaction.Compact(**how)
    return as_json(json_output.compacted(await call(request, verb), body.dry_run))


@writing.post("/sessions/{session}/compact/undo", response_model=replies.Compaction)
async def undo_compaction(request: Request, session: str) -> Response:
    return as_json(
        json_output.compacted(await call(request, compaction.UndoCompaction(session=session)), False)
    )


@reading.get("/sessions/{session}/events", response_class=Response, responses=content("text/event-stream"))
async def follow_events(
    request: Request,
    session: str,
    after: Number = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=MAX_INTEGER)] = None,
) -> Response:
    """Streams server-sent events. An event's `id` is its `seq`. Live text has a name, and no `id`."""
    feeds: Feeds = request.app.state.feeds
    wanted = partial(request.app.state.calls.require_wanted, request, time.monotonic())
    found = await call(request, FindSession(session=session))
    feeds.places.require_room(token := request.state.token)
    after = after if last_event_id is None else last_event_id
    return sse.respond(feeds.stream(token, found.session, after, wanted))


@reading.get("/sessions/{session}/log", response_model=replies.EventPage)
async def read_log(
    request: Request, session: str, after: Number = 0, limit: Annotated[int, Query(ge=1, le=2000)] = 200
) -> Response:
    """Returns the events after number `after`, for a client that does not stream."""
    log = await call(request, ReadLog(session=session, after=after, limit=limit))
    return as_json(
        {"session": log.session, "events": [it.model_dump(exclude={"session"}) for it in log.events]}
    )


@reading.get(
    "/sessions/{session}/requests/{number}", response_class=Response, responses=content("application/json")
)
async def replay_request(
    request: Request, session: str, number: Annotated[int, InPath(gt=-MAX_INTEGER, lt=MAX_INTEGER)]
) -> Response:
    """Returns the exact bytes of a model request, counted from 1."""
    rebuilt = await call(request, replay.ReadRequest(session=session, number=number))
    return Response(rebuilt.body, media_type="application/json")


@reading.get("/sessions/{session}/verify", response_model=replay.Verification)
async def verify(request: Request, session: str) -> Response:
    return as_json(await call(request, replay.Verify(session=session)))


@reading.get("/sessions/{session}/context", response_model=replies.Context)
async def measure_context(request: Request, session: str) -> Response:
    return as_json(json_output.gauge(await call(request, MeasureContext(session=session))))


@reading.get("/sessions/{session}/cost", response_model=Costs)
async def read_cost(request: Request, session: str) -> Response:
    return as_json(await call(request, ReadCosts(session=session)))


@reading.get("/sessions/{session}/diff", response_class=Response, responses=content("text/x-diff"))
async def read_diff(request: Request, session: str, since: Number = 0) -> Response:
    """Returns a patch for `git apply`."""
    diff = await call(request, ReadDiff(session=session, since=since))
    return Response(diff.patch, media_type="text/x-diff")


@reading.get("/sessions/{session}/export", response_class=Response, responses=content(*_TYPES.values()))
async def export(
    request: Request,
    session: str,
    format: Literal["markdown", "html", "json", "otlp", "atif", "openai", "bundle"] = "markdown",
) -> Response:
    if format == "bundle":
        packed = await call(request, PackBundle(session=session))
        name, data = packed.session, packed.data
    else:
        made = await call(request, exports.Render(session=session, format=format))
        name, data = made.session, made.text.encode()
    saved = {"Content-Disposition": f'attachment; filename="{exports.file_name(name, format)}"'}
    return Response(data, media_type=_TYPES[format], headers=saved)


@reading.get("/search", response_model=Matches)
async def search(request: Request, text: str, limit: Annotated[int, Query(ge=1, le=1000)] = 20) -> Response:
    return as_json(await call(request, Search(text=text, limit=limit)))


@reading.get("/approvals", response_model=list[approvals.ApprovalRequest])
async def list_approvals(request: Request, session: str | None = None) -> Response:
    return as_json(await call(request, approvals.ListApprovals(session=session)))


@writing.post("/approvals/{id}/approve", response_model=Result)
async def approve(request: Request, id: str, body: b.Approving = b.Approving()) -> Response:
    given = None if body.arguments is None else json.dumps(body.arguments)
    verb = approvals.Answer(
        request=id, text=body.answer, always=body.always, arguments=given, via="http", detach=body.detach
    )
    return await _turn(request, verb)


@writing.post("/approvals/{id}/deny", response_model=Result)
async def deny(request: Request, id: str, body: b.Denying = b.Denying()) -> Response:
    verb = approvals.Answer(request=id, approved=False, text=body.reason, via="http", detach=body.detach)
    return await _turn(request, verb)


@writing.post("/batches", response_model=BatchSummary)
async def run_batch(request: Request, body: b.BatchBody) -> Response:
    team, file = await call(request, ReadServed(name=body.agent)), Path("tasks")
    lines = await asyncio.to_thread(task_file.from_mappings, file.name, body.tasks)
    given: dict[str, Any] = dict(body) | {"agent": None, "tasks": lines}
    batch = batches.identify(file, file, body.name)
    return as_json(await call(request, batches.RunBatch(**given, batch=batch, team=team, file=file)))


@reading.get("/batches/{batch}", response_model=BatchSummary)
async def read_batch(request: Request, batch: str) -> Response:
    return as_json(await call(request, batches.ReadBatch(batch=batches.by_id_or_name(batch))))


@writing.post("/batches/{batch}/stop", response_model=batches.BatchStopped)
async def stop_batch(request: Request, batch: str) -> Response:
    return as_json(await call(request, batches.StopBatch(batch=batches.by_id_or_name(batch))))

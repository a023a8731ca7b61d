"""Permanently deletes a session with its sub-agents and files, after checking what depends on it."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from eventstore.codec import pack, unpack
from eventstore.errors import StoreError
from eventstore.reader import Reader
from eventstore.records import StoredEvent
from eventstore.writer import Writer
from orchestrator.files import pruning
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import Info
from orchestrator.queries.event_text import INDEX_VERSION
from orchestrator.session.rewinding import named
from orchestrator.system.engine_files import EngineFiles
from orchestrator.system.home import checkpoints
from orchestrator.tabs import workspace as tabs


class PurgePlan(NamedTuple):
    sessions: list[str]
    """The session itself first."""
    sub_agents: list[str]
    dependants: list[str]
    """Forks, merges and transfers, which hold its history by reference."""
    notes: list[str]
    """Tells the user what remains elsewhere or changes for other sessions."""


def plan(reader: Reader, session: str, cascade: bool = False) -> PurgePlan:
    """Raises BadInput if it cannot be purged now."""
    with reader.snapshot():
        # Queued sub-agents, forks, merges and transfers count too.
        starts, adoptions = _open_commands(reader, "start"), _open_commands(reader, "adopt")
        parents = [*reader.parents().items()]
        parents += [(stream, body.get("setup", {}).get("parent")) for stream, body in starts]
        sources = [*reader.references(), *((stream, body["source"]) for stream, body in adoptions)]
        family, sessions = _reachable(session, parents), _reachable(session, [*parents, *sources])
        dependants = [each for each in sessions if each not in family]
        if dependants and not cascade:
            raise BadInput(
                f"Other sessions depend on {session} by a fork, merge or transfer, and would still show its "
                f"text: {named(dependants)}. Add --cascade to purge them too. To keep one, export it as "
                "JSON, take out what must go, and import that first."
            )
        for each in sessions:
            _require_idle(reader, each, sessions)
        notes = [note for each in sessions for note in _notes(reader, each, sessions)]
    return PurgePlan(list(sessions), list(family)[1:], dependants, list(dict.fromkeys(notes)))


def _reachable(start: str, edges: Iterable[tuple[str, str | None]]) -> dict[str, None]:
    """Returns `start` and all that depend on it. Each edge is a session and the one that it depends on."""
    below: dict[str | None, list[str]] = {}
    for session, above in edges:
        below.setdefault(above, []).append(session)
    reached, pending = {start: None}, [start]
    while pending:
        new = [each for each in below.get(pending.pop(), ()) if each not in reached]
        reached.update(dict.fromkeys(new))
        pending += new
    return reached


def _open_commands(reader: Reader, kind: str) -> Iterator[tuple[str, Any]]:
    return ((each.stream, unpack(each.body)) for each in reader.open_commands(kind))


def _info(reader: Reader, session: str) -> Info:
    listed = reader.listing_row(session)
    return Info.of(listed) if listed else Info(session, status="idle")


def _require_idle(reader: Reader, session: str, purged: dict[str, None]) -> None:
    head, info = reader.head(session), _info(reader, session)
    if head and not head.parked and (head.due or info.status == "running"):
        raise BadInput(f"Session {session} is running. Stop it with `segue interrupt {session}`, then purge.")
    listener = info.parent or info.batch
    if not listener or listener in purged:
        return
    if info.status == "waiting" or session in _info(reader, listener).awaits:
        raise BadInput(
            f"{listener} is waiting for {session}. End that with `segue interrupt {session}`, then purge."
        )


def _notes(reader: Reader, session: str, purged: dict[str, None]) -> Iterator[str]:
    info = _info(reader, session)
    if (parent := info.parent) and parent not in purged:
        yield f"Its parent {parent} still holds its task and report. `segue purge {parent}` removes those."
    if batch := info.batch:
        yield (
            f"It was a task of {batch}, which keeps the task's id and outcome. "
            "The task file and any other attempt at that task still hold its prompt."
        )
    for stored in reader.scan(session):
        kind, _, scope = (stored.topic or "").partition(":")
        if kind == "memory":
            yield (
                f"What it added to the shared memory {scope}, or changed there, is undone. Sessions that "
                "read those memories keep their copy: `segue search` finds them."
            )
        if stored.type == "context_exported":
            with suppress(ValueError, TypeError, LookupError):
                yield f"It was transferred to {unpack(stored.body)['path']}. Delete that file yourself."


def perform(writer: Writer, sessions: Sequence[str], home: Path) -> None:
    """Runs in the store actor. Running it again finishes an interrupted purge."""
    purged = set(sessions)
    with writer.transaction():
        writer.lock_all()
        now = plan(writer, sessions[0], cascade=True).sessions
        if others := [each for each in now if each not in purged]:
            raise BadInput(f"{named(others)} began to depend on {sessions[0]} just now. Run purge again.")
        for batch in filter(None, {_info(writer, each).batch for each in sessions}):
            _forget_tasks(writer, batch, purged)
        _forget_titles(writer, purged)
        writer.erase(sessions)
    try:
        _remove_files(home, sessions)
        writer.scrub()
        # Last, because until now a search could still index the deleted text.
        writer.index(INDEX_VERSION).drop()
    except (StoreError, OSError) as error:
        raise SegueError(
            f"The session is deleted, but some of its bytes may still be on disk: {error} "
            f"Run `segue purge {sessions[0]}` again to finish."
        ) from None


def _records(writer: Writer, stream: str) -> list[tuple[StoredEvent, Any]]:
    """Skips gaps, because damage elsewhere must not keep text from being deleted."""
    return [(each, unpack(each.body)) for each in writer.scan(stream)]


def _write_back(writer: Writer, stream: str, records: list[tuple[StoredEvent, Any]]) -> None:
    for stored, fields in records:
        if (body := pack(fields)) != stored.body:
            writer.redact(stream, stored._replace(body=body))


def _forget_titles(writer: Writer, sessions: Collection[str]) -> None:
    records = _records(writer, tabs.STREAM)
    for _, fields in records:
        if fields.get("session") in sessions:
            fields.pop("title", None)
    _write_back(writer, tabs.STREAM, records)


def _forget_tasks(writer: Writer, batch: str, sessions: Collection[str]) -> None:
    """Blanks the prompts that started these sessions. A later attempt at the same task has its own."""
    records = _records(writer, batch)
    queued: dict[str, list[dict[str, str]]] = {}
    for stored, fields in records:
        if stored.type == "tasks_queued":
            for task in fields["tasks"]:
                queued.setdefault(task["id"], []).append(task)
        elif stored.type == "task_started":
            tasks = queued.pop(fields["id"], [])
            for task in tasks if fields["session"] in sessions else ():
                task["prompt"] = ""
                task.pop("check", None)
        elif stored.type == "task_ended" and fields["session"] in sessions:
            fields["reason"] = "Its session was purged."
            fields.pop("patch", None)
    _write_back(writer, batch, records)


def _remove_files(home: Path, sessions: Sequence[str]) -> None:
    for session in sessions:
        if (scratch := home / "scratch" / session).exists():
            shutil.rmtree(scratch)
    pruning.purge(checkpoints(home), sessions)
    # The report of a crash can quote what the session was working on.
    log = EngineFiles(home).log
    written = log.read_bytes() if log.exists() else b""
    if any(session.encode() in written for session in sessions):
        os.truncate(log, 0)

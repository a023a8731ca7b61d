"""What purging a session takes with it, what stands in its way, and the store's part in it."""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from eventstore.codec import pack, unpack
from eventstore.errors import StoreError
from eventstore.reader import Reader
from eventstore.records import Stored
from eventstore.writer import Writer
from orchestrator.files import pruning
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import Info
from orchestrator.queries.texts import EDITION
from orchestrator.system.home import checkpoints, engine_log
from orchestrator.tabs import workspace as tabs

_NAMED = 10


class Purge(NamedTuple):
    sessions: list[str]
    """The session itself first."""
    sub_agents: list[str]
    dependants: list[str]
    """Forks, merges and transfers, which hold its history by reference."""
    notes: list[str]
    """What stays elsewhere or changes for others, and what to do about it."""


def plan(reader: Reader, session: str, cascade: bool = False) -> Purge:
    """Raises BadInput if the session cannot be purged as things stand."""
    with reader.snapshot():
        below, drawing = _below(reader), _drawing(reader)
        family = _reach(session, below)
        sessions = _reach(session, below, drawing)
        dependants = [each for each in sessions if each not in family]
        if dependants and not cascade:
            raise BadInput(
                f"Other sessions draw on {session} by a fork, merge or transfer, and would still show its "
                f"text: {_listed(dependants)}. Add --cascade to purge them too. To keep one, export it as "
                "JSON, take out what must go, and import that first."
            )
        for each in sessions:
            _require_rest(reader, each, sessions)
        notes = [note for each in sessions for note in _notes(reader, each, sessions)]
    return Purge(list(sessions), list(family)[1:], dependants, list(dict.fromkeys(notes)))


def _listed(sessions: Sequence[str]) -> str:
    more = f" and {len(sessions) - _NAMED:,} more" if sessions[_NAMED:] else ""
    return ", ".join(sessions[:_NAMED]) + more


def _reach(start: str, *edges: dict[str, list[str]]) -> dict[str, None]:
    reached, pending = {start: None}, [start]
    while pending:
        here = pending.pop()
        new = [each for edge in edges for each in edge.get(here, ()) if each not in reached]
        reached.update(dict.fromkeys(new))
        pending += new
    return reached


def _open_commands(reader: Reader, kind: str) -> Iterator[tuple[str, Any]]:
    return ((each.stream, unpack(each.body)) for each in reader.open_commands(kind))


def _info(reader: Reader, session: str) -> Info:
    listed = reader.listing_row(session)
    return Info.of(listed) if listed else Info(session, status="idle")


def _below(reader: Reader) -> dict[str, list[str]]:
    """Each session's sub-agents, those that have yet to start among them."""
    children: dict[str, list[str]] = {}
    queued = (
        (stream, body.get("setup", {}).get("parent")) for stream, body in _open_commands(reader, "start")
    )
    for child, parent in (*reader.parents().items(), *queued):
        children.setdefault(parent, []).append(child)
    return children


def _drawing(reader: Reader) -> dict[str, list[str]]:
    """Those who refer to each session, or are about to."""
    users: dict[str, list[str]] = {}
    queued = ((stream, body["source"]) for stream, body in _open_commands(reader, "adopt"))
    for stream, source in (*reader.references(), *queued):
        users.setdefault(source, []).append(stream)
    return users


def _require_rest(reader: Reader, session: str, going: dict[str, None]) -> None:
    head, info = reader.head(session), _info(reader, session)
    if head and not head.parked and (head.due or info.status == "running"):
        raise BadInput(f"Session {session} is running. Stop it with `segue interrupt {session}`, then purge.")
    listener = info.parent or info.batch
    if not listener or listener in going:
        return
    if info.status == "waiting" or session in _info(reader, listener).awaits:
        raise BadInput(
            f"{listener} is waiting for {session}. End that with `segue interrupt {session}`, then purge."
        )


def _notes(reader: Reader, session: str, going: dict[str, None]) -> Iterator[str]:
    info = _info(reader, session)
    if (parent := info.parent) and parent not in going:
        yield f"Its parent {parent} still holds its task and report. `segue purge {parent}` removes those."
    if batch := info.batch:
        yield (
            f"It was a task of {batch}, which keeps the task's id and outcome. "
            "The task file and any other try of that task still hold its prompt."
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
    """A job for the store actor. It can be run again, and then finishes what was left."""
    going = set(sessions)
    with writer.transaction():
        writer.lock_all()
        now = plan(writer, sessions[0], cascade=True).sessions
        if others := [each for each in now if each not in going]:
            raise BadInput(f"{_listed(others)} began to draw on {sessions[0]} just now. Run purge again.")
        for batch in filter(None, {_info(writer, each).batch for each in sessions}):
            _forget_tasks(writer, batch, going)
        _forget_titles(writer, going)
        writer.erase(sessions)
    try:
        _remove_files(home, sessions)
        writer.scrub()
        # Last, because until then a search could still index the state before.
        writer.index(EDITION).drop()
    except (StoreError, OSError) as error:
        raise SegueError(
            f"The session is deleted, but some of its bytes may still be on disk: {error} "
            f"Run `segue purge {sessions[0]}` again to finish."
        ) from None


def _records(writer: Writer, stream: str) -> list[tuple[Stored, Any]]:
    """It passes over a gap: damage elsewhere must not keep text from being deleted."""
    return [(each, unpack(each.body)) for each in writer.scan(stream)]


def _write_back(writer: Writer, stream: str, records: list[tuple[Stored, Any]]) -> None:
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
    """Blanks the wordings that led to these sessions. A later try of the same task has its own."""
    records = _records(writer, batch)
    wordings: dict[str, list[dict[str, str]]] = {}
    for stored, fields in records:
        if stored.type == "tasks_queued":
            for task in fields["tasks"]:
                wordings.setdefault(task["id"], []).append(task)
        elif stored.type == "task_started":
            tasks = wordings.pop(fields["id"], [])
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
    log = engine_log(home)
    written = log.read_bytes() if log.exists() else b""
    if any(session.encode() in written for session in sessions):
        os.truncate(log, 0)

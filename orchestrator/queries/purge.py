"""Permanently deletes sessions with their files. `purge_plan.py` says which may go."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from eventstore.codec import pack, unpack
from eventstore.errors import StoreError
from eventstore.records import StoredEvent
from eventstore.writer import Writer
from orchestrator.files import pruning
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import SESSION_ID_LENGTH, Info
from orchestrator.queries import schedules
from orchestrator.queries.event_text import INDEX_VERSION
from orchestrator.queries.purge_plan import plan, plan_matching
from orchestrator.queries.purged_tasks import PURGED
from orchestrator.session.rewinding import named
from orchestrator.system.engine_files import EngineFiles
from orchestrator.system.home import checkpoints, unscrubbed
from orchestrator.tabs import workspace as tabs


def perform(
    writer: Writer,
    sessions: Sequence[str],
    home: Path,
    matching: SessionFilter | None = None,
    scrubbing: bool = True,
) -> int:
    """Runs in the store actor, and counts the sessions. Running it again finishes an interrupted purge.

    With `matching`, those that can no longer be purged by that filter stay.
    """
    with writer.db.without_timeout(), writer.transaction():
        writer.lock_all()
        if matching:
            purged = set(plan_matching(writer, matching, among=set(sessions)).sessions)
        else:
            purged, now = set(sessions), plan(writer, sessions[0], cascade=True).sessions
            if others := [each for each in now if each not in purged]:
                raise BadInput(f"{named(others)} began to depend on {sessions[0]} just now. Run purge again.")
        tasks = [it for row in map(writer.listing_row, purged) if row and (it := Info.of(row)).batch]
        maps = {it.batch for it in tasks if it.batch and it.parent in purged}
        for batch in filter(None, {it.batch for it in tasks} - maps):
            _forget_tasks(writer, batch, purged)
        _forget_titles(writer, purged)
        writer.enqueue([it for each in purged for it in schedules.failure_reports(writer, each, PURGED)])
        writer.erase({*purged, *maps, *schedules.made_by(writer, purged)})
    if not (gone := [each for each in sessions if each in purged or not writer.listing_row(each)]):
        return 0
    try:
        unscrubbed(home).touch(0o600)
        _remove_files(home, set(gone))
        if scrubbing:
            scrub(writer, home)
    except (StoreError, OSError) as error:
        raise SegueError(
            f"The session is deleted, but some of its bytes may still be on disk: {error} "
            f"Run `segue purge {gone[0]}` again to finish."
        ) from None
    return len(gone)


def scrub(writer: Writer, home: Path) -> None:
    """Removes the bytes of deleted sessions. It rewrites the database, so all other writes wait."""
    writer.scrub()
    # Last, because until now a search could still index the deleted text.
    writer.index(INDEX_VERSION).drop()
    unscrubbed(home).unlink(missing_ok=True)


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
    """Blanks the prompts that started these sessions, and withdrawn ones. A later attempt has its own."""
    records = _records(writer, batch)
    queued: dict[str, list[dict[str, Any]]] = {}
    forgotten: list[dict[str, Any]] = []
    for stored, fields in records:
        if stored.type == "tasks_queued":
            for task in fields["tasks"]:
                queued.setdefault(task["id"], []).append(task)
                forgotten += [task] if (task.get("trial") or {}).get("source") in sessions else ()
        elif stored.type == "scored":
            for score in fields["scores"]:
                if score["session"] in sessions:
                    score.pop("note", None)
        elif stored.type == "task_started":
            tasks = queued.pop(fields["id"], [])
            forgotten += tasks if fields["session"] in sessions else ()
        elif stored.type == "tasks_withdrawn":
            forgotten += (task for name in fields["ids"] for task in queued.pop(name, ()))
        elif stored.type == "task_ended" and fields["session"] in sessions:
            fields["reason"] = PURGED
            fields.pop("patch", None)
    for task in forgotten:
        task["prompt"] = ""
        for key in ("check", "expected", "rubric", "labels"):
            task.pop(key, None)
        for key in ("later", "change", "answers"):
            (task.get("trial") or {}).pop(key, None)
    _write_back(writer, batch, records)


def _remove_files(home: Path, sessions: set[str]) -> None:
    for session in sessions:
        if (scratch := home / "scratch" / session).exists():
            shutil.rmtree(scratch)
    pruning.purge(checkpoints(home), sessions)
    # The report of a crash can quote what the session was working on.
    log = EngineFiles(home).log
    written = log.read_bytes() if log.exists() else b""
    ids = re.findall(f"(?=([0-9a-f]{{{SESSION_ID_LENGTH}}}))", written.decode("latin-1"))
    if not sessions.isdisjoint(ids):
        os.truncate(log, 0)

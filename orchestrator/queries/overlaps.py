"""Separates a session's file changes from those that other sessions made in the same folder meanwhile."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from orchestrator.files.repository import repositories
from orchestrator.model.changes import Change, Changes, is_under, unpacked
from orchestrator.queries.archive import Archive
from orchestrator.session import events as e
from orchestrator.session.files_state import Step
from orchestrator.session.fold import decode
from orchestrator.system.home import checkpoints

_TYPES = ("checkpoint_taken", "files_changed", "rewind_planned", "rewound")
_SLACK = 0.2
"""Seconds between looking at a file and recording the event."""
_MUCH_SHORTER = 4


class _WritePeriod(NamedTuple):
    """A period in which a session's step or rewind wrote files."""

    session: str
    directory: str
    began: float
    ended: float
    exact: bool
    changes: str
    rewind: bool = False


class OwnChanges(NamedTuple):
    parts: list[Changes]
    """A file that another session changed in the middle of the step appears in two parts."""
    disputed: dict[str, Change]
    """Changes made while commands of two sessions ran, so that either could have made them."""


class Overlaps:
    def __init__(self, archive: Archive, directory: str, steps: Sequence[Step]) -> None:
        self._reader, self._directory = archive.reader, directory
        self._changes = cache(self._read)
        commands = [step for step in steps if not step.before.exact]
        sessions = {step.session for step in commands}
        if commands:
            since = min(step.began for step in commands) - _SLACK
            for repository in repositories(checkpoints(archive.home)):
                other = repository.directory
                if other and (is_under(other, directory) or is_under(directory, other)):
                    sessions.update(it.owner.session for it in repository.kept() if it.since >= since - 1)
        self._periods = sorted(
            (it for each in sessions for it in self._periods_of(each)), key=lambda it: it.ended
        )

    def own(self, step: Step, changes: Changes, ours: Sequence[str]) -> OwnChanges:
        """Returns the step's own changes. Overlaps among the sessions in `ours` are not disputed."""
        parts, disputed = [dict(changes)], {}
        for other in () if step.before.exact else self._periods:
            apart = other.ended < step.began - _SLACK or other.began > step.ended
            if apart or (other.session == step.session and not other.rewind):
                continue
            # The shorter of two commands is the likelier to have made a change that both saw.
            theirs = other.exact or _MUCH_SHORTER * (other.ended - other.began) < step.ended - step.began
            mine = _MUCH_SHORTER * (step.ended - step.began) < other.ended - other.began
            if not theirs and (mine or other.session in ours):
                continue
            for path, change in self._changes(other).items():
                last = next((part for part in reversed(parts) if path in part), None)
                if last is None or change.old == change.new or not _inside(change, last[path], step, other):
                    continue
                whole = last.pop(path)
                if not theirs:
                    disputed[path] = whole
                    continue
                if whole.old != change.old:
                    last[path] = whole._replace(new=change.old)
                if whole.new != change.new:
                    after = next(n for n, part in enumerate(parts) if part is last) + 1
                    parts += [{}] if after == len(parts) else []
                    parts[after][path] = whole._replace(old=change.new)
        return OwnChanges([part for part in parts if part], disputed)

    def _periods_of(self, session: str) -> Iterator[_WritePeriod]:
        before: e.CheckpointTaken | None = None
        planned, began = "", 0.0
        for stored in self._reader.scan(session, _TYPES):
            match decode(stored):
                case e.CheckpointTaken() as taken:
                    before, began = taken, stored.at
                case e.FilesChanged(changes=changes) if before:
                    # Anyone could have made a change seen while a background job ran.
                    if changes and not before.background:
                        yield _WritePeriod(session, before.directory, began, stored.at, before.exact, changes)
                case e.RewindPlanned(changes=planned):
                    began = stored.at
                case e.Rewound() if planned and before:
                    yield _WritePeriod(
                        session, before.directory, began, stored.at, True, planned, rewind=True
                    )
                    planned = ""

    def _read(self, period: _WritePeriod) -> Changes:
        """Returns its changes, with paths relative to this directory."""
        found = unpacked(self._reader.blob(period.changes))
        if period.directory == self._directory:
            return found
        return {
            os.path.relpath(f"{period.directory}/{path}", self._directory) + "/" * path.endswith("/"): change
            for path, change in found.items()
        }


def _inside(change: Change, whole: Change, step: Step, other: _WritePeriod) -> bool:
    """Returns whether `change` happened during `whole`, and not just before or after it."""
    within = step.began <= other.began and other.ended <= step.ended
    return within or (change.new != whole.old and change.old != whole.new)

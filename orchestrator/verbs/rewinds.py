"""Taking back files, conversation or both."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.files import restoring
from orchestrator.model.changes import unpacked
from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.model.text import visible
from orchestrator.queries.changes import Work, not_covered, work_of
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session import rewinding
from orchestrator.session.fold import decode
from orchestrator.verbs.changes import ChangedFile, changed_files, repository_of, time_of
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.sessions import command
from orchestrator.verbs.verb import SessionWrite


@dataclass(frozen=True)
class Rewound:
    session: str
    to: int
    """The event after which everything was taken back."""
    conversation: bool
    files: list[ChangedFile] = field(default_factory=list)
    """What the rewind does to each."""
    collisions: list[str] = field(default_factory=list)
    """Files in which it overwrites later edits. Without force, only a dry run has any."""
    left: list[str] = field(default_factory=list)
    """Files that could not be written, or that changed again meanwhile."""
    not_covered: list[str] = field(default_factory=list)


class Rewind(SessionWrite):
    """Takes back the last turn, unless `turns` or `to` says more."""

    turns: int | None = None
    to: int | None = None
    files: bool = True
    conversation: bool = True
    dry_run: bool = False
    force: bool = False
    undo: bool = False
    """Take back the last rewind instead."""

    def handle(self, connection: Connection) -> Rewound:
        if self.turns is not None and self.to is not None:
            raise BadInput("Give a number of turns or an event, and not both.")
        if not (self.files or self.conversation):
            raise BadInput("That leaves out both the files and the conversation.")
        if self.undo and (self.turns, self.to, self.files, self.conversation) != (None, None, True, True):
            raise BadInput("An undo takes back the whole of the last rewind, and has no other choices.")
        session = connection.archive.resolve(self.session)
        sent = connection.named(command(session, c.Rewind(rewind=e.RewindStarted(to=0), seen=0)))
        if connection.repeated and (outcome := connection.outcome(sent)):
            return _result(connection, session, outcome["after"])
        work = work_of(connection.archive, session)
        state = work.family[0]
        for each in work.family:
            if each is state or (self.files and each.setup.cwd == state.setup.cwd):
                rewinding.require_still(each)
        order, gaps = (
            (rewinding.undo_of(state, self.force), []) if self.undo else self._order(connection, work)
        )
        if self.dry_run:
            return replace(_preview(connection, work, order), not_covered=gaps)
        sent = command(session, c.Rewind(rewind=order, seen=state.seq))._replace(id=sent.id)
        with connection.link.watch([session]) as watch:
            connection.post([sent], fallback_env=connection.env)
            outcome = connection.until(watch, session, lambda: connection.outcome(sent))
        return replace(_result(connection, session, outcome["after"]), not_covered=gaps)

    def _order(self, connection: Connection, work: Work) -> tuple[e.RewindStarted, list[str]]:
        state = work.family[0]
        to = self.to
        if to is None:
            to = rewinding.point_before(state, 1 if self.turns is None else self.turns)
        safe = rewinding.landing(state, to)
        to = safe if self.conversation else to
        at = time_of(connection, work, to + 1 if self.to is None else to)
        steps = [step for step in work.after(to, at) if step.after.changes]
        if not self.files:
            kept = sorted({path for step in steps for path in step.after.paths})
            return e.RewindStarted(to=to, kept=tuple(kept[: rewinding.PATHS_NAMED])), []
        order = e.RewindStarted(
            to=to,
            conversation=self.conversation,
            steps=tuple(step.ref for step in steps),
            changes=tuple(step.after.changes or "" for step in steps),
            force=self.force,
        )
        return order, not_covered(work, to, at)


def _preview(connection: Connection, work: Work, order: e.RewindStarted) -> Rewound:
    found = Rewound(work.family[0].id, order.to, order.conversation)
    if not order.changes:
        return found
    steps = [unpacked(connection.archive.reader.blob(name)) for name in order.changes]
    plan = restoring.plan(repository_of(connection, work), Path(work.directory), found.session, steps)
    return replace(found, files=changed_files(plan.changes), collisions=[*map(visible, plan.collisions)])


def _result(connection: Connection, session: str, after: int) -> Rewound:
    reader = connection.archive.reader

    def look() -> Rewound | None:
        files, collisions = list[ChangedFile](), list[str]()
        for event in map(decode, reader.events(session, after)):
            match event:
                case e.RewindPlanned():
                    files, collisions = (
                        changed_files(unpacked(reader.blob(event.changes))),
                        [*event.collisions],
                    )
                case e.RewindFailed(reason=reason, collisions=()):
                    raise SegueError(reason)
                case e.RewindFailed(reason=reason):
                    raise SegueError(reason, Remedy("force_rewind"), code="conflict")
                case e.Rewound():
                    files = [file for file in files if file.path not in event.left]
                    return Rewound(session, event.to, event.conversation, files, collisions, [*event.left])
        connection.require_progress(session)
        return None

    with connection.link.watch([session]) as watch:
        return connection.until(watch, session, look)

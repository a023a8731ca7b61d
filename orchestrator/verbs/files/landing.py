"""The `Land` verb is a merge queue: it has each piece of work land in turn, and says what was held."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.files.git_config import run_by_hooks
from orchestrator.files.landing import Destination
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.patches import FileStat
from orchestrator.model.work import Work
from orchestrator.session import commands as c
from orchestrator.session.events import LandingStarted
from orchestrator.session.landing import not_merged
from orchestrator.session.rewinding import named
from orchestrator.session.state import State
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.pieces import Piece, pieces_of, work_of
from orchestrator.verbs.files.review import flags
from orchestrator.verbs.run.approver import identify_approver
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.run.follow import Result, current_result
from orchestrator.verbs.verb import Request, Update

_EARLIER_CHECKS = 20
"""A piece must also pass this many checks of those that landed before it."""


@dataclass(frozen=True)
class Held:
    id: str
    reason: str


@dataclass(frozen=True)
class Landing:
    landed: list[str] = field(default_factory=list)
    """With those that an earlier call landed."""
    held: list[Held] = field(default_factory=list)
    skipped: list[Held] = field(default_factory=list)
    """The pieces that have nothing to land, or were rejected."""
    undone: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class LandingBegan(Update):
    id: str
    sent_back: bool = False


class Land(Request):
    """Landing again is harmless, so after a kill the same call goes on where the last one stopped."""

    target: str
    """A session or a batch."""
    only: tuple[str, ...] = ()
    """These pieces, even if they failed or were rejected."""
    check: str | None = None
    """In place of the tasks' own checks."""
    branch: str = ""
    resolve: bool = False
    dry_run: bool = False
    undo: bool = False

    def handle(self, connection: Connection) -> Landing:
        if self.undo and (self.check or self.branch or self.resolve):
            raise BadInput("An undo takes back what has landed, and takes no check, branch or `resolve`.")
        if self.check is not None and not self.check.strip():
            raise BadInput("The check is blank.")
        pieces = pieces_of(connection.archive, self.target, self.only)
        started = [connection.archive.state(piece.session) for piece in pieces if piece.session]
        if started and not any(it.in_worktree or it.setup.worktree or not it.seq for it in started):
            raise BadInput(
                f"`{self.target}` had no worktree, so its changes are in the directory already.",
                "`segue diff` shows a session's.",
            )
        if not self.dry_run:
            identify_approver(connection)  # A confined agent must not land its own work.
        queue = _Queue(self, connection)
        if self.undo:
            queue.undo(pieces)
        else:
            queue.land(pieces)
        return queue.done


class _Queue:
    def __init__(self, order: Land, connection: Connection) -> None:
        self._order, self._connection, self.done = order, connection, Landing()
        self._checks: dict[tuple[str, str], None] = {}
        """Those of the pieces that have landed, each with its directory."""
        self._trees: dict[Path, str] = {}
        """In a dry run, what each repository would hold by now."""
        self._unchecked = 0

    def land(self, pieces: Sequence[Piece]) -> None:
        done, order = self.done, self._order
        states = {piece: self._settled(piece.session) for piece in pieces if piece.session}
        for directory in {it.came_from for it in states.values() if it.in_worktree}:
            asyncio.run(Destination.of(Path(directory), self._connection.env, order.branch))
        for state in states.values():
            if any(it.branch == order.branch for it in state.work.landed):
                self._note_check(state)
        mendable = [piece for piece in pieces if self._try(piece, states.get(piece))]
        # One at a time, so that each is mended on the very base that it then lands on.
        for piece in mendable if order.resolve and not order.dry_run else ():
            done.held.remove(next(it for it in done.held if it.id == piece.id))
            self._try(piece, self._settled(states[piece].id), resolve=True)
        if self._unchecked:
            done.notes.append("No check was run on the merged result. `--check COMMAND` runs one.")
        elif order.dry_run and done.landed:
            done.notes.append("A dry run finds conflicts, and runs no check.")

    def _try(self, piece: Piece, state: State | None, resolve: bool = False) -> bool:
        """Returns whether the agent could mend what holds it."""
        try:
            if state is None or not (work := self._ready(piece, state)):
                if state is None:
                    self.done.held.append(Held(piece.id, "It has not run."))
                return False
            reason = self._predict(state, work) if self._order.dry_run else self._merge(piece, state, resolve)
        except BadInput as error:
            self.done.held.append(Held(piece.id, error.reason))
            return False
        if reason is None:
            return self._try(piece, self._settled(state.id))
        if reason:
            self.done.held.append(Held(piece.id, reason))
        else:
            self._landed(piece, state, work)
        return bool(reason)

    def _ready(self, piece: Piece, state: State) -> Work | None:
        """Returns what there is to land, or else reports the piece. Raises BadInput for one that is held."""
        done, verdict = self.done, state.work.review and state.work.review.verdict
        if state.turn or not state.seq or not state.safe:
            raise BadInput(
                "It waits for an answer from you." if state.status == "waiting" else "It is still running."
            )
        if verdict == "rejected" and not self._order.only:
            done.skipped.append(Held(piece.id, "It was rejected in review."))
            return None
        whole = self._work(state) if state.in_worktree else Work(base="", tree="")
        work = state.work.still_to_land(whole, self._order.branch)
        if work.base == work.tree != whole.base:
            done.landed.append(piece.id)
            return None
        ended, wanted = state.ended, verdict == "accepted" or self._order.only
        if ended and ended.outcome != "done" and not wanted:
            raise BadInput(f"It did not finish: {ended.reason or ended.outcome}")
        if work.base == work.tree:
            done.skipped.append(Held(piece.id, "It changed nothing."))
            return None
        parent = None if self._order.branch else state.setup.parent
        if parent and not_merged(self._connection.archive.state(parent), state.id, whole).base == whole.tree:
            done.skipped.append(Held(piece.id, "Its parent has taken it in."))
            return None
        return work

    def _work(self, state: State) -> Work:
        try:
            return work_of(self._connection, state)
        except SegueError as error:
            raise BadInput(str(error)) from None

    def _predict(self, state: State, work: Work) -> str:
        async def predict() -> list[str]:
            to = await Destination.of(Path(state.came_from), self._connection.env, self._order.branch)
            merged = await to.merge(work, onto := self._trees.get(to.top) or await to.tree())
            self._trees[to.top] = onto if merged.conflicts else merged.tree
            return merged.conflicts

        conflicts = asyncio.run(predict())
        return f"It conflicts with what is there by then, in {named(conflicts)}." if conflicts else ""

    def _merge(self, piece: Piece, state: State, resolve: bool) -> str | None:
        """Returns why it is held, which is empty if it landed. None means that its agent has had it back."""
        order, connection = self._order, self._connection
        earlier = [check for directory, check in self._checks if directory == state.came_from]
        checks = [state.setup.check, *earlier[-_EARLIER_CHECKS:]]
        if order.check:
            checks = [Keys(state.setup.team, connection.env).scrub(order.check)]
        started = LandingStarted(
            branch=order.branch, checks=tuple(dict.fromkeys(filter(None, checks))), resolve=resolve
        )
        connection.tell(LandingBegan(id=piece.id, sent_back=resolve))
        ended = self._run(state.id, started).work.ended
        assert ended
        self._unchecked += ended.outcome == "landed" and not started.checks
        return None if ended.outcome == "sent_back" else ended.reason

    def _landed(self, piece: Piece, state: State, work: Work) -> None:
        self.done.landed.append(piece.id)
        self._note_check(state)
        destination = asyncio.run(Destination.of(Path(state.came_from), self._connection.env))
        files = [
            FileStat(path, it.kind) for path, it in destination.trees.changes(work.base, work.tree).items()
        ]
        if "deleted_tests" in flags(state, work, files):
            self.done.notes.append(f"{piece.id} deletes tests.")
        if hooked := run_by_hooks(destination.top, [it.path for it in files], self._connection.env):
            self.done.notes.append(
                f"{piece.id} changes what your git hooks run: {named(hooked)}. Read that first."
            )

    def _note_check(self, state: State) -> None:
        if state.setup.check:
            self._checks[state.came_from, state.setup.check] = None

    def undo(self, pieces: Sequence[Piece]) -> None:
        states = {piece.id: self._settled(piece.session) for piece in pieces if piece.session}
        landings = sorted((it.at, id) for id, state in states.items() for it in state.work.landed)
        if not landings:
            raise BadInput(f"Nothing of `{self._order.target}` has landed.")
        for _, id in reversed(landings):
            try:
                ended = (
                    None
                    if self._order.dry_run
                    else self._run(states[id].id, LandingStarted(undo=True)).work.ended
                )
                reason = ended.reason if ended else ""
            except BadInput as error:
                reason = error.reason
            if reason:
                self.done.held.append(Held(id, reason))
            elif id not in self.done.undone:
                self.done.undone.append(id)

    def _run(self, session: str, started: LandingStarted) -> State:
        connection = self._connection
        order = command(session, c.Land(landing=started))
        connection.apply([order], connection.env_for(session), connection.env)
        return self._wait(session)

    def _settled(self, session: str) -> State:
        """Lets a landing that was cut short end, and a turn that it began."""
        state = self._connection.archive.state(session)
        mending = state.turn and state.work.ended and state.work.ended.outcome == "sent_back"
        if self._order.dry_run or not (state.work.landing or mending):
            return state
        connection = self._connection
        connection.post([command(session, c.Resume())], connection.env_for(session), connection.env)
        return self._wait(session)

    def _wait(self, session: str) -> State:
        archive = self._connection.archive

        def look() -> Result | None:
            return current_result(archive, session)

        with self._connection.link.watch([session]) as watch:
            self._connection.until(watch, session, look)
        return archive.state(session)

"""The `Land` verb is a merge queue: it has each piece of work land in turn, and says what was held."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.files.git_config import run_by_hooks
from orchestrator.files.landing import Destination, InTheWay
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.patches import FileStat
from orchestrator.model.work import Work
from orchestrator.session import commands as c
from orchestrator.session.events import LandingEnded, LandingStarted
from orchestrator.session.landing import not_merged
from orchestrator.session.rewinding import named
from orchestrator.session.state import State
from orchestrator.session.work_state import Landed
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.pieces import WorkPiece, ignored_in, pieces_of, work_of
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
class LandingReport:
    landed: list[str] = field(default_factory=list)
    """With those in `earlier`, which another call landed."""
    earlier: list[str] = field(default_factory=list)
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
    seen: dict[str, str] = {}
    """The tree that the user saw of each piece. One that has another by its turn is held."""
    check: str | None = None
    """In place of the tasks' own checks."""
    branch: str = ""
    resolve: bool = False
    dry_run: bool = False
    undo: bool = False

    def handle(self, connection: Connection) -> LandingReport:
        if self.undo and (self.check or self.resolve):
            raise BadInput("An undo takes back what has landed, and takes no check or `resolve`.")
        if self.check is not None and not self.check.strip():
            raise BadInput("The check is blank.")
        pieces = pieces_of(connection.archive, self.target, self.only)
        started = [piece.session for piece in pieces if piece.session]
        states = map(connection.archive.state, started)
        if started and not any(it.in_worktree or it.setup.worktree or not it.seq for it in states):
            raise BadInput(
                f"`{self.target}` has no worktree, so there is nothing to land.",
                "`segue diff` shows what a session changed in its own directory.",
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
        self._order, self._connection, self.done = order, connection, LandingReport()
        self._checks: dict[tuple[str, str], None] = {}
        """Those of the pieces that have landed, each with its directory."""
        self._destinations: dict[str, Destination] = {}
        self._trees: dict[Path, str] = {}
        """In a dry run, what each repository would hold by now."""
        self._unchecked, self._seen = 0, dict(order.seen)
        self._mendable: list[WorkPiece] = []

    def land(self, pieces: Sequence[WorkPiece]) -> None:
        done, order = self.done, self._order
        states = {piece: self._settled(piece.session) for piece in pieces if piece.session}
        for state in states.values():
            if state.in_worktree:
                self._destination(state.came_from)
            if state.work.landed_on(order.branch):
                self._note_check(state)
        for piece in pieces:
            self._try(piece, states.get(piece))
        # One at a time, so that each is mended on the very base that it then lands on.
        for piece in [*self._mendable] if order.resolve else ():
            done.held.remove(next(it for it in done.held if it.id == piece.id))
            self._try(piece, self._settled(states[piece].id), resolve=True)
        if self._mendable and not order.resolve:
            done.notes.append("`--resolve` sends what conflicts or fails back to the agent that wrote it.")
        if self._unchecked:
            done.notes.append("No check was run on the merged result. `--check COMMAND` runs one.")
        elif order.dry_run and done.landed:
            done.notes.append("A dry run finds conflicts, and runs no check.")

    def _destination(self, directory: str) -> Destination:
        if directory not in self._destinations:
            found = Destination.of(Path(directory), self._connection.env, self._order.branch)
            self._destinations[directory] = asyncio.run(found)
        return self._destinations[directory]

    def _try(self, piece: WorkPiece, state: State | None, resolve: bool = False) -> None:
        try:
            if state is None:
                raise BadInput("It has not run.")
            if not (ready := self._ready(piece, state)):
                return None
            work, again = ready
            if self._order.dry_run:
                asyncio.run(self._predict(self._destination(state.came_from), work))
            elif (ended := self._merge(piece, state, resolve, again)).outcome == "sent_back":
                return self._try(piece, self._settled(state.id))
            elif ended.outcome == "held":
                self._mendable += [piece] * ended.mendable
                raise BadInput(ended.reason)
        except (BadInput, InTheWay) as error:
            self.done.held.append(Held(piece.id, error.reason))
        else:
            self._landed(piece, state, work)

    def _ready(self, piece: WorkPiece, state: State) -> tuple[Work, bool] | None:
        """Returns what there is to land and whether it lands again, or else reports the piece."""
        done, order = self.done, self._order
        verdict = state.work.review and state.work.review.verdict
        if state.turn or not state.seq or not state.safe:
            waits = state.status == "waiting"
            raise BadInput("It waits for an answer from you." if waits else "It is still running.")
        if verdict == "rejected" and not order.only:
            done.skipped.append(Held(piece.id, "It was rejected in review."))
            return None
        whole = self._work(state) if state.in_worktree else Work(base="", tree="")
        if self._seen.pop(piece.id, whole.tree) != whole.tree:  # With `resolve`, it then changes on request.
            raise BadInput("It has changed since the preview. Review it again.")
        work, earlier = state.work.still_to_land(whole, order.branch), state.work.landed_on(order.branch)
        again = bool(earlier) and asyncio.run(_taken_out(self._destination(state.came_from), earlier[-1]))
        if again and (order.only or order.branch):
            return whole, True
        if work.base == work.tree != whole.base:
            if again:
                why = (
                    f"It has landed, and some of it was taken out since. `--only {piece.id}` lands it again."
                )
                done.skipped.append(Held(piece.id, why))
            else:
                done.landed.append(piece.id)
                done.earlier.append(piece.id)
            return None
        if (ended := state.ended) and ended.outcome != "done" and not (verdict == "accepted" or order.only):
            raise BadInput(f"It did not finish: {ended.reason or ended.outcome}")
        self._note_ignored(piece, state)
        if work.base == work.tree:
            done.skipped.append(Held(piece.id, "It changed nothing."))
            return None
        parent = None if order.branch else state.setup.parent
        if parent and not_merged(self._connection.archive.state(parent), state.id, whole).base == whole.tree:
            done.skipped.append(Held(piece.id, "Its parent has taken it in."))
            return None
        for part in state.work.in_base:
            if all(it.planned.work != part for it in earlier):
                asyncio.run(_require_part(self._destination(state.came_from), part))
        return work, False

    def _note_ignored(self, piece: WorkPiece, state: State) -> None:
        if ignored := ignored_in(self._connection, state):
            note = (
                f"Git ignores these files of {piece.id}, so they stay in {state.setup.cwd}: {named(ignored)}."
            )
            self.done.notes.extend([note] * (note not in self.done.notes))

    def _work(self, state: State) -> Work:
        try:
            return work_of(self._connection, state)
        except SegueError as error:
            raise BadInput(str(error)) from None

    async def _predict(self, to: Destination, work: Work) -> None:
        merged = await to.merge(work, onto := self._trees.get(to.top) or await to.tree())
        if merged.conflicts:
            raise BadInput(f"It conflicts with what is there by then, in {named(merged.conflicts)}.")
        added = (
            []
            if to.branch
            else [path for path, it in to.trees.changes(onto, merged.tree).items() if not it.old]
        )
        if ignored := [path for path in added if (to.top / path).is_file()]:
            raise InTheWay(ignored, unseen=True)
        self._trees[to.top] = merged.tree

    def _merge(self, piece: WorkPiece, state: State, resolve: bool, again: bool) -> LandingEnded:
        order, connection = self._order, self._connection
        earlier = [check for directory, check in self._checks if directory == state.came_from]
        checks = tuple(dict.fromkeys(filter(None, [self._check_of(state), *earlier[-_EARLIER_CHECKS:]])))
        if order.check:
            checks = (Keys(state.setup.team, connection.env).scrub(order.check),)
        connection.tell(LandingBegan(id=piece.id, sent_back=resolve))
        ended = self._run(
            state.id, LandingStarted(branch=order.branch, checks=checks, resolve=resolve, again=again)
        )
        self._unchecked += ended.outcome == "landed" and not checks
        return ended

    def _landed(self, piece: WorkPiece, state: State, work: Work) -> None:
        self.done.landed.append(piece.id)
        self._note_check(state)
        destination = self._destination(state.came_from)
        files = [
            FileStat(path, it.kind) for path, it in destination.trees.changes(work.base, work.tree).items()
        ]
        if "deleted_tests" in flags(state, work, files):
            self.done.notes.append(f"{piece.id} deletes tests.")
        if hooked := run_by_hooks(destination.top, [it.path for it in files], self._connection.env):
            self.done.notes.append(
                f"{piece.id} changes what your git hooks run: {named(hooked)}. Read that first."
            )

    def _check_of(self, state: State) -> str | None:
        """A worker's work must pass its parent's check."""
        parent = state.setup.parent
        return state.setup.check or (parent and self._connection.archive.state(parent).setup.check)

    def _note_check(self, state: State) -> None:
        if state.setup.check:
            self._checks[state.came_from, state.setup.check] = None

    def undo(self, pieces: Sequence[WorkPiece]) -> None:
        states = {piece.id: self._settled(piece.session) for piece in pieces if piece.session}
        done, branch = self.done, self._order.branch
        landings = sorted(
            ((it, id) for id, state in states.items() for it in state.work.landed), key=lambda it: it[0].at
        )
        if not branch and landings and all(it.branch for it, _ in landings):
            branch = landings[-1][0].branch
        if not (chosen := [(it, id) for it, id in reversed(landings) if it.branch == branch]):
            raise BadInput(f"Nothing of `{self._order.target}` has landed{f' on {branch}' * bool(branch)}.")
        for _, id in chosen:
            try:
                due = not (self._order.dry_run or any(it.id == id for it in done.held))
                if due and (
                    reason := self._run(states[id].id, LandingStarted(undo=True, branch=branch)).reason
                ):
                    raise BadInput(reason)
            except BadInput as error:
                done.held.append(Held(id, error.reason))
        held = {it.id for it in done.held}
        done.undone.extend(dict.fromkeys(id for _, id in chosen if id not in held))
        if branch and done.undone:
            done.notes.append(
                f"That is on the branch {branch}, which was at {chosen[0][0].planned.new[:12]}."
            )

    def _run(self, session: str, started: LandingStarted) -> LandingEnded:
        connection = self._connection
        order = command(session, c.Land(landing=started))
        connection.apply([order], connection.env_for(session), connection.env)
        ended = self._wait(session).work.ended
        assert ended
        return ended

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


async def _taken_out(destination: Destination, landed: Landed) -> bool:
    """Whether the branch or the files have lost what landed there. A later edit to its lines is no loss."""
    if destination.branch:
        return bool(landed.planned.new) and not await destination.has_commit(landed.planned.new)
    try:
        merged = await destination.merge(landed.planned.work, onto := await destination.tree())
    except SegueError:
        return False
    return merged.tree != onto and not merged.conflicts


async def _require_part(destination: Destination, part: Work) -> None:
    """The work no longer has this part, and must not land without it."""
    if (await destination.merge(part, onto := await destination.tree())).tree != onto:
        raise BadInput(
            "It was resolved on top of its first part, which is not there. "
            f"`git diff --binary {part.base[:12]} {part.tree[:12]} | git apply` brings that back."
        )

"""These verbs show what each piece of parallel work changed, with flags, and record a verdict."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Literal

from orchestrator.config.keys import Keys
from orchestrator.files.clean_patch import cleaned
from orchestrator.files.trees import Trees
from orchestrator.model.changes import TEST_FILE
from orchestrator.model.costs import total
from orchestrator.model.errors import SegueError
from orchestrator.model.patches import FilePatch, FileStat, files_of
from orchestrator.model.work import Work
from orchestrator.session import commands as c
from orchestrator.session.events import WorkReviewed
from orchestrator.session.state import State
from orchestrator.verbs.blockers import family
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import ReadDiff
from orchestrator.verbs.files.pieces import WorkPiece, ignored_in, pieces_of, work_of
from orchestrator.verbs.run.approver import identify_approver
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.verb import Data, Request, SessionWrite

Flag = Literal[
    "changed_nothing",
    "ended_on_question",
    "edited_tests",
    "deleted_tests",
    "failed_check",
    "changed_after_check",
]
_QUESTION = re.compile(r"(?m)[?？؟][*_)\"'`]*(?:$| )")


@dataclass(frozen=True)
class ReviewedPiece:
    id: str
    session: str | None
    status: Literal["done", "failed", "running", "waiting", "queued"]
    reason: str = ""
    files: list[FileStat] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    overlaps: list[str] = field(default_factory=list)
    """The other pieces that change the same lines, or adjacent ones."""
    ignored: list[str] = field(default_factory=list)
    """What it made that git ignores, and that therefore does not land."""
    reply: str = ""
    cost_usd: float | None = 0
    verdict: Literal["accepted", "rejected"] | None = None
    landing: Literal["landed", "held"] | None = None
    worktree: bool = False
    """Without one, its changes are in the directory already."""


class ReviewReport(Data):
    tasks: list[ReviewedPiece]
    patches: dict[str, bytes] = {}
    trees: dict[str, str] = {}
    """What each worktree holds, for `Land.seen`."""


class ReadReview(Request):
    target: str
    """A session or a batch."""
    only: tuple[str, ...] = ()
    patches: bool = False

    def handle(self, connection: Connection) -> ReviewReport:
        rows, patches, trees = list[ReviewedPiece](), dict[str, bytes](), dict[str, str]()
        by_file = defaultdict[tuple[str, str], list[tuple[ReviewedPiece, FilePatch]]](list)
        for piece in pieces_of(connection.archive, self.target, self.only):
            row, work, patch, directory = _examined(connection, piece)
            rows.append(row)
            trees |= {row.id: work.tree} if work else {}
            patches |= {row.id: patch} if self.patches else {}
            for path, file in files_of(patch).items():
                by_file[directory, path].append((row, file))
        for edits in by_file.values():
            for (one, its), (other, others) in combinations(edits, 2):
                if its.overlaps(others) and other.id not in one.overlaps:
                    one.overlaps.append(other.id)
                    other.overlaps.append(one.id)
        return ReviewReport(tasks=rows, patches=patches, trees=trees)


def _examined(connection: Connection, piece: WorkPiece) -> tuple[ReviewedPiece, Work | None, bytes, str]:
    """Also returns its work, its patch, and the repository that this is for."""
    archive = connection.archive
    if not (piece.session and (state := archive.state(piece.session)).seq):
        return ReviewedPiece(*piece, "queued"), None, b"", ""
    info, done = archive.info(state.id), not state.ended or state.ended.outcome == "done"
    row = ReviewedPiece(
        *piece,
        status=info.status if info.status in ("running", "waiting") else "done" if done else "failed",
        reason=info.reason,
        reply=state.conversation.reply,
        cost_usd=total(each.cost for each in family(archive, state.id)),
        verdict=state.work.review.verdict if state.work.review else None,
        worktree=state.in_worktree,
        ignored=ignored_in(connection, state),
    )
    try:
        work, patch, directory = _changes(connection, state)
    except SegueError as error:
        return replace(row, reason=str(error)), None, b"", ""
    files = [it.stat for it in files_of(patch).values()]
    last = state.work.ended
    if state.files.unrecorded and not work:
        row = replace(row, reason=row.reason or "No checkpoint has some of its changes.")
    if work and state.work.landed and state.work.landed[-1].planned.work.tree == work.tree:
        row = replace(row, landing="landed")
    elif last and last.outcome == "held":
        row = replace(row, landing="held", reason=row.reason or last.reason)
    return replace(row, files=files, flags=[*flags(state, work, files)]), work, patch, directory


def _changes(connection: Connection, state: State) -> tuple[Work | None, bytes, str]:
    if not state.in_worktree:
        return None, ReadDiff(session=state.id).handle(connection).patch, state.setup.cwd
    work, trees = work_of(connection, state), Trees.at(Path(state.came_from))
    keys = Keys(state.setup.team, connection.env, folders=[state.came_from, state.setup.cwd])
    return work, cleaned(trees.patch(work.base, work.tree), keys, trees)[0], str(trees.path)


def flags(state: State, work: Work | None, files: list[FileStat]) -> Iterator[Flag]:
    tests, check = {it.change for it in files if TEST_FILE.search(it.path)}, state.work.check
    asks = any(call.asked and call.asked[1].question for call in state.approvals)
    if not (files or state.turn or (state.files.unrecorded and not work)):
        yield "changed_nothing"
    if asks or (not state.turn and _QUESTION.search(state.conversation.reply.strip().rpartition("\n\n")[2])):
        yield "ended_on_question"
    if "modified" in tests:
        yield "edited_tests"
    if "deleted" in tests:
        yield "deleted_tests"
    if check and not check.passed:
        yield "failed_check"
    if check and check.work and work and check.work.tree != work.tree:
        yield "changed_after_check"


class GiveVerdict(SessionWrite):
    """`land` takes accepted work even if its task failed, and leaves rejected work out."""

    verdict: Literal["accepted", "rejected"]

    def handle(self, connection: Connection) -> None:
        identify_approver(connection)
        session = connection.archive.resolve(self.session)
        order = c.Review(reviewed=WorkReviewed(verdict=self.verdict))
        connection.apply([command(session, order)], fallback_env=connection.env)

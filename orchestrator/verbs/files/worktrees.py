"""The `CleanWorktrees` verb removes the git worktrees of sessions that have finished."""

import asyncio
from pathlib import Path

from orchestrator.files import worktree
from orchestrator.files.trees import Trees
from orchestrator.model.errors import SegueError
from orchestrator.model.listing import Info
from orchestrator.session.rewinding import named
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.pieces import ignored_in
from orchestrator.verbs.verb import Data, Request


class Worktree(Data):
    session: str
    path: str
    kept: str
    """Why it was not removed, or else empty."""


class CleanWorktrees(Request):
    """Removes a worktree only if the log has a patch of all its changes."""

    force: bool = False
    """Also remove those with other changes."""
    dry_run: bool = False

    def handle(self, connection: Connection) -> list[Worktree]:
        users: dict[Path, list[Info]] = {}
        folders = {path.resolve(): path.parent.name for path in connection.home.glob("scratch/*/worktree")}
        for _, info in connection.archive.tree() if folders else ():
            for folder in folders.keys() & {Path(info.cwd), *Path(info.cwd).parents}:
                users.setdefault(folder, []).append(info)
        found = []
        for folder, session in sorted(folders.items()):
            kept = self._clean(connection, session, folder, users.get(folder, []))
            found.append(Worktree(session=session, path=str(folder), kept=kept))
        return found

    def _clean(self, connection: Connection, session: str, folder: Path, users: list[Info]) -> str:
        if not users or any(info.due or info.status in ("running", "waiting") for info in users):
            return "A session is running in it."
        try:
            if not (self.force or _is_on_record(connection, session, folder)):
                return "It has changes that the log has no patch for."
            if not self.force and (ignored := ignored_in(connection, connection.archive.state(session))):
                return f"It has files that git ignores, and so no patch has: {named(ignored)}."
            if not self.dry_run:
                asyncio.run(worktree.remove(folder, connection.env))
        except SegueError as error:
            return str(error)
        return ""


def _is_on_record(connection: Connection, session: str, folder: Path) -> bool:
    state = connection.archive.state(session)
    work = asyncio.run(worktree.work_in(folder, connection.env, recorded := state.work.latest))
    if work.base == work.tree or (recorded and recorded.tree == work.tree):
        return True
    patch = state.ended and state.ended.patch  # Earlier releases recorded only this.
    return bool(
        patch and connection.archive.reader.blob(patch) == Trees.at(folder).patch(work.base, work.tree)
    )

"""A recording's tool calls, run again in a copy of its files."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.files import restoring
from orchestrator.files.sandbox.confinement import Confinement
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.items import Call
from orchestrator.model.team import Permissions, Team
from orchestrator.model.tools import Note, Output, Place
from orchestrator.queries.changes import work_of
from orchestrator.session.events import CheckpointTaken
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.tools.toolbox import Toolbox
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import repository_of


class LiveTools:
    def __init__(self, connection: Connection, session: str, source: Path, scratch: Path) -> None:
        """`source` has the files that no checkpoint holds."""
        self._connection, self._session, self._source, self._scratch = connection, session, source, scratch
        self.copy = scratch.resolve() / "files"
        self.from_checkpoint = False
        self._toolboxes: dict[tuple[str, str], Toolbox] = {}
        self._sandbox: Confinement | None = None
        self._notes: list[tuple[str, Note]] = []
        self._seen: dict[tuple[str, str], str] = {}

    async def _make_copy(self, team: Team) -> None:
        connection, archive = self._connection, self._connection.archive
        work = work_of(archive, self._session)
        taken = [it for each in work.family for it in archive.reader.scan(each.id, ["checkpoint_taken"])]
        first = decode(min(taken, key=lambda stored: stored.at)) if taken else None
        self.copy.mkdir()
        try:
            if not (isinstance(first, CheckpointTaken) and first.commit):
                raise BadInput("There is no checkpoint.")
            restoring.lay_out(repository_of(connection, work), first.commit, self.copy)
            self.from_checkpoint = True
        except SegueError:
            shutil.copytree(self._source, self.copy, symlinks=True, dirs_exist_ok=True, ignore=self._own)
        hosts = team.network_allowlist
        self._sandbox = Confinement(self.copy, self._scratch / "tmp", connection.home, connection.env, hosts)
        try:
            await self._sandbox.open()
        except BadInput as error:
            raise BadInput(
                error.reason, "Without it the calls would have their real effects again."
            ) from None

    def _own(self, folder: str, names: list[str]) -> list[str]:
        """A worktree's `.git` leads to the real repository."""
        ours = (self._scratch.resolve(), self._connection.home.resolve())
        paths = (Path(folder, name) for name in names)
        return [it.name for it in paths if it.resolve() in ours or (it.name == ".git" and not it.is_dir())]

    def _toolbox(
        self, team: Team, state: State, env: Mapping[str, str], rules: Sequence[Permissions]
    ) -> Toolbox:
        session, agent = state.id, team.agents[state.setup.agent]

        async def notes(scope: str) -> list[Note]:
            return [
                note for owner, note in self._notes if note.scope == scope and (scope or owner == session)
            ]

        if (session, agent.name) not in self._toolboxes:
            place = Place(session, state.root, self.copy, env, self._scratch / session, notes, self._sandbox)
            place = replace(place, seen=lambda path: self._seen.get((session, path)))
            self._toolboxes[session, agent.name] = Toolbox(agent, place, rules, yolo=True)
        return self._toolboxes[session, agent.name]

    async def run(self, team: Team, state: State, call: Call, rules: Sequence[Permissions]) -> Output:
        if not self.copy.exists():
            await self._make_copy(team)
        keys = Keys(team, self._connection.env, folders=[str(self.copy), str(self._source)])
        moved = (
            call.arguments.replace(state.setup.cwd, str(self.copy))
            if state.setup.cwd != "/"
            else call.arguments
        )
        output = await self._toolbox(team, state, keys.env_without, rules).run(
            call.model_copy(update={"arguments": moved})
        )
        self._notes += [(state.id, note) for note in output.notes]
        self._seen |= {(state.id, path): digest for path, digest in output.seen.items()}
        return replace(output, text=keys.scrub(output.text))

    async def close(self) -> None:
        for toolbox in self._toolboxes.values():
            await toolbox.close()
        if self._sandbox:
            await self._sandbox.close()

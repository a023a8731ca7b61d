"""Runs a recording's tool calls again for `rerun --live-tools`, in a sandboxed copy of its files."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.config.env_files import secret_files
from orchestrator.files import restoring
from orchestrator.files.sandbox.confinement import Confinement
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.items import Call
from orchestrator.model.team import Team
from orchestrator.model.tools import Output
from orchestrator.queries.changes import session_steps
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.recorded import Recording
from orchestrator.session.events import CheckpointTaken
from orchestrator.session.fold import decode
from orchestrator.tools.toolbox import Toolbox
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import repository_of


@dataclass(frozen=True)
class ProgramResult:
    """A call to a Python tool, which only the caller's own program can run again."""

    session: str
    agent: str
    request: int
    call: Call
    text: str


class LiveTools:
    def __init__(self, connection: Connection, session: str, source: Path, scratch: Path) -> None:
        """`source` has the files if no checkpoint does."""
        self._connection, self._session, self._source, self._scratch = connection, session, source, scratch
        self.copy = scratch.resolve() / "files"
        self.notes: list[str] = []
        self.program_results: list[ProgramResult] = []
        self._toolboxes: dict[tuple[str, str], Toolbox] = {}
        self._sandbox: Confinement | None = None
        self._refusal: BadInput | None = None

    async def _make_copy(self, team: Team) -> None:
        connection, archive = self._connection, self._connection.archive
        work = session_steps(archive, self._session)
        taken = [it for each in work.family for it in archive.reader.scan(each.id, ["checkpoint_taken"])]
        first = decode(min(taken, key=lambda stored: stored.at)) if taken else None
        self.copy.mkdir()
        try:
            if not (isinstance(first, CheckpointTaken) and first.commit):
                raise BadInput("There is no checkpoint.")
            omitted = restoring.lay_out(repository_of(connection, work), first.commit, self.copy, git=True)
        except SegueError:
            self.notes.append(f"No checkpoint has the files, so the tools ran in a copy of {self._source}.")
            shutil.copytree(self._source, self.copy, symlinks=True, dirs_exist_ok=True, ignore=self._own)
        else:
            for path, why in omitted.items():
                if why == "dependencies" and (self._source / path).is_dir():
                    shutil.copytree(self._source / path, self.copy / path, symlinks=True, dirs_exist_ok=True)
                elif why != "cache":
                    self.notes.append(f"{path} is in no checkpoint, so the tools ran without it.")
        hosts = team.network_allowlist
        self._sandbox = Confinement(self.copy, self._scratch / "tmp", connection.home, connection.env, hosts)
        try:
            await self._sandbox.open()
        except BadInput as error:
            self._refusal = BadInput(
                error.reason, "Without it the calls would have their real effects again."
            )

    def _own(self, folder: str, names: list[str]) -> list[str]:
        """A worktree's `.git` leads to the real repository."""
        ours = (self._scratch.resolve(), self._connection.home.resolve())
        paths = (Path(folder, name) for name in names)
        return [it.name for it in paths if it.resolve() in ours or (it.name == ".git" and not it.is_dir())]

    async def run(self, recording: Recording, session: ActiveSession, call: Call, recorded: Output) -> Output:
        state, key = session.state, (session.state.id, session.state.setup.agent)
        if recorded.notes:  # A new todo or memory would get another random id.
            return recorded
        tool = await (await session.toolbox()).find(call.name)
        if not (tool and tool.in_program):
            if not self.copy.exists():
                assert state.setup.team
                await self._make_copy(state.setup.team)
            if self._refusal:
                raise self._refusal
            if key not in self._toolboxes:
                place = replace(session.place, cwd=self.copy, sandbox=self._sandbox)
                self._toolboxes[key] = Toolbox(state.agent, place, state.rules, yolo=True)
            tool = await self._toolboxes[key].find(call.name)
        if (
            tool
            and not tool.confined
            and (tool.writes or tool.mutates or tool.may_ask or (tool.in_program and not tool.free))
        ):
            self.notes.append(f"{call.name} was not run again, since the sandbox cannot contain its effects.")
            return recorded
        if tool and tool.in_program:
            self.program_results.append(ProgramResult(*key, state.requests.sent + 1, call, recorded.text))
            return recorded
        output = await self._toolboxes[key].run(recording.moved(call, self.copy))
        session.keys.refresh(read=map(str, secret_files(self.copy, fresh=True).env))
        return replace(output, text=output.text.replace(str(self.copy), recording.directories[-1]))

    async def close(self) -> None:
        for toolbox in self._toolboxes.values():
            await toolbox.close()
        if self._sandbox:
            await self._sandbox.close()
        if self._refusal:  # The runner took it for the failure of one turn.
            raise self._refusal

"""Runs a check on the files that a trial left, confined as the trial was."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from orchestrator.config.keys import Keys
from orchestrator.files.sandbox.confinement import Confinement, remove_temporary
from orchestrator.files.trial_copy import TrialCopy
from orchestrator.model.changes import is_under
from orchestrator.model.errors import SegueError
from orchestrator.model.team import Team
from orchestrator.model.text import utf8
from orchestrator.model.tools import Note, Place
from orchestrator.model.trial import Trial
from orchestrator.system.home import checkpoints
from orchestrator.system.process import Finished, shell_argv
from orchestrator.tools import launch
from orchestrator.verbs.experiments.graders import Check

SECONDS = 600
_REPLY_BYTES, _NOTE_LENGTH = 100_000, 300
_NOT_FOUND = 127


class CheckResult(NamedTuple):
    passed: bool
    note: str
    undone: list[str]
    """The trial's changes to the grader, which were taken back first."""


class Checker(NamedTuple):
    home: Path
    env: Mapping[str, str]
    team: Team
    """It names the keys to withhold, and the hosts that may be reached."""
    confined: bool
    seconds: float

    def run(self, check: Check, trial: Trial, reply: str) -> CheckResult:
        """It blocks. Raises SegueError if the check could not run, which says nothing of the trial."""
        copy = TrialCopy(trial, checkpoints(self.home))
        Path(trial.folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(Path(trial.folder, "check.lock"), mode=0o600):
            try:
                undone = copy.make(lambda path: check.undoes(path, os.path.lexists(copy.cwd / path)))
                for path in check.inside:
                    copy.bring(path)
                keys = Keys(self.team, self.env, folders=[str(copy.cwd), trial.files.origin])
                env = {**keys.env_without, "SEGUE_REPLY": _as_variable(reply)}
                env |= copy.environment(env)
                ran = asyncio.run(self._run(check, trial, copy, env))
            except OSError as error:
                raise SegueError(f"The check could not run: {error}") from None
            finally:
                copy.remove()
        output = trial.in_origin(keys.scrub(ran.text)).strip()
        if len(output) > 2 * _NOTE_LENGTH:  # Some programs give the cause first, and others last.
            output = f"{output[:_NOTE_LENGTH]} … {output[-_NOTE_LENGTH:]}"
        if ran.status == _NOT_FOUND and _lacks_its_program(check.command, env):
            raise SegueError(f"The check could not run: {output}")
        how = (
            f"did not end within {self.seconds:g} s" if ran.timed_out else f"exited with status {ran.status}"
        )
        passed = not (ran.status or ran.timed_out)
        undone = [path for path in undone if "__pycache__" not in path]
        return CheckResult(passed, "" if passed else f"The check {how}. {output}".strip(), undone)

    async def _run(self, check: Check, trial: Trial, copy: TrialCopy, env: Mapping[str, str]) -> Finished:
        async def no_notes(scope: str) -> list[Note]:
            return []

        folder, sandbox = Path(trial.folder), None
        if self.confined:
            shown, hidden = copy.sight()
            named = [Path(it) for it in (*check.graders, *check.others) if not is_under(it, check.origin)]
            sight = [*shown, *named], [it for it in hidden if it not in named]
            hosts = self.team.network_allowlist
            sandbox = Confinement(copy.cwd, folder / "check", self.home, env, hosts, (), *sight)
            await sandbox.open()
        place = Place(folder.name, folder.name, copy.cwd, env, folder, no_notes, sandbox)
        try:
            given = {**launch.inherited(place), "SEGUE_REPLY": env["SEGUE_REPLY"]}
            argv = shell_argv(trial.in_copy(check.command))
            return await launch.run(place, argv, env=given, timeout=self.seconds)
        finally:
            if sandbox:
                await sandbox.close()
                remove_temporary(folder / "check")


def _as_variable(reply: str) -> str:
    return utf8(reply.replace("\0", ""))[-_REPLY_BYTES:].decode(errors="ignore")


def _lacks_its_program(command: str, env: Mapping[str, str]) -> bool:
    """A path may be what the agent was to make, and then its absence is the agent's failure."""
    first = re.match(r"\s*([\w.+-]+)(\s|$)", command)
    simple = not re.search(r"[;&|(]", command)
    return bool(first and simple and not shutil.which(first[1], path=env.get("PATH")))

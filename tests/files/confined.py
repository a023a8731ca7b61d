import asyncio
import subprocess
from contextlib import asynccontextmanager

import pytest

from orchestrator.files.sandbox.confinement import Confinement, require_sandbox
from orchestrator.model.errors import SegueError
from orchestrator.system.process import Child, run_program, shell_argv
from tests.files.folder import IDENTITY


def _problem():
    try:
        require_sandbox()
    except SegueError as error:
        return error.reason
    return ""


needs_sandbox = pytest.mark.skipif(bool(problem := _problem()), reason=problem)


class Box:
    def __init__(self, base, work=None):
        self.work = work or base / "work"
        self.home, self.state = base / "work" / "me", base / "work" / "state"
        for folder in (self.home / ".ssh", self.state, self.work):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), **IDENTITY}
        self.writable, self.news = [], []

    def confinement(self, hosts=()):
        return Confinement(
            self.work, self.state / "scratch" / "tmp", self.state, self.env, hosts, self.writable
        )

    def run(self, *commands, hosts=()):
        """In one sandbox. Returns how the last one went."""

        async def go():
            await (sandbox := self.confinement(hosts)).open()
            try:
                for command in commands:
                    async with sandbox.guarding():
                        argv, env = await sandbox.wrap(shell_argv(command), self.env, self.work)
                        ran = await run_program(argv, cwd=self.work, env=env, timeout=60)
                self.news = sandbox.news(ran.text)
                return ran
            finally:
                await sandbox.close()

        return asyncio.run(go())

    @asynccontextmanager
    async def job(self, command):
        """Yields the job's process, once it has started."""
        await (sandbox := self.confinement()).open()
        async with sandbox.guarding():
            argv, env = await sandbox.wrap(shell_argv(f"echo up; {command}"), self.env, self.work, job=True)
            sandbox.supervise(child := await Child.start(argv, cwd=self.work, env=env))
        try:
            while not child.output.text:
                await asyncio.sleep(0.02)
            yield child
        finally:
            await child.stop()
            await sandbox.close()
            self.news = sandbox.news()

    def outside(self, command, check=True):
        done = subprocess.run(
            command, shell=True, cwd=self.work, env=self.env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

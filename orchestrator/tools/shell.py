"""The `shell` toolset: commands that are waited for, and background jobs."""

import asyncio
import secrets
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.toolset_types import Fields, Source
from orchestrator.config.toolsets import read_variables
from orchestrator.config.values import Section
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Place, Site, Tool
from orchestrator.system.process import Child, Finished, shell_argv
from orchestrator.tools import launch
from orchestrator.tools.commands import COMMAND_LIMIT
from orchestrator.tools.filesystem import locate
from orchestrator.tools.tool import ToolError, expanded, fields, string

DEFAULT_SECONDS = 120
JOB_LIMIT = 32
JOB_OUTPUT_LIMIT = 1_000_000

_INSTRUCTIONS = """\
Shell: each command starts in a new shell with no terminal and no input, so `cd` and variables do not carry \
over. Whatever a command leaves running is stopped when it exits; start servers with run_background_job."""

_CMD = string("The command line")
_CWD = string("Where to run it; by default the working directory")
_JOB = fields(job_id=string("The id that run_background_job gave"))


@dataclass(frozen=True)
class Job:
    command: str
    child: Child

    @property
    def running(self) -> bool:
        return self.child.status is None

    @property
    def state(self) -> str:
        return "running" if self.running else f"exit status {self.child.status}"


def read(keys: Section, source: Source) -> Fields:
    return {"env": read_variables(keys["env"]), "timeout": keys["timeout"].timeout()}


def kit(toolset: Toolset, site: Site) -> Kit:
    shell = _Shell(toolset, site.place, site.shared.setdefault("jobs", {}))
    seconds = {"type": "number", "minimum": 0, "description": f"Seconds; by default {shell.seconds:g}"}
    tools = (
        Tool(
            "shell",
            "Run a shell command, and get its output and exit status.",
            fields(["cwd", "timeout"], cmd=_CMD, cwd=_CWD, timeout=seconds),
            shell.run,
        ),
        Tool(
            "run_background_job",
            "Start a long-running command without waiting for it.",
            fields(["cwd"], cmd=_CMD, cwd=_CWD),
            shell.start,
            related=("shell",),
        ),
        Tool(
            "list_background_jobs",
            "List the background jobs and their state.",
            fields(),
            shell.list_jobs,
            writes=False,
            free=True,
            parallel=True,
            repeatable=True,
        ),
        Tool(
            "view_background_job",
            "Get a background job's output so far.",
            _JOB,
            shell.view,
            writes=False,
            free=True,
            parallel=True,
            repeatable=True,
        ),
        Tool("stop_background_job", "Stop a background job.", _JOB, shell.stop, free=True, repeatable=True),
    )
    return Kit(tools, _INSTRUCTIONS, live=shell.live, close=shell.close)


def report(ran: Finished, timeout: float) -> Output:
    ending = f"exit status {ran.status}"
    if ran.timed_out:
        ending = f"killed at the time limit of {timeout:g} s; {ending}"
    return Output(_ending_with(ran.text, ending), error=ran.status != 0)


def _ending_with(text: str, ending: str) -> str:
    return f"{text}[{ending}]" if not text or text.endswith("\n") else f"{text}\n[{ending}]"


@dataclass(frozen=True)
class _Shell:
    toolset: Toolset
    place: Place
    jobs: dict[str, Job]

    @property
    def seconds(self) -> float:
        return self.toolset.timeout or DEFAULT_SECONDS

    def _prepare(self, arguments: Arguments) -> tuple[str, Path, dict[str, str]]:
        command, cwd = arguments["cmd"], locate(arguments.get("cwd", "."), self.place)
        if not command.strip():
            raise ToolError("`cmd` is empty.")
        if len(command) > COMMAND_LIMIT:
            raise ToolError(f"`cmd` is longer than {COMMAND_LIMIT:,} characters. Put long text in a file.")
        if not cwd.is_dir():
            raise ToolError(f"There is no directory {cwd} to run the command in.")
        return command, cwd, {**self.place.env, **expanded(self.toolset.env, self.place.env)}

    async def run(self, arguments: Arguments) -> Output:
        command, cwd, env = self._prepare(arguments)
        timeout = arguments.get("timeout") or self.seconds
        return report(
            await launch.run(self.place, shell_argv(command), cwd=cwd, env=env, timeout=timeout), timeout
        )

    async def start(self, arguments: Arguments) -> Output:
        command, cwd, env = self._prepare(arguments)
        if len(self.jobs) >= JOB_LIMIT:
            ended = next((key for key, job in self.jobs.items() if not job.running), None)
            if ended is None:
                raise ToolError(f"{JOB_LIMIT} jobs are running, which is the limit. Stop one first.")
            del self.jobs[ended]
        # Not a counter, or after a restart an old id would name a new job.
        key = f"job_{secrets.token_hex(3)}"
        child = await launch.start(self.place, shell_argv(command), cwd=cwd, env=env, limit=JOB_OUTPUT_LIMIT)
        self.jobs[key] = Job(command, child)
        return Output(f"Started {key}.")

    def _job(self, arguments: Arguments) -> Job:
        if (job := self.jobs.get(arguments["job_id"])) is None:
            raise ToolError(
                f"There is no job {arguments['job_id']}; jobs end when the session's process does. "
                f"Known jobs: {', '.join(self.jobs) or 'none'}."
            )
        return job

    async def list_jobs(self, arguments: Arguments) -> Output:
        lines = [f"{key} [{job.state}] {job.command}" for key, job in self.jobs.items()]
        return Output("\n".join(lines) or "No background jobs.")

    async def view(self, arguments: Arguments) -> Output:
        job = self._job(arguments)
        if not job.running:
            await job.child.wait(None)
        return Output(_ending_with(job.child.output.text, job.state))

    async def stop(self, arguments: Arguments) -> Output:
        await self._job(arguments).child.stop()
        return await self.view(arguments)

    def live(self) -> bool:
        return any(job.running for job in self.jobs.values())

    async def close(self) -> None:
        await asyncio.gather(*(job.child.stop() for job in self.jobs.values()))
        self.jobs.clear()

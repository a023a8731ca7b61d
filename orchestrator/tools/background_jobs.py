"""The `background_jobs` toolset: commands that go on while the agent does other things."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.config.toolset_types import Fields, Source
from orchestrator.config.toolsets import read_variables
from orchestrator.config.values import Section
from orchestrator.model.credentials import new_mark
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Place, Site, Tool
from orchestrator.system.process import Child, shell_argv
from orchestrator.tools import launch
from orchestrator.tools.commands import COMMAND_LIMIT
from orchestrator.tools.paths import locate
from orchestrator.tools.tool import ToolError, fields, seconds, string

JOB_LIMIT = 32
JOB_OUTPUT_LIMIT = 1_000_000
WAIT_SECONDS = 60

CMD = string("The command line")
CWD = string("Where to run it; by default the working directory")
_ID = string("The id that run_background_job gave")


@dataclass(frozen=True)
class Job:
    command: str
    child: Child
    began: float = field(default_factory=time.time)

    @property
    def running(self) -> bool:
        return self.child.status is None

    @property
    def state(self) -> str:
        return "running" if self.running else f"exit status {self.child.status}"


def read(keys: Section, source: Source) -> Fields:
    keys["recall"].lacking("waking an agent when its job ends", "Let it call wait_background_job.")
    return {"env": read_variables(keys["env"])}


def kit(toolset: Toolset, site: Site) -> Kit:
    jobs = _Jobs(toolset, site.place, site.shared.setdefault("jobs", {}))
    looking = (
        Tool("list_background_jobs", "List the background jobs and their state.", fields(), jobs.list_all),
        Tool("view_background_job", "Get a background job's output so far.", fields(job_id=_ID), jobs.view),
    )
    tools = (
        Tool(
            "run_background_job",
            "Start a long-running command without waiting for it.",
            fields(["cwd"], cmd=CMD, cwd=CWD),
            jobs.start,
            related=("shell",),
        ),
        *(replace(tool, writes=False, free=True, parallel=True, repeatable=True) for tool in looking),
        Tool(
            "wait_background_job",
            "Wait for a background job to end, and get its output.",
            fields(["timeout"], job_id=_ID, timeout=seconds(WAIT_SECONDS)),
            jobs.wait,
            free=True,
            repeatable=True,
        ),
        Tool(
            "stop_background_job",
            "Stop a background job.",
            fields(job_id=_ID),
            jobs.stop,
            free=True,
            repeatable=True,
        ),
    )
    return Kit(tuple(replace(tool, confined=True) for tool in tools), live=jobs.live, close=jobs.close)


async def stop_begun_between(site: Site, first: float, last: float) -> None:
    jobs: dict[str, Job] = site.shared.get("jobs", {})
    await asyncio.gather(
        *(job.child.stop() for job in jobs.values() if job.running and first < job.began < last)
    )


def prepared(arguments: Arguments, place: Place) -> tuple[list[str], Path]:
    """The command line of a call, and where to run it."""
    command, cwd = arguments["cmd"], locate(arguments.get("cwd", "."), place)
    if not command.strip():
        raise ToolError("`cmd` is empty.")
    if len(command) > COMMAND_LIMIT:
        raise ToolError(f"`cmd` is longer than {COMMAND_LIMIT:,} characters. Put long text in a file.")
    if mark := new_mark("", command):
        raise ToolError(
            f"{mark} only stands for a secret, and must not be used in its place. Nothing was run."
        )
    if not cwd.is_dir():
        raise ToolError(f"There is no directory {cwd} to run the command in.")
    return shell_argv(command), cwd


def ending_with(text: str, ending: str) -> str:
    return f"{text}[{ending}]" if not text or text.endswith("\n") else f"{text}\n[{ending}]"


@dataclass(frozen=True)
class _Jobs:
    toolset: Toolset
    place: Place
    jobs: dict[str, Job] = field(default_factory=dict)

    async def start(self, arguments: Arguments) -> Output:
        argv, cwd = prepared(arguments, self.place)
        env = launch.environment(self.place, self.toolset.env)
        if len(self.jobs) >= JOB_LIMIT:
            ended = next((key for key, job in self.jobs.items() if not job.running), None)
            if ended is None:
                raise ToolError(f"{JOB_LIMIT} jobs are running, which is the limit. Stop one first.")
            del self.jobs[ended]
        # Not a counter, or after a restart an old id would name a new job.
        key = f"job_{secrets.token_hex(3)}"
        child = await launch.start(self.place, argv, cwd=cwd, env=env, limit=JOB_OUTPUT_LIMIT)
        self.jobs[key] = Job(arguments["cmd"], child)
        return Output(f"Started {key}.")

    def _job(self, arguments: Arguments) -> Job:
        if (job := self.jobs.get(arguments["job_id"])) is None:
            raise ToolError(
                f"There is no job {arguments['job_id']}; jobs end when the session's process does. "
                f"Known jobs: {', '.join(self.jobs) or 'none'}."
            )
        return job

    async def list_all(self, arguments: Arguments) -> Output:
        lines = [f"{key} [{job.state}] {job.command}" for key, job in self.jobs.items()]
        return Output("\n".join(lines) or "No background jobs.")

    async def view(self, arguments: Arguments) -> Output:
        job = self._job(arguments)
        if not job.running:
            await job.child.wait(None)
        return Output(ending_with(job.child.output.text, job.state))

    async def wait(self, arguments: Arguments) -> Output:
        child, heard = self._job(arguments).child, launch.printout.get()
        if heard:
            heard.add(child.output.text.encode())
            child.listener = heard.add
        try:
            await child.wait(arguments.get("timeout") or WAIT_SECONDS)
        finally:
            child.listener = None
        return await self.view(arguments)

    async def stop(self, arguments: Arguments) -> Output:
        await self._job(arguments).child.stop()
        return await self.view(arguments)

    def live(self) -> bool:
        return any(job.running for job in self.jobs.values())

    async def close(self) -> None:
        await asyncio.gather(*(job.child.stop() for job in self.jobs.values()))
        self.jobs.clear()

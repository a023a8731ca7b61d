"""The `background_jobs` toolset runs commands that continue while the agent does other things."""

import asyncio
import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.env_files import secrets_of
from orchestrator.config.values import Fields, Section, Source, read_variables
from orchestrator.config.withholding import scrub, secrets_in
from orchestrator.model.credentials import new_mark
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Place, Site
from orchestrator.system.engine_files import write_private
from orchestrator.system.process import Child, shell_argv
from orchestrator.system.tasks import spawn
from orchestrator.system.tool_processes import JOB_BEGAN
from orchestrator.tools import launch
from orchestrator.tools.commands import COMMAND_LIMIT
from orchestrator.tools.paths import locate
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, seconds, string

JOB_LIMIT = 32
JOB_OUTPUT_LIMIT = 1_000_000
WAIT_SECONDS = 60
ENDED_JOBS = "jobs"
"""The folder, in a session's scratch directory, with a file for each job that has ended."""
_SECRET_SECONDS = 0.5

CMD = string("The command line")
CWD = string("Where to run it; by default the working directory")
_ID = string("The id that run_background_job gave")


class JobStatus(NamedTuple):
    command: str
    state: str
    output: str


@dataclass(frozen=True)
class BackgroundJob:
    command: str
    child: Child
    saved: "asyncio.Future[None]"
    """Done once the job has ended and its status is on disk."""
    began: float

    @property
    def running(self) -> bool:
        return self.child.status is None

    @property
    def status(self) -> JobStatus:
        state = "running" if self.running else f"exit status {self.child.status}"
        why = f"; stopped, since {self.child.stopped_because}" if self.child.stopped_because else ""
        return JobStatus(self.command, state + why, self.child.output.text)


def read(keys: Section, source: Source) -> Fields:
    keys["recall"].lacking("waking an agent when its job ends", "Give it the `wait` toolset.")
    return {"env": read_variables(keys["env"])}


def kit(toolset: Toolset, site: Site) -> Kit:
    place, tools = site.place, ToolList(confined=True)
    jobs: dict[str, BackgroundJob] = site.shared.setdefault("jobs", {})

    async def save(key: str, child: Child, env: launch.Env) -> None:
        """Moves a job that has ended from `jobs` to a file, since the next turn may get another toolbox."""
        # A job may print a value that is soon replaced in its file.
        while not await child.wait(_SECRET_SECONDS):
            if keys := place.secrets():
                keys.refresh()
        # A later turn, or another session that reads the file, may not know these secrets.
        known = [*secrets_in(toolset), *(it for each in env.items() for it in secrets_of(*each))]
        output = scrub(child.output.text, sorted(known, key=len, reverse=True))
        if keys := place.secrets():
            keys.refresh(written=True)
            output = keys.scrub(output)
        status = jobs[key].status._replace(output=output)
        with suppress(OSError):  # It then stays in memory.
            place.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
            (place.scratch / ENDED_JOBS).mkdir(exist_ok=True)
            write_private(place.scratch / ENDED_JOBS / key, json.dumps(status).encode())
            del jobs[key]
            for file in _saved_files(place)[:-JOB_LIMIT]:
                file.unlink()

    @tools.add(
        "Start a long-running command without waiting for it.",
        fields(["cwd"], cmd=CMD, cwd=CWD),
        related=("shell",),
    )
    async def run_background_job(arguments: Arguments) -> Output:
        argv, cwd = prepared(arguments, place)
        env = launch.environment(place, toolset.env) | {JOB_BEGAN: str(began := time.time())}
        if len(running_jobs(site)) >= JOB_LIMIT:
            raise ToolError(f"{JOB_LIMIT} jobs are running, which is the limit. Stop one first.")
        # Not a counter, or after a restart an old id would name a new job.
        key, command = f"job_{secrets.token_hex(3)}", arguments["cmd"]
        child = await launch.start(place, argv, cwd=cwd, env=env, limit=JOB_OUTPUT_LIMIT)
        jobs[key] = BackgroundJob(command, child, spawn(save(key, child, env)), began)
        return Output(f"Started {key}.")

    @tools.add("List the background jobs and their state.", fields(), **HARMLESS, parallel=True)
    async def list_background_jobs(arguments: Arguments) -> Output:
        lines = [f"{key} [{job.state}] {job.command}" for key, job in _statuses(place, jobs).items()]
        return Output("\n".join(lines) or "No background jobs.")

    @tools.add("Get a background job's output so far.", fields(job_id=_ID), **HARMLESS, parallel=True)
    async def view_background_job(arguments: Arguments) -> Output:
        key = arguments["job_id"]
        if (job := jobs.get(key)) and not job.running:
            await job.child.wait(None)
        known = {key: job.status} if job else _statuses(place, jobs)
        if key not in known:
            raise ToolError(
                f"There is no job {key}; jobs end when the session's process does. "
                f"Known jobs: {', '.join(known) or 'none'}."
            )
        return Output(ending_with(known[key].output, known[key].state))

    @tools.add(
        "Wait for a background job to end, and get its output.",
        fields(["timeout"], job_id=_ID, timeout=seconds(WAIT_SECONDS)),
        free=True,
        repeatable=True,
    )
    async def wait_background_job(arguments: Arguments) -> Output:
        if job := jobs.get(arguments["job_id"]):
            if heard := launch.printout.get():
                heard.add(job.child.output.text.encode())
                job.child.listener = heard.add
            try:
                await job.child.wait(arguments.get("timeout") or WAIT_SECONDS)
            finally:
                job.child.listener = None
        return await view_background_job(arguments)

    @tools.add("Stop a background job.", fields(job_id=_ID), free=True, repeatable=True)
    async def stop_background_job(arguments: Arguments) -> Output:
        if job := jobs.get(arguments["job_id"]):
            await job.child.stop()
        return await view_background_job(arguments)

    async def close() -> None:
        if left := [*jobs.values()]:
            await asyncio.gather(*(job.child.stop("the session's tools were shut down") for job in left))
            await asyncio.wait([job.saved for job in left], timeout=1)

    return Kit(tuple(tools), live=lambda: bool(running_jobs(site)), close=close)


def _saved_files(place: Place) -> list[Path]:
    return sorted(place.scratch.glob(f"{ENDED_JOBS}/*"), key=os.path.getmtime)


def _statuses(place: Place, jobs: dict[str, BackgroundJob]) -> dict[str, JobStatus]:
    ended = {}
    for file in _saved_files(place):
        with suppress(OSError, ValueError):  # It was pruned, or a crash cut it short.
            ended[file.name] = JobStatus(*json.loads(file.read_bytes()))
    return ended | {key: job.status for key, job in jobs.items()}


def running_jobs(site: Site) -> list[BackgroundJob]:
    return [job for job in site.shared.get("jobs", {}).values() if job.running]


def prepared(arguments: Arguments, place: Place) -> tuple[list[str], Path]:
    """Validates a call, and returns its command line and directory."""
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

"""The `shell` toolset runs a command and waits for its output."""

from dataclasses import replace

from orchestrator.config.values import Fields, Section, Source, read_variables
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site, Tool
from orchestrator.system.process import Finished
from orchestrator.tools import background_jobs, launch
from orchestrator.tools.background_jobs import CMD, CWD, ending_with, prepared
from orchestrator.tools.tool import fields, flag, seconds

DEFAULT_SECONDS = 120
OUTSIDE = "outside_sandbox"

_INSTRUCTIONS = """\
Shell: each command starts in a new shell with no terminal and no input, so `cd` and variables do not carry \
over. Whatever a command leaves running is stopped when it exits; start servers with run_background_job."""
_LEAVE = flag(
    "Ask the user to run this outside the sandbox. Use it only after the sandbox was in the way, "
    "and not to reach a host, which is asked about by itself"
)


def read(keys: Section, source: Source) -> Fields:
    keys["sudo_askpass"].lacking("asking for sudo's password", "Let sudo run those commands without one.")
    keys["safer"].lacking("judging how destructive a command is", "Name commands under `permissions.ask`.")
    return {"env": read_variables(keys["env"]), "timeout": keys["timeout"].timeout()}


def kit(toolset: Toolset, site: Site) -> Kit:
    place, usual = site.place, toolset.timeout or DEFAULT_SECONDS

    async def run(arguments: Arguments) -> Output:
        argv, cwd = prepared(arguments, place)
        where = replace(place, sandbox=None) if arguments.get(OUTSIDE) else place
        env, timeout = launch.environment(where, toolset.env), arguments.get("timeout") or usual
        return report(await launch.run(where, argv, cwd=cwd, env=env, timeout=timeout), timeout)

    leave = {OUTSIDE: _LEAVE} if place.sandbox else {}
    shell = Tool(
        "shell",
        "Run a shell command, and get its output and exit status.",
        fields(["cwd", "timeout", OUTSIDE], cmd=CMD, cwd=CWD, timeout=seconds(usual), **leave),
        run,
        confined=True,
    )
    has_jobs = any(other.type == "background_jobs" for other in site.toolsets)
    jobs = Kit() if has_jobs else background_jobs.kit(toolset, site)
    return replace(jobs, tools=(shell, *jobs.tools), instructions=_INSTRUCTIONS)


def report(ran: Finished, timeout: float) -> Output:
    ending = f"exit status {ran.status}"
    if ran.timed_out:
        ending = f"killed at the time limit of {timeout:g} s; {ending}"
    return Output(ending_with(ran.text, ending), error=ran.status != 0)

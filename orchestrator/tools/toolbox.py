"""Offers a session's tools to the model, checks each call against rules and hooks, and runs it."""

import asyncio
import difflib
import json
import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.model import credentials
from orchestrator.model.credentials import redacted
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call
from orchestrator.model.team import AgentConfig, HookEvent, Permissions
from orchestrator.model.tools import (
    SANDBOX_NOTE,
    Arguments,
    MapJob,
    Offer,
    Output,
    Place,
    Run,
    RunsIn,
    Site,
    Tool,
    Verdict,
)
from orchestrator.system.images import with_valid_images
from orchestrator.tools import launch
from orchestrator.tools.background_jobs import BackgroundJob, running_jobs
from orchestrator.tools.hooks import run_hooks
from orchestrator.tools.inventory import Inventory
from orchestrator.tools.paths import Reach
from orchestrator.tools.permissions import decide
from orchestrator.tools.shell import OUTSIDE
from orchestrator.tools.tool import ToolError, checked, parse_arguments, require_fit, unquoted

_LEAVING = Verdict(
    "ask", "This command asks to run OUTSIDE the sandbox, with all your rights.", leaves_sandbox=True
)
_NO_ONE_TO_ASK = Verdict(
    "deny", "Only a person can let a command out of the sandbox, and this session runs without approvals."
)
_PLANNING = Verdict(
    "deny", "Plan mode is on, so you may only read. Propose a plan, and the user will turn it off."
)


class Toolbox:
    """Methods may be called in any order, from any task of one event loop."""

    def __init__(self, agent: AgentConfig, place: Place, rules: Sequence[Permissions], yolo: bool) -> None:
        self.agent, self.place, self.rules, self.yolo = agent, place, rules, yolo
        self._site = Site(place, self._readable, self._fetchable, self.loadable, toolsets=agent.toolsets)
        self._inventory = Inventory(agent, self._site)
        self.plan_mode = False
        self._checked: tuple[Call, Tool, Arguments] | None = None
        """The latest call's arguments, which screening and running it would each check again."""

    async def open(self, added: Collection[str] = ()) -> Offer:
        """`added` are the deferred tools that the model has asked for."""
        offer, sandbox = await self._inventory.offer(added), self.place.sandbox
        if sandbox and any(map(_runs_commands, self._inventory.tools.values())):
            return replace(offer, instructions=f"{offer.instructions}\n\n{sandbox.limits}".strip())
        return offer

    async def find(self, name: str) -> Tool | None:
        return await self._inventory.find(name)

    async def screen(self, call: Call) -> Verdict:
        """If the verdict has `arguments`, they are the ones to show for approval and to run."""
        tool = await self._inventory.find(call.name)
        if tool is None and call.name not in self._inventory.reserved and self._inventory.failures:
            # Its server may be back by the time the call runs, and nobody would have been asked.
            return Verdict("deny", self._unknown(call.name))
        if self.plan_mode and tool and not _only_reads(tool):
            return _PLANNING
        arguments = self._without_credentials(call)
        call = _with_arguments(call, arguments)
        verdict = replace(self._judge(call, tool), arguments=arguments)
        if verdict.decision == "deny" or not self.agent.hooks:
            return verdict
        hooked = await self._hook("pre_tool_use", call)
        if hooked.arguments is not None:
            call = _with_arguments(call, arguments := hooked.arguments)
            verdict = self._judge(call, tool)
        if verdict.decision == "deny":
            return verdict
        stands = hooked.decision == "allow" or (hooked.decision == "ask" and verdict.leaves_sandbox)
        return replace(verdict if stands else hooked, arguments=arguments)

    async def before_asking(self, call: Call, verdict: Verdict) -> Verdict:
        """Lets a hook answer for the user. If none does, adds a diff to the approval request."""
        call = _with_arguments(call, verdict.arguments)
        hooked = await self._hook("permission_request", call)
        if hooked.decision == "deny":
            return hooked
        # No suggested rule means that a person must approve each such call.
        if hooked.granted and verdict.rule:
            return Verdict("allow", arguments=verdict.arguments)
        return await self.with_diff(call, verdict) or verdict

    async def with_diff(self, call: Call, verdict: Verdict) -> Verdict | None:
        """Adds what the call would change now. Returns None if it has no preview, or would fail."""
        with suppress(SegueError, OSError, ValueError):
            if (tool := self._tool(call)) and tool.preview:
                diff = await asyncio.to_thread(tool.preview, self._arguments(call, tool))
                return replace(verdict, diff=diff and self.scrubbed(call, diff))
        return None

    def _without_credentials(self, call: Call) -> str | None:
        if self.agent.redaction != "all":
            return None
        given = _as_given(call)
        return None if (clean := _redacted_values(given)) == given else json.dumps(clean)

    def validate(self, call: Call) -> None:
        """Raises ToolError unless the arguments fit, also for a tool that would check them by itself."""
        if (tool := self._tool(call)) is None:
            raise ToolError(self._unknown(call.name))
        require_fit(self._arguments(call, tool), tool.parameters)

    def repeatable(self, call: Call) -> bool:
        return (tool := self._tool(call)) is not None and tool.repeatable

    def reads_locally(self, call: Call) -> bool:
        return not self.agent.hooks and (tool := self._tool(call)) is not None and tool.reads_locally

    def for_program(self, call: Call) -> Call | None:
        """Returns the call to send to the user's program, if it is a valid call of a Python tool."""
        tool = self._tool(call)
        with suppress(ToolError):
            if tool and tool.in_program and not tool.as_task:
                arguments = self._arguments(call, tool)
                same = call.arguments.strip() and arguments == parse_arguments(call.arguments)
                return call if same else _with_arguments(call, json.dumps(arguments))
        return None

    def map_job(self, call: Call) -> MapJob | None:
        """Reads the items of a valid call of `map_agents`. It blocks. `run` explains an invalid one."""
        with suppress(SegueError, OSError, ValueError):
            if (tool := self._tool(call)) and tool.map_job:
                return tool.map_job(self._arguments(call, tool))
        return None

    def maps(self, call: Call) -> bool:
        return (tool := self._tool(call)) is not None and tool.map_job is not None

    def parallel(self, call: Call) -> bool:
        return (tool := self._tool(call)) is not None and tool.parallel

    def may_ask(self, call: Call) -> bool:
        return (tool := self._tool(call)) is not None and tool.may_ask

    def wanting_approval(self, call: Call) -> Verdict:
        """Judges a call that its own tool wants approved."""
        return self._judge(call, (tool := self._tool(call)) and replace(tool, free=False))

    def writes(self, call: Call) -> bool:
        """Whether it may change files. An unknown tool counts as one that may."""
        tool = self._tool(call)
        return tool.writes if tool else call.name not in self._inventory.reserved

    def targets(self, call: Call) -> list[Path]:
        """Returns the files that a file tool's call will write."""
        tool = self._tool(call)
        with suppress(SegueError, ValueError):
            return tool.targets(self._arguments(call, tool)) if tool and tool.targets else []
        return []

    def exact(self, call: Call) -> bool:
        """Whether it writes its targets and nothing else."""
        follows = self.agent.hooked("post_tool_use", "tool_response_transform") or any(
            toolset.post_edit for toolset in self.agent.toolsets
        )
        return not follows and bool(self.targets(call))

    def confined(self, call: Call) -> bool:
        """Whether the sandbox confines everything that it does."""
        tool = self._tool(call)
        if not (tool and tool.confined and self.place.sandbox):
            return False
        with suppress(ToolError):
            return not (OUTSIDE in tool.parameters["properties"] and self._arguments(call, tool).get(OUTSIDE))
        return True

    def runs_in(self, call: Call) -> RunsIn | None:
        if (tool := self._tool(call)) and tool.in_program:
            return "program"
        return "sandbox" if self.confined(call) else None

    def may_ask_for_hosts(self, call: Call) -> bool:
        tool = self._tool(call)
        return bool(tool and self.confined(call) and (tool.asks_for_hosts or _runs_commands(tool)))

    async def run(
        self, call: Call, printout: launch.Printout | None = None, runner: Run | None = None
    ) -> Output:
        """`runner` takes the place of the tool's own `run`."""
        if (tool := await self._inventory.find(call.name)) is None:
            return Output(self._unknown(call.name), error=True)
        # An approval can wait for days, and a link can be pointed elsewhere meanwhile.
        if any(layer.deny for layer in self.rules) and (now := self._judge(call, tool)).decision == "deny":
            return Output(now.reason, error=True)
        earlier = launch.printout.set(printout)
        sandbox = self.place.sandbox if self.confined(call) else None
        try:
            async with sandbox.guarding() if sandbox and tool.writes else nullcontext():
                output = await (runner or tool.run)(self._arguments(call, tool))
        except (SegueError, OSError, ValueError, OverflowError) as error:
            output = Output(str(error), error=True)
        finally:
            launch.printout.reset(earlier)
        if sandbox and not tool.targets and (news := sandbox.news(output.text)):
            output = replace(output, text="\n".join([output.text, *(f"{SANDBOX_NOTE}{it}]" for it in news)]))
        return await self.after(call, output)

    async def after(self, call: Call, output: Output) -> Output:
        """Checks the output's images, redacts its text, and applies the hooks that follow a call."""
        if output.images:
            output = await asyncio.to_thread(with_valid_images, output)
        output = replace(output, text=self.scrubbed(call, output.text))
        if not self.agent.hooks:
            return output
        changed = await self._hook("tool_response_transform", call, output)
        if changed.decision == "deny":
            text = f"The call ran, but its result is withheld. {changed.reason}"
            output = replace(output, text=text, images=())
        elif changed.response is not None:
            output = replace(output, text=changed.response)
        hooked = await self._hook("post_tool_use", call, output)
        if not hooked.reason:
            return output
        text = f"{output.text}\n[From a hook, after the call ran]\n{hooked.reason}"
        return replace(output, text=text, error=output.error or hooked.decision == "deny")

    def scrubbed(self, call: Call, text: str) -> str:
        """Removes the toolset's own secrets, and those that `redact_secrets` covers."""
        text, level = self._inventory.scrubbed(call.name, text), self.agent.redaction
        return text if level == "off" else redacted(text, thorough=level == "all")

    @property
    def live(self) -> bool:
        """Whether a background job runs, which `close` would end. MCP servers just start again."""
        return self._inventory.live

    @property
    def changed(self) -> bool:
        """Whether `open` may offer other tools than it last did."""
        return self._inventory.changed

    @property
    def jobs(self) -> list[str]:
        """The commands of the running background jobs."""
        return [job.command for job in running_jobs(self._site)]

    def running_job(self, id: str) -> BackgroundJob | None:
        job: BackgroundJob | None = self._site.shared.get("jobs", {}).get(id)
        return job if job and job.running else None

    async def stop_jobs(self, first: float, last: float) -> None:
        """Stops the jobs that started between these times."""
        due = [job for job in running_jobs(self._site) if first < job.began < last]
        await asyncio.gather(*(job.child.stop("the user took back the turn that started it") for job in due))

    async def close(self) -> None:
        await self._inventory.close()

    def _tool(self, call: Call) -> Tool | None:
        return self._inventory.tools.get(call.name)

    def _arguments(self, call: Call, tool: Tool) -> Arguments:
        if not (self._checked and self._checked[0] is call and self._checked[1] is tool):
            arguments = parse_arguments(call.arguments)
            if self._inventory.explained(tool):
                arguments.pop("description", None)
            tidied = (checked if tool.remote_name is None else unquoted)(arguments, tool.parameters)
            self._checked = call, tool, tidied
        return dict(self._checked[2])

    def _judge(self, call: Call, tool: Tool | None) -> Verdict:
        if tool is None:
            return self._decide(call.name, _as_given(call), free=True)
        try:
            arguments = self._arguments(call, tool)
        except ToolError:
            # `run` refuses these arguments in the same way, so there is nothing to ask about.
            return self._decide(call.name, _as_given(call), free=True, tool=tool)
        free = False
        with suppress(ToolError, ValueError):
            free = tool.free(arguments) if callable(tool.free) else tool.free
        confined = tool.confined and self.place.sandbox is not None
        verdict = self._decide(call.name, arguments, free=free or confined, tool=tool)
        if confined and not self.confined(call):
            return verdict if verdict.decision == "deny" else _NO_ONE_TO_ASK if self.yolo else _LEAVING
        if confined and tool.writes and not free and verdict.decision == "allow":
            return replace(verdict, unless_recorded=self._decide(call.name, arguments, free=False, tool=tool))
        return verdict

    def _decide(self, name: str, arguments: Arguments, *, free: bool, tool: Tool | None = None) -> Verdict:
        return decide(
            name,
            arguments,
            self.rules,
            cwd=self.place.cwd,
            yolo=self.yolo,
            free=free,
            aliases=tool.aliases if tool else (),
            related=tool.related if tool else (),
            home=self.place.env.get("HOME", "~"),
            resolve=os.path.realpath,
        )

    def _readable(self, path: str) -> bool:
        return self._decide("read_file", {"path": path}, free=True).decision == "allow" and (
            self._decide("search_files_content", {"path": path}, free=True).decision != "deny"
        )

    def loadable(self, path: Path, project: Path) -> bool:
        """A link that leaves the project may lead anywhere, so it needs a rule that allows it."""
        real, place = Path(os.path.realpath(path)), self.place
        inside, home = real.is_relative_to(os.path.realpath(project)), Path(place.env.get("HOME") or "/")

        def decision(file: Path) -> str:
            read = {"path": str(file)}
            options: dict[str, Any] = {"free": inside, "home": str(home), "resolve": os.path.realpath}
            return decide("read_file", read, self.rules, cwd=place.cwd, **options).decision

        # A rule about every file is about the tool, and does not single this one out.
        if decision(real) not in ("allow", decision(place.cwd / "file") if inside else "allow"):
            return False
        if real == Path(os.path.realpath(project), os.path.relpath(path, project)):
            return True
        if any(real.is_relative_to((home / name).resolve()) for name in credentials.FOLDERS):
            return False
        with suppress(ToolError):
            reach = Reach(replace(place, sandbox=None) if inside else place, self.agent.toolsets)
            return bool(reach.resolve(str(real)))
        return False

    def _fetchable(self, url: str) -> bool:
        return self._decide("fetch", {"url": url}, free=True).decision != "deny"

    async def _hook(self, event: HookEvent, call: Call, output: Output | None = None) -> Verdict:
        if not self.agent.hooked(event):
            return Verdict("allow")
        tool = self._tool(call)
        given = unquoted(_as_given(call), tool.parameters if tool else {})
        payload = {"tool_name": call.name, "tool_use_id": call.id, "tool_input": given}
        if output:
            payload |= {"tool_response": output.text, "tool_error": output.error}
        names = (*tool.aliases, *tool.related) if tool else ()
        return await run_hooks(self.agent, event, self.place, payload, names)

    def _unknown(self, name: str) -> str:
        close = difflib.get_close_matches(name, self._inventory.tools)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        return "\n".join([f"There is no tool {name}.{hint}", *self._inventory.failures.values()])


def _with_arguments(call: Call, arguments: str | None) -> Call:
    return call if arguments is None else call.model_copy(update={"arguments": arguments})


def _only_reads(tool: Tool) -> bool:
    """A Python tool may do anything, unless it is marked as safe to repeat."""
    return not (tool.writes or tool.mutates or (tool.in_program and not tool.repeatable))


def _runs_commands(tool: Tool) -> bool:
    return tool.confined and tool.writes and not tool.targets


def _redacted_values(value: object) -> object:
    match value:
        case str():
            return redacted(value)
        case list():
            return list(map(_redacted_values, value))
        case dict():
            return {key: _redacted_values(each) for key, each in value.items()}
    return value


def _as_given(call: Call) -> Arguments:
    try:
        return parse_arguments(call.arguments)
    except ToolError:
        return {}

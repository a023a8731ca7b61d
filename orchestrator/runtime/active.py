"""This module defines `ActiveSession`, the in-memory resources of a running session, such as its tools."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.keys import Keys
from orchestrator.files import env_history, shared_dependencies
from orchestrator.files.overwritten import Sweeper
from orchestrator.files.repository import Repository
from orchestrator.files.sandbox.confinement import Confinement, remove_temporary
from orchestrator.files.trial_copy import TrialCopy
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.errors import SegueError
from orchestrator.model.items import ToolResult
from orchestrator.model.ports import Host, Ticket
from orchestrator.model.statuses import Need
from orchestrator.model.team import HookEvent, Price
from orchestrator.model.tools import Note, Output, Place, Verdict
from orchestrator.runtime import workers
from orchestrator.runtime.agent_schedules import AgentScheduler
from orchestrator.runtime.external_run import ExternalRun
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.map_results import map_results
from orchestrator.runtime.network_approval import SandboxedCommand
from orchestrator.runtime.provider import LiveProvider
from orchestrator.runtime.request_bodies import RequestBodies
from orchestrator.runtime.trial_tools import TrialToolbox
from orchestrator.session.approvals import may_reach
from orchestrator.session.events import Event, NoteWritten
from orchestrator.session.fold import decode
from orchestrator.session.outcomes import Outcome
from orchestrator.session.state import OpenCall, State
from orchestrator.system.home import checkpoints, mcp_logins
from orchestrator.system.tool_processes import MARK
from orchestrator.tokens import register as tokens
from orchestrator.tools.hooks import run_hooks
from orchestrator.tools.notes import owner_suffix
from orchestrator.tools.toolbox import Toolbox

_WITH_COMMANDS = ("shell", "script", "background_jobs")


class Blocked(SegueError):
    """Pauses the turn until the user supplies something, such as a key."""

    def __init__(self, need: Need, reason: str) -> None:
        super().__init__(reason)
        self.need = need


class AfterCommit(NamedTuple):
    """The next step of an effect. The runner commits all recorded events, and only then calls `perform`."""

    perform: Callable[[], Awaitable["AfterCommit | None"]]
    ticket: Ticket | None = None
    """For a model request: the runner also waits out the endpoint's rate limit."""
    only_reads: bool = False
    """It has no effect, so the commit may wait for its result, and the step then takes one sync."""


class ActiveSession:
    def __init__(self, journal: Journal, host: Host) -> None:
        self.journal, self.host, self.home = journal, host, host.scratch.parent
        self.env: Mapping[str, str] = {}
        self.lost_variables: Sequence[str] = ()
        """Variables whose values a restart has lost, until the model has been told."""
        self.directory_missing = False
        """The session was taken over on a node that lacks its directory."""
        self.provider = LiveProvider()
        self.bodies = RequestBodies()
        self.external_run: ExternalRun | None = None
        self.summaries: dict[int, tuple[asyncio.Future[ModelResponse | Failure], Price | None]] = {}
        """The summary requests in flight, by number."""
        self.deadline: asyncio.Timeout | None = None
        self.pulse: asyncio.Future[None] | None = None
        """Writes a heartbeat while a checkpoint that this process took is open."""
        self.sweeper: Sweeper | None = None
        self.job_watch: asyncio.Future[None] | None = None
        """Ends a little after the last background job."""
        self.job_alert: asyncio.Future[None] | None = None
        """Wakes the session when the job that it waits for ends."""
        self.sandbox: Confinement | None = None
        self.held_command: SandboxedCommand | None = None
        """A sandboxed command, which is frozen while the user is asked about a host."""
        self.running: dict[str, asyncio.Future[Output]] = {}
        """Tool calls that run alongside an earlier one, by id."""
        self.screened: tuple[OpenCall, Verdict] | None = None
        """A denied or unapproved call, whose verdict is recorded after the earlier calls' results."""
        self.outage_seen = 0.0
        self.lease = 0, 0.0
        """The awaited `ProgramCalled` event, and when its program was last heard from."""
        self._toolbox: tuple[object, Toolbox] | None = None
        self._keys: tuple[object, object, object, Keys] | None = None

    @property
    def state(self) -> State:
        return self.journal.state

    def report(self, outcome: Outcome) -> list[Event]:
        """Passes an outcome to `decide`. The resulting events are stored with the next commit."""
        return self.journal.decide(outcome)

    def news_of_variables(self) -> str:
        """Returns, once, what to add to a tool's result after a restart."""
        lost, self.lost_variables = self.lost_variables, ()
        if not (lost and any(it.type in _WITH_COMMANDS for it in self.state.agent.toolsets)):
            return ""
        return (
            f"\n[Since a restart, commands no longer have the user's values of: {', '.join(lost)}. "
            "If the work depends on one, stop and say so. The user's next message brings them back.]"
        )

    def repository(self, directory: str) -> Repository:
        """Returns the store of a directory's checkpoints."""
        return Repository.of(checkpoints(self.home), directory)

    @property
    def tagged_env(self) -> Mapping[str, str]:
        """Tags the session's processes, so that they cannot approve calls."""
        state = self.state
        own = (
            shared_dependencies.environment(self.env, state.came_from, state.setup.cwd)
            if state.in_worktree
            else {}
        )
        if (copy := self.trial_copy) and not state.in_worktree:
            own = copy.environment(self.env)
        return {**self.env, **own, MARK: state.id}

    @property
    def trial_copy(self) -> TrialCopy | None:
        """A trial's sub-agents work in its copy, which only the trial itself makes and puts away."""
        trial = self.state.setup.trial
        return TrialCopy(trial, checkpoints(self.home)) if trial else None

    @property
    def keys(self) -> Keys:
        state, held = self.state, self._keys
        team, folders = (
            state.setup.team,
            (state.setup.cwd, trial.files.origin if (trial := state.setup.trial) else state.came_from),
        )
        if not (
            held and held[0] is team and (held[1] is self.env or held[1] == self.env) and held[2] == folders
        ):
            keys = Keys(team, self.tagged_env, folders=folders)
            if held:
                keys.remember(held[3])
            else:
                env_history.add_secrets(self.repository(os.path.realpath(folders[0])), keys)
            self._keys = held = team, self.env, folders, keys
        return held[3]

    @property
    def place(self) -> Place:
        state = self.state
        cwd, scratch = Path(state.setup.cwd), self.host.scratch / state.id
        env, logins = self.keys.env_without, mcp_logins(self.home)
        return Place(
            state.id,
            state.root,
            cwd,
            env,
            scratch,
            self.notes,
            seen=self.seen,
            logins=logins,
            secrets=lambda: self.keys,
            owner=lambda: self.state.binding.caller | self.state.setup.labels,
            merge=partial(workers.merge, self.journal, self.repository),
            map_results=partial(map_results, self.journal),
            scheduler=AgentScheduler(self.journal),
        )

    @property
    def live(self) -> bool:
        return self.external_run is not None or self.held_command is not None or self.has_jobs

    @property
    def has_jobs(self) -> bool:
        return self._toolbox is not None and self._toolbox[1].live

    def extend_deadline(self, seconds: float) -> None:
        if self.deadline and not self.deadline.expired() and (when := self.deadline.when()):
            self.deadline.reschedule(when + seconds)

    async def idle(self, seconds: float) -> None:
        """Waits without using up the session's time limit."""
        self.extend_deadline(seconds)
        await asyncio.sleep(seconds)

    async def back_off(self, endpoint: str) -> None:
        """Waits before a retry, if one is due. A rate limit holds back the endpoint's other sessions too."""
        if (failed := self.state.requests.retry) and failed.retry_in is not None:
            if failed.failure.kind == "rate_limit":
                await self.journal.store.slow(endpoint, failed.retry_in)
            await self.journal.commit()
            if not self.state.requests.retry_at:  # Otherwise the session rests, and its alarm wakes it.
                await asyncio.sleep(failed.retry_in)

    async def toolbox(self) -> Toolbox:
        state, setup = self.state, self.state.setup
        # The toolbox is rebuilt for a new environment, unless that would stop running processes.
        basis = (setup.team and setup.team.definition, setup.agent, setup.cwd, setup.labels)
        if self._toolbox:
            built_on, toolbox = self._toolbox
            env = self.keys.env_without
            if built_on == basis and (
                toolbox.place.env is env
                or toolbox.live
                or self.held_command
                or self.running
                or toolbox.place.env == env
            ):
                toolbox.yolo, toolbox.plan_mode = state.yolo, setup.plan_mode
                return toolbox
            await self.close()
        self._toolbox = basis, await self._new_toolbox()
        self._toolbox[1].plan_mode = setup.plan_mode
        return self._toolbox[1]

    async def _new_toolbox(self) -> Toolbox:
        if sandbox := self._new_sandbox():
            sandbox.gate.judge = lambda address: may_reach(self.state, address)
            await sandbox.open()
            self.sandbox = sandbox
        place = replace(self.place, sandbox=sandbox, token=await self._run_token())
        if trial := self.state.setup.trial:
            return TrialToolbox(self.journal, place, trial)
        return Toolbox(self.state.agent, place, self.state.rules, self.state.yolo)

    def _new_sandbox(self) -> Confinement | None:
        if not (self.state.confined and (team := self.state.setup.team)):
            return None
        place, limits = self.place, (team.network_allowlist, team.writable_paths)
        shared = shared_dependencies.sources(self.state.came_from) if self.state.in_worktree else []
        shown, hidden = copy.sight() if (copy := self.trial_copy) else ([], [])
        private = place.scratch / "tmp"
        return Confinement(place.cwd, private, self.home, self.env, *limits, [*shared, *shown], hidden)

    async def remove_temporary_files(self) -> None:
        if self.sandbox:
            await self.sandbox.rest()
        elif self.state.confined:
            await asyncio.to_thread(remove_temporary, self.place.scratch / "tmp")

    async def stop_jobs(self, first: float, last: float) -> None:
        if self._toolbox:
            await self._toolbox[1].stop_jobs(first, last)

    async def stop_calls(self, keep: Container[str] = ()) -> None:
        if stopped := [self.running.pop(call) for call in list(self.running) if call not in keep]:
            for task in stopped:
                task.cancel()
            await asyncio.gather(*stopped, return_exceptions=True)

    async def stop_held_command(self) -> None:
        held, self.held_command = self.held_command, None
        if held:
            await held.stop()

    async def close_external_run(self) -> None:
        """Stops the external agent's process, if there is one."""
        run, self.external_run = self.external_run, None
        if run:
            await run.adapter.close()

    def stop_pulse(self) -> None:
        pulse, self.pulse = self.pulse, None
        if pulse:
            pulse.cancel()

    async def close(self) -> None:
        await self.close_external_run()
        await self.stop_held_command()
        held, sandbox, self._toolbox, self.sandbox = self._toolbox, self.sandbox, None, None
        if held:
            await held[1].close()
        if self.job_watch:
            await asyncio.wait([self.job_watch])
        if sandbox:
            await sandbox.close()

    @property
    def tools_changed(self) -> bool:
        return self._toolbox is not None and self._toolbox[1].changed

    def seen(self, path: str) -> str | None:
        """Returns a file's digest as the agent last saw it. The history has it, so forks and rewinds do."""
        path = trial.in_origin(path) if (trial := self.state.setup.trial) else path
        for entry in reversed(self.state.history):
            for known, digest in entry.item.seen if isinstance(entry.item, ToolResult) else ():
                if known == path:
                    return digest
        return None

    async def notes(self, scope: str) -> list[Note]:
        if not scope:
            return [note for note in self.state.conversation.notes if not note.scope]
        stored, token = await self.journal.topic(scope), self.state.setup.owner
        if token and (common := scope.removesuffix(owner_suffix(token, {}))) != scope:
            # Earlier releases kept every token's notes in one scope. Each token still has those it wrote.
            stored = [*await self.journal.store.topic_of(common, token), *stored]
        notes = (event.note for event in map(decode, stored) if isinstance(event, NoteWritten))
        return [note if note.scope == scope else note.model_copy(update={"scope": scope}) for note in notes]

    async def _run_token(self) -> str | None:
        """Returns the session's token unless it is an admin's, who shares notes with the local user."""
        token = self.state.setup.owner
        if token is None or not any(
            it.type in ("memory", "plan", "tasks") for it in self.state.agent.toolsets
        ):
            return None
        register = tokens.Register()
        for stored in await self.journal.events_of(tokens.STREAM):
            tokens.evolve(register, tokens.EVENTS.decode(stored.type, stored.version, stored.body))
            if (live := register.live.get(token.partition("#")[0])) and live[0].id == token:
                return None if live[0].scope == "admin" else token
        return token

    async def hook(self, event: HookEvent, place: Place | None = None, /, **payload: object) -> Verdict:
        """Runs the agent's hooks for an event of the session. The verdict's reason is safe to store."""
        if self.state.setup.team is None:
            return Verdict("allow")
        verdict = await self.run_hooks(event, {"agent_name": self.state.agent.name} | payload, place)
        return Verdict(verdict.decision, verdict.reason and self.keys.scrub(verdict.reason))

    async def run_hooks(
        self,
        event: HookEvent,
        payload: dict[str, object],
        place: Place | None = None,
        names: Sequence[str] = (),
    ) -> Verdict:
        """Commits first, since a hook can do anything. `names` are a tool's other names."""
        if not self.state.agent.hooked(event):
            return Verdict("allow")
        await self.journal.commit()
        return await run_hooks(self.state.agent, event, place or self.place, payload, names)


def scrubbed(active: ActiveSession, verdict: Verdict) -> Verdict:
    """Removes API keys from a verdict. A rule that contains one cannot be stored, so it is dropped."""
    scrub, rule = active.keys.scrub, verdict.rule
    rule = rule if rule and scrub(rule) == rule else None
    return replace(
        verdict, reason=scrub(verdict.reason), rule=rule, diff=verdict.diff and scrub(verdict.diff)
    )

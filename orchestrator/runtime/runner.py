"""This module defines `Runner`, which performs a session's effects, and handles interrupts and timeouts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.runtime import trials
from orchestrator.runtime.active import ActiveSession, AfterCommit, Blocked
from orchestrator.runtime.calls import answer_calls
from orchestrator.runtime.checkpoints import after_writing, rewind
from orchestrator.runtime.compact import compact
from orchestrator.runtime.edited_calls import approve_edited
from orchestrator.runtime.ending import finish_turn
from orchestrator.runtime.environment import Environment
from orchestrator.runtime.external.turn import follow
from orchestrator.runtime.hooks import run_backlog
from orchestrator.runtime.landing import land
from orchestrator.runtime.output import validate
from orchestrator.runtime.prompt import lacks_directory, step
from orchestrator.runtime.python_tools import receive, wait_for_program
from orchestrator.runtime.summaries import collect, wait_for_summary
from orchestrator.runtime.waits import end_if_over
from orchestrator.session import outcomes as o
from orchestrator.session.decide import Effect, pending
from orchestrator.session.state import State
from orchestrator.system.tasks import spawn

Doing = Callable[[ActiveSession], Awaitable[AfterCommit | None]]
EFFECTS: dict[Effect, Doing] = {
    "ask": step,
    "follow": follow,
    "tools": answer_calls,
    "program": wait_for_program,
    "validate": validate,
    "compact": compact,
    "end": finish_turn,
    "checkpoint": after_writing,
    "rewind": rewind,
    "land": land,
    "wait_for_summary": wait_for_summary,
}
READ_SECONDS = 0.05
_UNTIMED = ("end", "checkpoint", "wait_for_summary")


def _only_prepares(effect: Effect, state: State) -> bool:
    """Whether the effect may start without a commit, because it acts only through `AfterCommit`.

    This keeps a tool round at two commits. Screening a tool call is not harmless if it runs hooks.
    """
    return effect in ("ask", "validate", "checkpoint", "end") or (effect == "tools" and not state.agent.hooks)


class Runner:
    def __init__(self, active: ActiveSession) -> None:
        self.journal, self._active = active.journal, active
        self._environment = Environment(active)
        self.journal.without_secrets = self._environment.without_secrets
        self.journal.has_keys = self._environment.has_keys
        self._unread = False
        """The inbox may hold a command that arrived after it was last read."""

    @property
    def live(self) -> bool:
        """Whether closing the runner would stop running tool processes."""
        return self._active.live

    def wake(self, envs: Sequence[Mapping[str, str]] | None = None) -> None:
        if envs is not None:
            self._environment.receive(envs)
        self._unread = True
        self.journal.wakeup.set()

    async def close(self) -> None:
        await self._active.close()

    async def run(self, *envs: Mapping[str, str]) -> None:
        """Takes the session over, and returns when it has nothing to do until its next command."""
        active, self.journal.keys_changed = self._active, False
        self._environment.receive(envs)
        self._unread = False
        self.journal.wakeup.clear()
        await self.journal.take_over()
        active.directory_missing = bool(active.state.turn) and lacks_directory(active)
        # An external agent that waited here for an approval still has its request open.
        if not (active.external_run and active.external_run.request in active.state.requests.open):
            await active.close_external_run()
            active.report(o.RequestsLost())
        try:
            await self.journal.run(self.step)
        finally:
            active.stop_pulse()
            while active.summaries:
                active.summaries.popitem()[1][0].cancel()
            await active.stop_calls()

    async def step(self) -> bool:
        """Performs the next effect. Returns False if there is none."""
        active, state = self._active, self._active.state
        await self._environment.choose()
        if active.external_run and not active.external_run.wanted(state):
            await active.close_external_run()
        if active.held_command and active.held_command.call.id not in state.calls:
            await active.stop_held_command()
        await active.stop_calls(keep=state.calls)
        if state.files.forgotten and active.has_jobs:
            await active.stop_jobs(*state.files.forgotten)
        collect(active)
        if self.journal.hook_backlog:
            await self._until_interrupted(partial(run_backlog, active))
            return True
        if edit := self.journal.next_edit():
            await self._until_interrupted(partial(approve_edited, active, *edit))
            return True
        if state.wait and await end_if_over(
            active, state.wait, partial(self._environment.pause_if_missing, "ask")
        ):
            return True
        from_program = self.journal.next_from_program()
        if (effect := "program" if from_program else pending(state)) is None:
            if state.turn is None:
                await active.remove_temporary_files()
                await trials.put_away(active)
            return False
        if effect in ("ask", "compact") and state.backoff > time.time():
            if not state.requests.ahead:
                return False
            effect = "wait_for_summary"
        if self._environment.pause_if_missing(effect):
            return True
        start = partial(receive, active, *from_program) if from_program else partial(EFFECTS[effect], active)
        try:
            async with asyncio.timeout(None if effect in _UNTIMED else state.time_left) as active.deadline:
                work = partial(self._perform, effect, start)
                await self._until_interrupted(work, yields=effect == "wait_for_summary")
        except TimeoutError:
            if not (active.deadline and active.deadline.expired()):
                raise
            reason = f"Timed out after {state.setup.timeout:.3g} s of work."
            active.report(o.EffectFailed(o.Ending("failed", reason)))
        except SegueError as error:
            how = o.Ending(
                "refused" if isinstance(error, BadInput) else "failed",
                active.keys.scrub(str(error)),
                error.remedy if isinstance(error.remedy, Remedy) else None,
            )
            active.report(o.EffectFailed(how, error.need if isinstance(error, Blocked) else None))
        return True

    async def _perform(self, effect: Effect, start: Callable[[], Awaitable[AfterCommit | None]]) -> None:
        """Commits before each step of an effect, so that its intent is on disk before anything happens."""
        action = await start() if _only_prepares(effect, self.journal.state) else AfterCommit(start)
        while action:
            if action.only_reads:
                with self._committing_soon():
                    action = await action.perform()
                continue
            for delay in filter(None, await self.journal.commit([action.ticket] if action.ticket else [])):
                await asyncio.sleep(delay)
            action = await action.perform()

    @contextmanager
    def _committing_soon(self) -> Iterator[None]:
        """A slow read must not keep the reply, which is paid for, from the disk and from its viewers."""

        async def commit() -> None:
            with suppress(Exception):  # The next commit raises it again.
                await self.journal.commit()

        timer = asyncio.get_running_loop().call_later(READ_SECONDS, lambda: spawn(commit()))
        try:
            yield
        finally:
            timer.cancel()

    async def _until_interrupted(self, work: Callable[[], Awaitable[None]], yields: bool = False) -> None:
        """Runs `work` until it ends or is interrupted. With `yields`, any applicable command stops it."""
        journal, task = self.journal, asyncio.ensure_future(work())
        task.add_done_callback(lambda _: journal.wakeup.set())

        def over() -> bool:
            return task.done() or journal.interrupted or (yields and journal.has_command)

        try:
            while not over():
                await journal.wakeup.wait()
                journal.wakeup.clear()
                if not over() and collect(self._active):
                    await journal.commit()
                if not over():
                    self._unread = False
                    await journal.read_inbox()
                    while (name := journal.next_immediate()) is not None:
                        await journal.process(name)
                        if journal.next_immediate() is None:
                            await journal.commit()
        finally:
            if self._unread:  # It came just as the work ended, and the next effect may commit nothing.
                journal.wakeup.set()
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
        if not task.cancelled():
            task.result()

"""Does the effects that a session owes, one at a time, and stops one for an interrupt or a time limit."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.model.ports import Host, Store
from orchestrator.runtime.active import ActiveSession, Blocked
from orchestrator.runtime.calls import answer_calls
from orchestrator.runtime.checkpoints import after_writing, rewind
from orchestrator.runtime.compact import compact
from orchestrator.runtime.ending import wrap_up
from orchestrator.runtime.external.turn import follow
from orchestrator.runtime.hooks import tell
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.output import validate
from orchestrator.runtime.programs import attend
from orchestrator.runtime.prompt import lacks_directory, step
from orchestrator.runtime.summaries import collect, linger
from orchestrator.session import outcomes as o
from orchestrator.session.decide import Effect, pending

Doing = Callable[[ActiveSession], Awaitable[None]]
EFFECTS: dict[Effect, Doing] = {
    "ask": step,
    "follow": follow,
    "tools": answer_calls,
    "program": attend,
    "validate": validate,
    "compact": compact,
    "end": wrap_up,
    "checkpoint": after_writing,
    "rewind": rewind,
    "linger": linger,
}


class Runner:
    def __init__(self, stream: str, store: Store, host: Host) -> None:
        self.journal = Journal(stream, store)
        self._active = ActiveSession(self.journal, host)
        self._env: Mapping[str, str] = {}

    @property
    def live(self) -> bool:
        """Whether processes of its tools would end with it."""
        return self._active.live

    def wake(self, env: Mapping[str, str] | None = None) -> None:
        if env is not None:
            self._env = env
        self.journal.knock.set()

    async def close(self) -> None:
        await self._active.close()

    async def run(self, env: Mapping[str, str]) -> None:
        """Takes the session over, and returns when it has nothing to do until its next command."""
        self._env, active = env, self._active
        self.journal.knock.clear()
        await self.journal.take_over()
        active.stranded = bool(active.state.turn) and lacks_directory(active)
        # An external agent that waited here for an approval is still at its request.
        if not (active.work and active.work.request in active.state.requests.open):
            await active.dismiss()
            active.report(o.Lost())
        try:
            await self.journal.run(self._work)
        finally:
            active.stop_pulse()
            while active.summaries:
                active.summaries.popitem()[1][0].cancel()

    async def _work(self) -> bool:
        active, state = self._active, self._active.state
        active.env = self._env
        if active.work and not active.work.wanted(state):
            await active.dismiss()
        if active.held and active.held.call.id not in state.calls:
            await active.release_held()
        if state.files.forgotten and active.has_jobs:
            await active.stop_jobs(*state.files.forgotten)
        collect(active)
        if self.journal.untold:
            await self._until_interrupted(tell)
            return True
        if (effect := pending(state)) is None:
            if state.turn is None:
                await active.rest()
            return False
        try:
            async with asyncio.timeout(
                state.time_left if effect not in ("end", "checkpoint", "linger") else None
            ) as active.deadline:
                await self._until_interrupted(EFFECTS[effect])
        except TimeoutError:
            if not (active.deadline and active.deadline.expired()):
                raise
            active.report(
                o.Broke(o.Ending("failed", f"Timed out after {state.setup.timeout:.3g} s of work."))
            )
        except SegueError as error:
            how = o.Ending(
                "refused" if isinstance(error, BadInput) else "failed",
                active.keys.scrub(str(error)),
                error.remedy if isinstance(error.remedy, Remedy) else None,
            )
            active.report(o.Broke(how, error.need if isinstance(error, Blocked) else None))
        return True

    async def _until_interrupted(self, effect: Doing) -> None:
        journal, task = self.journal, asyncio.ensure_future(effect(self._active))
        task.add_done_callback(lambda _: journal.knock.set())

        def over() -> bool:
            return task.done() or journal.interrupted or (effect is linger and bool(journal.next_command()))

        try:
            while not over():
                await journal.knock.wait()
                journal.knock.clear()
                if not over() and collect(self._active):
                    await journal.commit()
                if not over():
                    await journal.read_inbox()
                    while (name := journal.next_immediate()) is not None:
                        await journal.obey(name)
                        await journal.commit()
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
        if not task.cancelled():
            task.result()

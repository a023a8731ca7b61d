"""The one run loop: apply commands, commit, then do what the session owes."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.ports import Host, Store
from orchestrator.model.rejection import rejected
from orchestrator.runtime.active import ActiveSession, Blocked
from orchestrator.runtime.ask import ask
from orchestrator.runtime.calls import answer_calls
from orchestrator.runtime.compact import compact
from orchestrator.runtime.ending import wrap_up
from orchestrator.runtime.external import follow
from orchestrator.runtime.journal import Journal
from orchestrator.session import turn
from orchestrator.session.commands import Adopt, Command, Interrupt
from orchestrator.session.decide import Effect, decide, jumps_queue, pending, takes_commands
from orchestrator.session.events import CompactionFailed, TurnPaused


class Runner:
    def __init__(self, stream: str, store: Store, host: Host) -> None:
        self._stream, self._store, self._host = stream, store, host
        self._active: ActiveSession | None = None
        self._released: Journal | None = None
        self._env: Mapping[str, str] = {}
        self._knock = asyncio.Event()

    @property
    def live(self) -> bool:
        """Whether processes of its tools would end with it."""
        return self._active is not None and self._active.live

    def wake(self, env: Mapping[str, str] | None = None) -> None:
        if env is not None:
            self._env = env
        self._knock.set()

    async def close(self) -> None:
        if self._active:
            await self._active.close()

    async def run(self, env: Mapping[str, str]) -> None:
        """Takes the session over, and returns when it has nothing to do until its next command."""
        self._env, earlier, self._released = env, self._released, None
        self._knock.clear()
        journal = await Journal.open(self._store, self._stream, earlier)
        active = self._active = self._active or ActiveSession(journal, self._host, env)
        active.journal, journal.on_interrupt = journal, self._knock.set
        # An external agent that waited here for an approval is still at its request.
        if not (active.work and active.work.request in journal.state.requests.open):
            await active.dismiss()
            turn.lose_requests(journal.draft, "The process ended while this call was open.")
        while True:
            active.env = self._env
            await _apply_commands(journal)
            if active.work and not active.work.wanted(journal.state):
                await active.dismiss()
            if effect := pending(journal.state):
                await self._supervise(active, effect)
                continue
            received = journal.received
            await journal.commit(release=True)
            if journal.received == received:
                self._released = journal
                return

    async def _supervise(self, active: ActiveSession, effect: Effect) -> None:
        """Does one effect, unless an interrupt or the session's time limit comes first."""
        limit = active.state.time_left if effect != "end" else None
        try:
            async with asyncio.timeout(limit) as deadline:
                active.deadline = deadline
                await self._until_interrupted(active.journal, _perform(active, effect))
        except TimeoutError:
            if not deadline.expired():
                raise
            reason = f"Timed out after {active.state.setup.timeout:.3g} s of work."
            turn.halt(active.draft, reason)
            if active.state.turn:
                await wrap_up(active, turn.Ending("failed", reason))

    async def _until_interrupted(self, journal: Journal, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: self._knock.set())
        try:
            while not task.done() and not any(isinstance(each, Interrupt) for each in journal.inbox.values()):
                await self._knock.wait()
                self._knock.clear()
                if not task.done():
                    await journal.read_mail()
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
        if not task.cancelled():
            task.result()


async def _apply_commands(journal: Journal) -> None:
    state = journal.state
    while journal.inbox:
        waiting = journal.inbox.items()
        ready = (
            waiting if takes_commands(state) else (each for each in waiting if jumps_queue(state, each[1]))
        )
        if (found := next(iter(ready), None)) is None:
            return
        await _apply(journal, *found)


async def _apply(journal: Journal, name: str, command: Command) -> None:
    before = journal.state.seq
    if isinstance(command, Adopt):
        await journal.fetch(command.source, command.at)
    try:
        decide(journal.draft, command)
    except BadInput as error:
        journal.settle(name, rejected(error))
    else:
        journal.settle(name, {"after": before, "seq": journal.state.seq})


async def _perform(active: ActiveSession, effect: Effect) -> None:
    state, how = active.state, None
    try:
        match effect:
            case "ask":
                how = await ask(active)
            case "follow":
                how = await follow(active)
            case "tools":
                await answer_calls(active)
            case "compact":
                await compact(active)
            case "end":
                how = turn.ending(state)
    except SegueError as error:
        how = _give_up(active, error)
    if how:
        await wrap_up(active, how)


def _give_up(active: ActiveSession, error: SegueError) -> turn.Ending | None:
    """A compaction that the user asked for fails alone. Anything else takes the turn with it."""
    state, reason = active.state, active.keys.scrub(str(error))
    turn.lose_requests(active.draft, reason)
    if compaction := state.compaction:
        active.draft.record(
            CompactionFailed(reason=reason, kind="paused" if isinstance(error, Blocked) else "failed")
        )
        if not compaction.started.automatic:
            return None
    if isinstance(error, Blocked) and state.safe:
        active.draft.record(TurnPaused(need=error.need, reason=reason))
        return None
    turn.halt(active.draft, reason)
    return turn.Ending("refused" if isinstance(error, BadInput) else "failed", reason)

"""The one run loop: apply commands, commit, then do what the session owes."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any

from orchestrator.effects.ask import ask
from orchestrator.effects.calls import answer_calls
from orchestrator.effects.compact import compact
from orchestrator.effects.desk import Blocked, Desk
from orchestrator.effects.ending import wrap_up
from orchestrator.effects.external import follow
from orchestrator.effects.journal import Journal
from orchestrator.errors import BadInput, SegueError
from orchestrator.ports import Host, Store
from orchestrator.session import turn
from orchestrator.session.commands import Adopt, Command, Interrupt
from orchestrator.session.decide import Effect, decide, jumps_queue, pending, takes_commands
from orchestrator.session.events import CompactionFailed, TurnPaused


class Runner:
    def __init__(self, stream: str, store: Store, host: Host) -> None:
        self._stream, self._store, self._host = stream, store, host
        self._desk: Desk | None = None
        self._released: Journal | None = None
        self._env: Mapping[str, str] = {}
        self._knock = asyncio.Event()

    @property
    def live(self) -> bool:
        """Whether processes of its tools would end with it."""
        return self._desk is not None and self._desk.live

    def wake(self, env: Mapping[str, str] | None = None) -> None:
        if env is not None:
            self._env = env
        self._knock.set()

    async def close(self) -> None:
        if self._desk:
            await self._desk.close()

    async def run(self, env: Mapping[str, str]) -> None:
        """Takes the session over, and returns when it has nothing to do until its next command."""
        self._env, earlier, self._released = env, self._released, None
        self._knock.clear()
        journal = await Journal.open(self._store, self._stream, earlier)
        desk = self._desk = self._desk or Desk(journal, self._host, env)
        desk.journal, journal.on_interrupt = journal, self._knock.set
        # An external agent that waited here for an approval is still at its request.
        if not (desk.work and desk.work.request in journal.state.open_requests):
            await desk.dismiss()
            turn.lose_requests(journal.draft, "The process ended while this call was open.")
        while True:
            desk.env = self._env
            await _apply_commands(journal)
            if desk.work and not desk.work.wanted(journal.state):
                await desk.dismiss()
            if effect := pending(journal.state):
                await self._supervise(desk, effect)
                continue
            received = journal.received
            await journal.commit(release=True)
            if journal.received == received:
                self._released = journal
                return

    async def _supervise(self, desk: Desk, effect: Effect) -> None:
        """Does one effect, unless an interrupt or the session's time limit comes first."""
        limit = desk.state.time_left if effect != "end" else None
        try:
            async with asyncio.timeout(limit) as deadline:
                desk.deadline = deadline
                await self._until_interrupted(desk.journal, _perform(desk, effect))
        except TimeoutError:
            if not deadline.expired():
                raise
            reason = f"Timed out after {desk.state.setup.timeout:.3g} s of work."
            turn.halt(desk.draft, reason)
            if desk.state.turn:
                await wrap_up(desk, turn.Ending("failed", reason))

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
        journal.settle(name, {"error": str(error)})
    else:
        journal.settle(name, {"after": before, "seq": journal.state.seq})


async def _perform(desk: Desk, effect: Effect) -> None:
    state, how = desk.state, None
    try:
        match effect:
            case "ask":
                how = await ask(desk)
            case "follow":
                how = await follow(desk)
            case "tools":
                await answer_calls(desk)
            case "compact":
                await compact(desk)
            case "end":
                how = turn.ending(state)
    except SegueError as error:
        how = _give_up(desk, error)
    if how:
        await wrap_up(desk, how)


def _give_up(desk: Desk, error: SegueError) -> turn.Ending | None:
    """A compaction that the user asked for fails alone. Anything else takes the turn with it."""
    state, reason = desk.state, desk.keys.scrub(str(error))
    turn.lose_requests(desk.draft, reason)
    if compaction := state.compaction:
        desk.draft.record(
            CompactionFailed(reason=reason, kind="paused" if isinstance(error, Blocked) else "failed")
        )
        if not compaction.started.automatic:
            return None
    if isinstance(error, Blocked) and state.safe:
        desk.draft.record(TurnPaused(need=error.need, reason=reason))
        return None
    turn.halt(desk.draft, reason)
    return turn.Ending("refused" if isinstance(error, BadInput) else "failed", reason)

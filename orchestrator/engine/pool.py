"""`Pool` starts and retires actors, and assigns sessions to them.

It is only the scheduling policy. The `Process` protocol hides Ray.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from eventstore.errors import Unavailable
from orchestrator.engine.crowding import sessions_each
from orchestrator.engine.outcomes import CachedSessions, RunResult
from orchestrator.system.tasks import spawn

RETIRE_SECONDS = 20
PRELOAD_AFTER_SECONDS = 0.3
STUCK_TICKS = 120


class Died(Exception):
    """An actor's process is gone. The message says how."""


class Process(Protocol):
    """A session actor. Whatever is awaited may raise `Died`."""

    async def ready(self, nodes: list[str]) -> int: ...

    async def warm(self) -> None: ...

    async def run(self, stream: str, env: bytes) -> tuple[RunResult, CachedSessions]: ...

    async def ping(self, nodes: list[str]) -> CachedSessions: ...

    def wake(self, stream: str, env: bytes | None) -> None: ...

    def kill(self) -> None: ...


class Requirements(NamedTuple):
    share: int = 1
    """How many sessions the user asked to have in its actor. With 1, the pool decides."""
    nodes: frozenset[str] | None = None
    """The nodes that it may run on. None allows any."""
    urgent: bool = False
    """It was interrupted, so it may join a busy actor. Waiting would let its children run on."""
    alone: bool = False
    """It may be what crashes its actor, so it shares none even when the pool is full."""
    task: bool = False
    """It belongs to a batch. Tasks are counted apart, so that a crowd of them leaves a chat its own actor."""

    def allows(self, node: str) -> bool:
        return self.nodes is None or node in self.nodes


@dataclass(eq=False)
class Run:
    stream: str
    need: Requirements
    ended: asyncio.Future[RunResult]
    env: bytes | None = None
    """The environment that its actor was last given."""
    in_program: bool = False
    """It waited for a Python tool at the last tick, as far as the pool has had reason to ask."""


@dataclass(eq=False)
class Actor:
    process: Process
    node: str
    pid: int | None = None
    """None while it starts."""
    runs: dict[str, Run] = field(default_factory=dict)
    share: int = 1
    """The most sessions that those in it allow."""
    kept: CachedSessions = field(default_factory=dict)
    warming: asyncio.Task[None] | None = None
    idle_since: float = field(default_factory=time.monotonic)
    unanswered: int = 0

    @property
    def spare(self) -> bool:
        return self.pid is not None and not self.runs

    @property
    def warm(self) -> bool:
        return self.warming is not None and self.warming.done()

    def can_lend(self, need: Requirements) -> bool:
        """Whether it has room, if the sessions that wait for a Python tool are not counted."""
        runs = self.runs.values()
        working = sum(not run.in_program for run in runs)
        return working < min(need.share, self.share) and not any(run.need.alone for run in runs)


class Pool:
    def __init__(
        self,
        launch: Callable[[str], Process],
        env_of: Callable[[str], bytes],
        size: int,
        warm: int,
        most_shared: int = 1,
    ) -> None:
        """`size` and `warm` count the actors of one node. `most_shared` limits the pool's own sharing."""
        self._launch, self._env_of = launch, env_of
        self._size, self.warm, self._most_shared = size, warm, most_shared
        self.low_memory = False
        """On a single node, this holds back further sessions while there is one at work for each core."""
        self._running = Counter[Requirements]()
        self._nodes: Mapping[str, int] = {}
        self._queues: dict[Requirements, dict[str, Run]] = {}
        self._placed: dict[str, Actor] = {}
        self._resting: dict[str, float] = {}
        self._arranging = False
        self.actors: list[Actor] = []
        self.problem: str | None = None

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def ready(self) -> bool:
        """Whether start-up is complete: an actor is warm or busy, or none is wanted."""
        return not self.warm or any(actor.warm or actor.runs for actor in self.actors)

    def is_queued(self, stream: str) -> bool:
        return any(stream in queue for queue in self._queues.values())

    def hurry(self, stream: str) -> None:
        """Makes a queued session urgent."""
        run = next(queue for queue in self._queues.values() if stream in queue).pop(stream)
        run.need = run.need._replace(urgent=True)
        self._queues.setdefault(run.need, {})[stream] = run
        self._arrange_soon()

    async def run(self, stream: str, need: Requirements, *, first: bool = False) -> RunResult:
        """Waits for an actor, and runs the session there. `first` puts it at the head of its queue."""
        run = Run(stream, need, asyncio.get_running_loop().create_future())
        queue = self._queues.setdefault(need, {})
        if first:
            del self._queues[need]
            self._queues = {need: {stream: run, **queue}, **self._queues}
        else:
            queue[stream] = run
        self._arrange_soon()
        return await run.ended

    def wake(self, stream: str) -> None:
        if actor := self._placed.get(stream):
            run, env = actor.runs[stream], self._env_of(stream)
            if run.env is not None:
                actor.process.wake(stream, None if env == run.env else env)
                run.env = env

    def use(self, nodes: Mapping[str, int]) -> None:
        """Sets the usable nodes, with their CPU counts. Sessions on any other node are rescheduled."""
        self._nodes = nodes
        for actor in [actor for actor in self.actors if actor.node not in nodes]:
            self._remove(actor, RunResult("dropped"))
        # These were matched against the old set of nodes, so they must be matched again.
        for need in [need for need in self._queues if need.nodes is not None]:
            for run in self._queues.pop(need).values():
                if not run.ended.done():
                    run.ended.set_result(RunResult("dropped"))
        self._arrange_soon()

    def note_waits(self, in_program: Callable[[str], bool]) -> None:
        """Finds the sessions that can lend their actors. Their tools may be waiting for a queued session."""
        queued = self.queued
        for stream, actor in self._placed.items():
            actor.runs[stream].in_program = bool(queued) and in_program(stream)

    def tick(self) -> None:
        """Removes dead, stuck and surplus actors. The driver calls it once a second."""
        for actor in list(self.actors):
            actor.unanswered += 1
            if actor.unanswered > STUCK_TICKS:
                self._remove(actor, RunResult("crashed", f"it did not respond for {STUCK_TICKS} seconds"))
            elif actor.unanswered == 1 and actor.pid:
                spawn(self._ping(actor))
        for node in self._nodes:
            spares = [actor for actor in self.actors if actor.node == node and actor.spare]
            spares.sort(key=lambda actor: (any(actor.kept.values()), actor.idle_since), reverse=True)
            for actor in spares[self.warm :]:
                if not any(actor.kept.values()) and time.monotonic() - actor.idle_since > RETIRE_SECONDS:
                    self._remove(actor, RunResult("dropped"))
        self._arrange_soon()

    def close(self) -> None:
        """Stops starting actors and assigning sessions."""
        self._nodes, self._queues = {}, {}

    def _arrange_soon(self) -> None:
        if not self._arranging:
            self._arranging = True
            asyncio.get_running_loop().call_soon(self._arrange)

    def _arrange(self) -> None:
        self._arranging = False
        for actor in self.actors:
            # Only this actor has a session's background jobs, so the session returns even if it is busy.
            for stream in [stream for stream, live in actor.kept.items() if live]:
                for need, queue in self._queues.items():
                    if stream in queue and need.allows(actor.node):
                        self._place(queue.pop(stream), actor)
        # Each queue gets a turn in every round, so that a large batch does not keep a chat waiting.
        turns = list(self._queues)
        while turns:
            turns = [need for need in turns if self._place_next(need)]
        self._grow()
        for actor in self.actors:
            if actor.spare and actor.warming is None:
                actor.warming = spawn(self._preload(actor))

    def _place_next(self, need: Requirements) -> bool:
        queue = self._queues[need]
        if not queue:
            del self._queues[need]
            return False
        stream = next(iter(queue))
        if self._holds_back() and not need.urgent:
            return False
        share = self._share(need)
        usable = [actor for actor in self.actors if actor.pid and need.allows(actor.node)]
        fitting = [actor for actor in usable if need.urgent or len(actor.runs) < min(share, actor.share)]
        if not (fitting or need.alone) and self._is_full(need):
            fitting = [actor for actor in usable if actor.can_lend(need)]
        if not fitting:
            return False
        busy = Counter(actor.node for actor in self.actors if actor.runs)
        best = min(
            fitting,
            key=lambda actor: (
                len(actor.runs) >= min(share, actor.share),
                stream not in actor.kept,
                not actor.runs,
                len(actor.runs),
                any(actor.kept.values()),
                not actor.warm,
                busy[actor.node],
                -actor.idle_since,
            ),
        )
        self._place(queue.pop(stream), best)
        self._queues[need] = self._queues.pop(need)
        return True

    def _share(self, need: Requirements) -> int:
        """Returns how many sessions of this kind go in one actor, as things stand."""
        if need.alone or need.share > 1:
            return need.share
        counts = (*self._running.items(), *((each, len(queue)) for each, queue in self._queues.items()))
        demand = sum(count for each, count in counts if (each.task, each.share) == (need.task, 1))
        cores = [count for node, count in self._nodes.items() if need.allows(node)]
        return sessions_each(demand, cores, self._size, self._most_shared)

    def _holds_back(self) -> bool:
        if not self.low_memory or len(self._nodes) > 1:
            return False
        working = sum(not run.in_program for actor in self.actors for run in actor.runs.values())
        return working >= sum(self._nodes.values())

    def _place(self, run: Run, actor: Actor) -> None:
        need = run.need
        self._running[need] += 1
        allows = self._most_shared if need.share < self._share(need) else need.share
        actor.share = min(actor.share, allows) if actor.runs else allows
        actor.runs[run.stream] = run
        self._placed[run.stream] = actor
        spawn(self._run_on(run, actor))

    def _grow(self) -> None:
        if self._holds_back():
            return
        starting = [actor for actor in self.actors if actor.pid is None]
        coming = list(starting)
        for need, queue in self._queues.items():
            for _ in range(math.ceil(len(queue) / self._share(need))):
                if promised := next((actor for actor in coming if need.allows(actor.node)), None):
                    coming.remove(promised)
                elif nodes := [node for node in self._nodes if need.allows(node) and self._has_room(node)]:
                    self._start(min(nodes, key=lambda node: len(self._on(node))))
                else:
                    break
        for node in self._nodes:
            actors = self._on(node)
            spares = sum(actor.spare for actor in actors)
            if spares < self.warm and all(actor.pid for actor in actors) and self._has_room(node):
                self._start(node)

    def _on(self, node: str) -> list[Actor]:
        return [actor for actor in self.actors if actor.node == node]

    def _is_full(self, need: Requirements) -> bool:
        return all(len(self._on(node)) >= self._size for node in self._nodes if need.allows(node))

    def _has_room(self, node: str) -> bool:
        """Limits concurrent starts, which use CPU. A short session often frees an actor sooner anyway."""
        actors = self._on(node)
        starting = sum(actor.pid is None for actor in actors)
        rested = time.monotonic() >= self._resting.get(node, 0)
        return rested and len(actors) < self._size and starting < max(2, self._nodes[node])

    def _start(self, node: str) -> None:
        actor = Actor(self._launch(node), node)
        self.actors.append(actor)
        spawn(self._await_start(actor))

    async def _await_start(self, actor: Actor) -> None:
        try:
            actor.pid = await actor.process.ready(list(self._nodes))
        except Died as death:
            if actor in self.actors:
                self.problem = f"A session actor could not start ({death}). Run `segue doctor`."
                self._resting[actor.node] = time.monotonic() + 1
            self._remove(actor, RunResult("dropped"))
        else:
            self.problem, actor.unanswered, actor.idle_since = None, 0, time.monotonic()
            self._arrange_soon()

    async def _preload(self, actor: Actor) -> None:
        # Loading blocks the actor, so a session that is about to come, and may not need it, goes first.
        await asyncio.sleep(PRELOAD_AFTER_SECONDS)
        if not actor.spare:
            actor.warming = None
            return
        try:
            await actor.process.warm()
        except Died as death:
            self._remove(actor, RunResult("crashed", str(death)))

    async def _ping(self, actor: Actor) -> None:
        try:
            actor.kept = await actor.process.ping(list(self._nodes))
        except Died as death:
            self._remove(actor, RunResult("crashed", str(death)))
        actor.unanswered = -1

    async def _run_on(self, run: Run, actor: Actor) -> None:
        try:
            run.env = self._env_of(run.stream)
            ending, actor.kept = await actor.process.run(run.stream, run.env)
        except Died as death:
            self._remove(actor, RunResult("crashed", str(death)))
        except Unavailable:
            self._end(run, actor, RunResult("dropped"))
        else:
            self._end(run, actor, ending)

    def _end(self, run: Run, actor: Actor, ending: RunResult) -> None:
        if actor.runs.get(run.stream) is run:
            del actor.runs[run.stream], self._placed[run.stream]
            self._running -= Counter([run.need])
            actor.idle_since = time.monotonic()
            if not actor.runs:
                actor.share = 1
            if not run.ended.done():
                run.ended.set_result(ending)
            self._arrange_soon()

    def _remove(self, actor: Actor, ending: RunResult) -> None:
        if actor in self.actors:
            self.actors.remove(actor)
            actor.process.kill()
            for run in list(actor.runs.values()):
                self._end(run, actor, ending)
            self._arrange_soon()

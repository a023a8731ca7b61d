"""The pool's policy, with actors that are plain objects."""

import asyncio
import functools
import itertools

from orchestrator.engine import pool as policy
from orchestrator.engine.outcomes import RunResult
from orchestrator.engine.pool import Died, Pool, Requirements

PIDS = itertools.count(1)


class Process:
    def __init__(self, node):
        self.node, self.runs, self.kept, self.woken = node, {}, {}, []
        self.killed = self.frozen = False

    async def ready(self, nodes):
        return next(PIDS)

    async def warm(self):
        pass

    async def run(self, stream, env):
        self.runs[stream] = asyncio.get_running_loop().create_future()
        try:
            self.kept[stream] = await self.runs[stream]
        finally:
            del self.runs[stream]
        return RunResult("released"), dict(self.kept)

    async def ping(self, nodes):
        if self.frozen:
            await asyncio.Event().wait()
        if self.killed:
            raise Died("killed")
        return dict(self.kept)

    def wake(self, stream, env):
        self.woken.append((stream, env))

    def kill(self):
        self.killed = True
        for run in self.runs.values():
            if not run.done():
                run.set_exception(Died("killed"))


class World:
    def __init__(self, size=4, warm=1, nodes=("head",), most_shared=1):
        self.env, self.endings = b"first", {}
        self.pool = Pool(Process, lambda _: self.env, size, warm, most_shared)
        self.pool.use(dict.fromkeys(nodes, 2))

    async def settle(self):
        for _ in range(100):
            await asyncio.sleep(0)

    async def start(self, *streams, share=1, nodes=None, **more):
        for stream in streams:
            need = Requirements(share, nodes, **more)
            self.endings[stream] = asyncio.create_task(self.pool.run(stream, need))
        await self.settle()

    async def release(self, stream, live=False):
        self.process(stream).runs[stream].set_result(live)
        await self.settle()

    def process(self, stream):
        [process] = [actor.process for actor in self.pool.actors if stream in actor.process.runs]
        return process

    @property
    def groups(self):
        return sorted("".join(sorted(actor.runs)) for actor in self.pool.actors)


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@in_loop
async def test_each_session_has_an_actor_to_itself_and_one_is_kept_ready():
    world = World()
    await world.start(*"ab")
    assert world.groups == ["", "a", "b"]


@in_loop
async def test_past_the_pools_size_sessions_queue_in_order():
    world = World(size=2)
    await world.start(*"abcd")
    assert (world.groups, world.pool.queued) == (["a", "b"], 2)
    await world.release("a")
    assert world.groups == ["b", "c"]


@in_loop
async def test_a_full_pool_lends_the_actor_of_a_session_that_waits_for_a_python_tool():
    world = World(size=2)
    await world.start(*"abcd")
    lonely = asyncio.create_task(world.pool.run("z", Requirements(alone=True), first=True))
    for waiting, groups in [
        ("", ["a", "b"]),
        ("a", ["ac", "b"]),
        ("abc", ["ac", "bd"]),
        ("abcd", ["ac", "bd"]),
    ]:
        await world.settle()
        world.pool.note_waits(waiting.__contains__)
        world.pool.tick()
        await world.settle()
        assert world.groups == groups
    assert world.pool.is_queued("z") and not lonely.done()


@in_loop
async def test_sharing_stops_at_its_limit_and_never_takes_in_a_session_that_wants_none():
    world = World()
    await world.start("z")
    await world.start(*"abcde", share=3)
    assert world.groups == ["", "abc", "de", "z"]


@in_loop
async def test_a_crowd_is_spread_over_the_cores_and_leaves_others_an_actor_each():
    world = World(size=32, warm=0, most_shared=500)
    await world.start("x")
    await world.start(*map(str, range(200)), task=True)
    await world.start("y")
    await world.start("z", task=True, alone=True)
    assert sorted(len(actor.runs) for actor in world.pool.actors) == [1, 1, 1, 100, 100]
    assert {"x", "y", "z"} < set(world.groups)
    for number in range(50):
        await world.release(str(number))
        await world.start(f"later {number}", task=True)
    assert len(world.pool.actors) == 5 and not world.pool.queued


@in_loop
async def test_sessions_keep_their_own_actors_while_there_is_room_and_later_ones_share():
    world = World(size=32, warm=0, most_shared=500)
    for stream in "abcdefghijk":
        await world.start(stream)
    assert world.groups == [*"abcdefgh", "ijk"]


@in_loop
async def test_the_pool_s_own_sharing_has_a_limit():
    world = World(size=3, warm=0, most_shared=4)
    await world.start(*"abcdefghijklmn")
    assert [len(it) for it in world.groups] == [4, 4, 4] and world.pool.queued == 2


@in_loop
async def test_while_memory_is_low_only_one_session_for_each_core_works():
    world = World(size=32, warm=0, most_shared=500)
    world.pool.low_memory = True
    await world.start(*"abcd")
    assert world.pool.queued == 2
    world.pool.note_waits("a".__eq__)  # Its tool may be waiting for a queued session.
    for low, queued in [(True, 1), (False, 0)]:
        world.pool.low_memory = low
        world.pool.tick()
        await world.settle()
        assert world.pool.queued == queued


@in_loop
async def test_a_chat_does_not_wait_for_the_end_of_a_batch():
    world = World(size=1)
    await world.start(*"abcdef", nodes=frozenset(["head"]))
    await world.start("z")
    await world.release("a")
    if world.groups != ["z"]:
        await world.release("b")
    assert world.groups == ["z"]


@in_loop
async def test_a_session_returns_to_the_actor_that_remembers_it():
    world = World()
    await world.start(*"abc")
    last = world.process("b")
    for stream in "abc":
        await world.release(stream)
    await world.start("b")
    assert world.process("b") is last


@in_loop
async def test_a_session_returns_to_its_background_jobs_even_in_a_busy_actor():
    world = World(size=1)
    await world.start("a")
    await world.release("a", live=True)
    await world.start("b")
    await world.start("a")
    assert world.groups == ["ab"]


@in_loop
async def test_spare_actors_retire_unless_they_keep_processes(monkeypatch):
    monkeypatch.setattr(policy, "RETIRE_SECONDS", -1)
    world = World()
    await world.start(*"abc")
    keepers = [world.process("a"), world.process("b")]
    for stream in "abc":
        await world.release(stream, live=stream != "c")
    world.pool.tick()
    await world.settle()
    assert {actor.process for actor in world.pool.actors} == set(keepers)


@in_loop
async def test_a_dead_actor_ends_its_sessions_as_crashed_and_is_replaced():
    world = World()
    await world.start(*"ab", share=2)
    world.process("a").kill()
    await world.settle()
    assert [world.endings[stream].result().kind for stream in "ab"] == ["crashed"] * 2
    assert world.groups == [""]


@in_loop
async def test_an_actor_that_stops_answering_is_killed_and_others_are_not():
    world = World()
    await world.start(*"ab")
    stuck = world.process("a")
    stuck.frozen = True
    for _ in range(policy.STUCK_TICKS + 3):
        world.pool.tick()
        await world.settle()
    assert stuck.killed
    assert "did not respond" in world.endings["a"].result().reason
    assert not world.endings["b"].done()


@in_loop
async def test_sessions_spread_over_nodes_unless_their_files_pin_them():
    world = World(nodes=("head", "one", "two"))
    await world.start(*"abc")
    assert {world.process(stream).node for stream in "abc"} == {"head", "one", "two"}
    await world.start(*"xy", nodes=frozenset(["head"]))
    assert {world.process(stream).node for stream in "xy"} == {"head"}


@in_loop
async def test_a_lost_node_is_no_fault_of_its_sessions():
    world = World(nodes=("head", "one"))
    await world.start("a", nodes=frozenset(["one"]))
    world.pool.use({"head": 2})
    await world.settle()
    assert world.endings["a"].result().kind == "dropped"
    assert {actor.node for actor in world.pool.actors} == {"head"}


@in_loop
async def test_a_wake_up_carries_the_environment_only_when_it_has_changed():
    world = World()
    await world.start("a")
    world.pool.wake("a")
    world.env = b"second"
    world.pool.wake("a")
    assert world.process("a").woken == [("a", None), ("a", b"second")]

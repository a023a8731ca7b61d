"""A runner hears of every command, whenever it arrives."""

import asyncio

from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.runner import Runner


def test_a_command_that_arrives_just_as_an_effect_ends_is_read_during_the_next(world):
    async def play():
        read = asyncio.Event()

        class Store:
            async def inbox(self, *_):
                read.set()
                return []

        runner = Runner(ActiveSession(Journal("a", Store()), world))

        async def ends_as_it_arrives():
            asyncio.get_running_loop().call_soon(runner.wake)

        await runner._until_interrupted(ends_as_it_arrives)
        await asyncio.wait_for(runner._until_interrupted(read.wait), 10)
        return read.is_set()

    world.serve([])
    assert asyncio.run(play())

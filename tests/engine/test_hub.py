import asyncio
import os
import resource

import pytest

from eventstore.errors import DiskFull, Stale, StoreError
from eventstore.records import Commit
from orchestrator.engine.hub import Hub
from orchestrator.engine.pacing import Pacing
from orchestrator.model.engine import Delta
from orchestrator.model.ports import Ticket
from tests.eventstore.samples import envelope, events


def test_commits_share_one_transaction_and_a_stale_one_fails_alone(writer):
    async def scenario():
        hub, statements = Hub(writer), []
        epochs = {stream: (await hub.activate(stream)).epoch for stream in "abc"}
        await hub.activate("b")
        writer.db.connection.set_trace_callback(statements.append)
        commits = [hub.commit(Commit(name, epoch, 0, events=events(1, 1))) for name, epoch in epochs.items()]
        outcomes = await asyncio.gather(*commits, return_exceptions=True)
        assert [isinstance(outcome, Stale) for outcome in outcomes] == [False, True, False]
        assert statements.count("COMMIT") == 1

    asyncio.run(scenario())
    assert [len(writer.events(stream)) for stream in "abc"] == [1, 0, 1]


def test_a_commit_that_fails_halfway_leaves_nothing(writer):
    async def scenario():
        hub = Hub(writer)
        epoch = (await hub.activate("a")).epoch
        with pytest.raises(Exception, match="UNIQUE"):
            await hub.commit(Commit("a", epoch, 0, events=events(1, 1) * 2))

    asyncio.run(scenario())
    assert (writer.head("a").seq, writer.digest("a", 1)) == (0, None)


def test_a_full_disk_holds_commits_refuses_clients_and_resumes_with_room(writer):
    async def scenario():
        hub = Hub(writer, retry_seconds=0.01)
        epochs = {stream: (await hub.activate(stream)).epoch for stream in "ab"}
        writer.db.connection.execute("PRAGMA max_page_count = 50")
        small = asyncio.create_task(hub.commit(Commit("a", epochs["a"], 0, events=events(1, 1))))
        large = asyncio.create_task(
            hub.commit(Commit("b", epochs["b"], 0, events=events(1, 1, os.urandom(10**6))))
        )
        assert "is full" in (await hub.notices()).problem
        with pytest.raises(DiskFull, match="Make room"):
            await hub.enqueue([envelope("1")])
        assert not large.done()
        assert writer.events("b") == writer.inbox("a") == []
        writer.db.connection.execute("PRAGMA max_page_count = 100000")
        await asyncio.gather(small, large)
        assert (await hub.notices()).problem is None

    asyncio.run(scenario())
    assert [len(writer.events(stream)) for stream in "ab"] == [1, 1]


def test_a_failing_disk_fails_the_commit_at_once_and_is_not_called_full(writer):
    async def scenario():
        hub = Hub(writer)
        epoch = (await hub.activate("a")).epoch
        # The file's size is capped, so the system refuses the write on a disk that has room.
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
        try:
            with pytest.raises(StoreError, match="SQLITE_IOERR"):
                large = Commit("a", epoch, 0, events=events(1, 1, os.urandom(2**24)))
                await asyncio.wait_for(hub.commit(large), 20)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert hub.problem is None
        await hub.commit(Commit("a", epoch, 0, events=events(1, 1)))

    asyncio.run(scenario())
    assert writer.events("a") == events(1, 1)


def test_notices_carry_wake_ups_and_only_watched_text(writer):
    async def scenario():
        hub = Hub(writer)
        await hub.watch(["a"])
        epoch = (await hub.activate("a")).epoch
        hub.show("a", 1, 0, "seen")
        hub.show("b", 1, 0, "unseen")
        assert (await hub.commit(Commit("a", epoch, 0, envelopes=[envelope("1", "b")]))).watched
        assert await hub.notices() == (["b"], ["a"], [Delta("a", 1, 0, "seen")], None)
        assert await hub.notices(0) == ([], [], [], None)

    asyncio.run(scenario())


def test_a_request_limit_spaces_turns_and_a_429_holds_back_only_its_endpoint():
    pacing = Pacing()
    assert [pacing.delay(Ticket("one", 30), 100) for _ in range(3)] == [0, 2, 4]
    pacing.slow("two", 107)
    assert [pacing.delay(Ticket(name, None), 100) for name in ("two", "two", "three")] == [7, 7, 0]
    assert pacing.delay(Ticket("one", 30), 200) == 0

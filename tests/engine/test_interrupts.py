"""An interrupt needs no free actor."""

import asyncio
import re

import pytest

from orchestrator.session import commands as c
from tests.fake_model import use
from tests.runtime.world import World


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = World(tmp_path, monkeypatch, pool_size=2)
    yield made
    made.check()
    made.close()


@pytest.mark.parametrize("children", [6, 60])
def test_a_tree_that_fills_the_pool_stops_and_its_queued_children_ask_nothing(world, children):
    def script(request):
        if "You are root" in request.system:
            return [use("transfer_task", agent="helper", task=f"Part {n}.") for n in range(children)]
        return "Never heard."

    world.serve(script)
    world.before_reply = lambda _: asyncio.Event().wait() if len(world.turns) > 1 else asyncio.sleep(0)
    root = world.begin(sub_agents=["helper"], agents={"helper": {}})
    world.settle(until=lambda: len(world.turns) == 3 and world.pool.queued)
    world.apply(root, c.Interrupt())
    tree = [info for _, info in world.archive.tree()]
    assert len(tree) > 3 and {info.outcome for info in tree} == {"interrupted"}
    assert len(world.turns) == 3
    assert len(world.pool.actors) == 2


def test_a_queued_session_stops_while_others_keep_every_actor(world):
    world.serve(lambda _: "Never heard.")
    world.before_reply = lambda _: asyncio.Event().wait()
    sessions = [world.begin(f"Task {n}.") for n in range(3)]
    world.settle(until=lambda: len(world.turns) == 2 and world.pool.queued)
    world.post(sessions[2], c.Interrupt())
    world.settle(until=lambda: sessions[2] not in world.supervisor.active)
    assert world.archive.info(sessions[2]).outcome == "interrupted"
    assert sorted(re.search(r"Task \d", each.text)[0] for each in world.turns) == ["Task 0", "Task 1"]
    assert set(world.tasks) == set(sessions[:2])

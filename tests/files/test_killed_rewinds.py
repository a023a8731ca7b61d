"""Random histories on the real runner, with kills inside tools, checkpoints and rewinds."""

import random
import time

import pytest

from orchestrator.files import pulse, restoring
from orchestrator.queries.changes import session_steps
from orchestrator.runtime import checkpoints
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.rewinding import point_before, undo_of
from orchestrator.tools.toolbox import Toolbox
from tests.fake_model import use
from tests.files.folder import disturb, everything
from tests.runtime.world import World, ticks


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = World(tmp_path, monkeypatch)
    yield made
    made.close()


def rewind(world, session, order):
    world.apply(session, c.Rewind(rewind=order, seen=world.state(session).seq))


def last_turns(world, session, turns):
    to = point_before(world.state(session), turns)
    steps = [step for step in session_steps(world.archive, session).after(to, 0) if step.after.changes]
    return e.RewindStarted(
        to=to, steps=tuple(s.ref for s in steps), changes=tuple(s.after.changes for s in steps)
    )


@pytest.mark.parametrize("seed", range(6))
def test_any_history_with_kills_is_taken_back_and_brought_forward(world, monkeypatch, seed):
    chance, kills, real_run, real_apply = random.Random(seed), [], Toolbox.run, restoring.apply

    async def run(toolbox, call, *more):
        for _ in range(3):
            disturb(world.cwd, chance)
        if chance.random() < 0.4:
            kills.append("tool"), world.loop.call_soon(world.crash, session)
            await ticks(100)
        return await real_run(toolbox, call, *more)

    async def half_apply(work, *arguments, **options):
        if work is real_apply and kills[-1:] != ["rewind"]:
            repository, directory, changes = arguments
            work(repository, directory, dict(list(changes.items())[: chance.randint(0, len(changes))]))
            kills.append("rewind"), world.loop.call_soon(world.crash, session)
            await ticks(100)
        return work(*arguments, **options)

    monkeypatch.setattr(Toolbox, "run", run)
    monkeypatch.setattr(checkpoints.asyncio, "to_thread", half_apply)
    world.serve([use("shell", cmd=":"), use("shell", cmd=": again"), "Done."] * 3)
    for _ in range(8):
        disturb(world.cwd, chance)
    states = [everything(world.cwd)]
    session = world.begin(toolsets=[{"type": "shell"}])
    world.settle()
    for turn in range(2):
        states.append(everything(world.cwd))
        (world.cwd / "mine").write_text(f"edit {turn}")
        world.send(session, "More.")
    end, view, turns = everything(world.cwd), world.state(session).view, chance.randint(1, 3)

    rewind(world, session, last_turns(world, session, turns))
    assert everything(world.cwd) == states[-turns] | {"mine": end["mine"]}
    assert len(world.state(session).view) == 6 * (3 - turns) and "rewind" in kills
    kills.clear()
    rewind(world, session, undo_of(world.state(session), False))
    assert everything(world.cwd) == end and world.state(session).view == view
    world.check()


def test_what_the_user_does_while_the_engine_is_dead_is_not_the_agent_s(world, monkeypatch):
    monkeypatch.setattr(pulse, "_GRACE_SECONDS", 0.05)
    world.serve([use("shell", cmd="touch theirs; sleep 100"), "Done."])
    session = world.begin(toolsets=[{"type": "shell"}])
    world.settle(until=(world.cwd / "theirs").exists)
    world.do(ticks(10))
    world.runners[session]._active.stop_pulse()  # A real process would not run on after its death.
    world.crash(session)
    time.sleep(0.1), (world.cwd / "mine").touch()
    world.settle()
    [step] = world.events(session, e.FilesChanged)
    assert (step.paths, step.uncovered) == (("theirs",), ("mine",))

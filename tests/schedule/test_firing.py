"""Schedules on the real engine, with a clock that the test moves."""

import time

import pytest

from orchestrator.batch.events import Task
from orchestrator.model.items import Message
from orchestrator.model.team import Budget
from orchestrator.queries import purge, schedules
from orchestrator.schedule import events as s
from orchestrator.schedule.timing import Timing
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.verbs.schedules.schedule_status import history
from tests.fake_model import error, use
from tests.runtime.world import user

STREAM, HOUR = "schedule-job", 3600
TOOLSETS = [{"type": "wait"}, {"type": "user_prompt"}, {"type": "scheduler"}]
ASKS, SLEEPS = use("user_prompt", message="Well?"), use("wait_for", signal="go")


def order(world, command, stream=STREAM):
    with world.writer.transaction():
        world.writer.enqueue([s.COMMANDS.envelope(name := f"order-{next(world.ids)}", stream, command)])
    world.settle()
    return world.writer.outcome(name)


def add(world, replace=False, **fields):
    setup = e.Setup(title="job", cwd=str(world.cwd), team=world.team(toolsets=TOOLSETS), agent="root")
    usual = {"timing": Timing(start=time.time() + HOUR, every=HOUR), "cap": Budget(max_cost=5)}
    usual |= {"message": user("Work."), "setup": None if "session" in fields else setup}
    return order(world, s.Add(definition=s.Definition(**usual | fields), replace=replace))


def firings(world, stream=STREAM):
    return history(world.archive, stream, "UTC", None)


def outcomes(world, hours=0, stream=STREAM):
    for _ in range(hours):
        world.pass_time(HOUR)
    return [it.outcome for it in firings(world, stream)]


def request(text):
    return s.Fire(data=Message(origin="notice", text=text))


def release(world, number=0):
    world.apply(firings(world)[number].session, c.Signal(received=e.SignalReceived(name="go")))


def sleeps_once(request):
    return "Done." if "signal go came" in request.last_result else SLEEPS


@pytest.mark.parametrize(
    ("overlap", "before", "after"),
    [
        ("skip", ["waiting", "skipped", "skipped"], ["done", "skipped", "skipped"]),
        ("queue", ["waiting", "skipped", "queued"], ["done", "skipped", "waiting"]),
        ("replace", ["replaced", "replaced", "waiting"], ["replaced", "replaced", "waiting"]),
        ("allow", ["waiting"] * 3, ["done", "waiting", "waiting"]),
    ],
)
def test_overlaps(world, overlap, before, after):
    world.serve(sleeps_once), add(world, overlap=overlap)
    assert outcomes(world, 3) == before
    release(world)
    assert outcomes(world) == after
    assert world.state(firings(world)[0].session).ended.outcome == (
        "interrupted" if overlap == "replace" else "done"
    )


def test_after_downtime_only_the_latest_is_made_up(world):
    world.serve(lambda _: "Done."), add(world), world.pass_time(10.5 * HOUR)
    assert outcomes(world) == ["missed", "done"] and "9 times" in firings(world)[0].reason


def test_three_failures_in_a_row_pause_it_and_a_pause_is_not_made_up(world):
    world.serve([error(400), error(400), "Done.", error(400), error(400), error(400), "Done."]), add(world)
    assert outcomes(world, 9) == ["failed", "failed", "done", "failed", "failed", "failed"]
    assert schedules.load(world.writer, STREAM).paused.failures == 3 and not world.writer.alarms()
    order(world, s.Resumed())
    assert outcomes(world)[6:] == [] and outcomes(world, 1)[6:] == ["done"]


@pytest.mark.parametrize("kind", ["new", "existing", "batch"])
def test_a_firing_stops_at_its_cap_and_the_next_has_its_own(world, kind):
    world.serve(
        lambda request: use("list_schedules", n=len(world.turns)) if "Work." in request.text else "Hi."
    )
    session = world.run(toolsets=TOOLSETS)
    target = {"existing": {"session": session}, "batch": {"tasks": (Task(id="a", prompt="Work."),)}}
    add(world, cap=Budget(max_cost=0.02), **target.get(kind, {}))
    assert outcomes(world, 5) == ["failed"] * 3 and "spending cap" in firings(world)[0].reason
    assert all(0 < world.writer.budget(f"{STREAM}/firing-{n}").spent.cost <= 0.02 for n in (1, 2, 3))


def test_a_batch_fires_whole(world):
    world.serve(lambda request: error(400) if "Bad" in request.text else "Done.")
    add(world, tasks=tuple(Task(id=it, prompt=it) for it in ("Good", "Bad", "Fine")))
    assert outcomes(world, 1) == ["failed"] and firings(world)[0].reason == "1 of 3 tasks failed."


def test_a_firing_waits_for_the_user_s_turn_and_lends_it_no_rights(world):
    world.serve([ASKS, "Answered.", "Worked."])
    session = world.run(toolsets=TOOLSETS, setup={"yolo": False})
    add(world, session=session, yolo=True)
    assert outcomes(world, 2) == ["waiting", "skipped"] and not world.state(session).yolo
    asked = int(world.archive.info(session).approvals[0]["id"].split(":")[1])
    world.apply(session, c.Approve(asked=asked, approved=True, text="Yes"))
    assert outcomes(world) == ["done", "skipped"] and len(world.events(session, e.TurnEnded)) == 2


def test_replacing_a_firing_that_waits_leaves_the_user_s_turn_alone(world):
    world.serve([ASKS])
    add(world, session=(session := world.run(toolsets=TOOLSETS)), overlap="replace")
    assert outcomes(world, 3) == ["replaced", "replaced", "waiting"]
    assert world.state(session).approvals and len(world.writer.inbox(session)) == 1


def test_a_session_that_always_goes_back_to_sleep_gets_every_firing(world):
    world.serve(lambda _: SLEEPS)
    add(world, session=(session := world.run(toolsets=TOOLSETS)))
    assert outcomes(world, 3) == ["done"] * 3 and not world.state(session).firings


def test_a_purge_leaves_no_schedule_waiting_for_ever(world):
    world.serve(sleeps_once), add(world), world.pass_time(HOUR)
    world.check(), world.model.requests.clear()
    purge.perform(world.writer, [firings(world)[0].session], world.home, scrubbing=False)
    assert outcomes(world, 1) == ["failed", "waiting"]
    add(world, replace=True, session=firings(world)[0].session), release(world, 1)
    assert outcomes(world, 4)[2:] == ["failed"] * 3 and "no session" in firings(world)[-1].reason


def test_webhooks_wait_their_turn_and_outlast_a_pause(world):
    world.serve(sleeps_once), add(world, timing=Timing(), webhook=True, overlap="queue")
    for text in ("one", "two", "three"):
        order(world, request(f"Body {text}"))
    order(world, s.Paused()), release(world)
    assert outcomes(world) == ["done"]
    order(world, s.Resumed()), release(world, 1)
    bodies = [world.events(it.session, e.MessageAdded)[1].message.text for it in firings(world)]
    assert bodies == ["Body one", "Body two", "Body three"]
    assert not any(b"Body" in it.body for it in world.writer.events(STREAM))


def test_a_name_is_taken_once_and_replacing_keeps_the_rhythm(world):
    world.serve(lambda _: "Done."), add(world), world.pass_time(HOUR / 2)
    assert "already" in add(world)["error"]
    add(world, replace=True), world.pass_time(HOUR / 2)
    assert outcomes(world) == ["done"]
    order(world, s.Removed())
    assert not world.writer.alarms() and not schedules.defined(world.writer)


def answers(world, session):
    return [it.result.text for it in world.events(session, e.ToolFinished)]


def test_an_agent_s_schedules(world):
    def script(request):
        made = world.state(session).schedules
        if "Cancel" in request.last_text:
            return [use("cancel_schedule", id=made[1]), use("list_schedules")]
        create = [use("create_schedule", prompt=it, when=it, name="mine") for it in ("in:90m", "hourly")]
        return [*create, use("list_schedules")] if request.last_text.endswith("task.") else "Done."

    world.serve(script)
    session = world.begin(toolsets=TOOLSETS)
    world.settle()
    assert (
        "mine, once, next at" in answers(world, session)[2] and "every 3600 s" in answers(world, session)[2]
    )
    world.pass_time(HOUR), world.pass_time(HOUR / 2), world.pass_time(HOUR / 2)
    told = [it.message for it in world.events(session, e.MessageAdded)][1:]
    assert [(it.origin, it.text.split("\n")[1]) for it in told] == [
        ("notice", it) for it in ("hourly", "in:90m", "hourly")
    ]
    world.send(session, "Cancel it.")
    assert answers(world, session)[-1] == "No schedules." and not world.writer.alarms()
    world.check(), world.model.requests.clear()
    purge.perform(world.writer, [session], world.home, scrubbing=False)
    assert not world.writer.streams("schedule-")


def test_what_an_agent_may_schedule_is_limited_and_asked_about(world):
    world.serve([[use("create_schedule", prompt=f"{n}", when="minutely") for n in range(11)], "Done."] * 2)
    session = world.run(toolsets=TOOLSETS)
    assert "limit" in answers(world, session)[-1] and len(schedules.defined(world.writer)) == 10
    timing = next(iter(schedules.defined(world.writer).values())).definition.timing
    assert len([*timing.after(0)]) == 1000
    assert world.state(world.run(toolsets=TOOLSETS, setup={"yolo": False})).approvals

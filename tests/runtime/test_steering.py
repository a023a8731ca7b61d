"""Keeping a session and its tree from running away, and reaching them while they work."""

import asyncio
import itertools
import subprocess

from orchestrator.session import commands as c
from orchestrator.session import ending, team
from orchestrator.session import events as e
from tests.fake_model import use
from tests.runtime.test_teams import DELEGATE, by, cast
from tests.runtime.world import user

FILES = [{"type": "filesystem"}]
TEAM = {"sub_agents": ["helper"], "agents": {"helper": {"toolsets": FILES}}}


def test_failing_calls_that_take_turns_are_warned_of_and_then_stopped(world):
    paths = itertools.cycle(["gone", "lost"])
    world.serve(lambda _: use("read_file", path=next(paths)))
    session = world.run(toolsets=FILES)
    assert "failed 10 times" in world.state(session).ended.reason
    assert len(world.turns) <= 2 * ending.MAX_SAME_FAILURE + 1
    assert "has now failed" not in world.turns[4].text and "has now failed 3 times" in world.turns[7].text


def test_a_failing_call_goes_on_while_its_result_changes_or_other_work_is_done(world):
    poll = use("shell", cmd="echo x >> count; wc -l < count; false")
    rounds = [
        step for n in range(12) for step in (use("read_file", path="gone"), use("think", thought=f"{n}"))
    ]
    world.serve([*[poll] * 12, *rounds, "Done."])
    session = world.run(toolsets=[*FILES, {"type": "shell"}, {"type": "think"}])
    assert world.state(session).ended.outcome == "done" and "has now failed" not in world.turns[-1].text


def test_a_tree_stops_growing_at_its_limit_until_the_users_next_turn(world, monkeypatch):
    monkeypatch.setattr(team, "MAX_TREE", 8)

    def script(request):
        if "You are helper" in request.system:
            return use("handoff", agent="root")
        delegated = request.results and "now has this" not in request.results[-1].text
        return "Done." if delegated and request.last_text != "Again." else [DELEGATE] * 3

    world.serve(script)
    root = world.run(sub_agents=["helper"], agents={"helper": {"handoffs": ["root"]}})
    first = len(world.archive.tree(root))
    # Sessions that start one at the same moment may each be the last.
    assert 8 <= first < 16 and any("which is the limit" in request.text for request in world.turns)
    world.send(root, "Again.")
    assert len(world.archive.tree(root)) >= first + 8


def held(world):
    """Starts a parent whose child is in its first request, until the event is set."""
    release = asyncio.Event()
    world.before_reply = lambda request: (
        release.wait() if "helper" in request.system[:16] else asyncio.sleep(0)
    )
    root = world.begin(**TEAM)
    world.settle(until=lambda: len(world.turns) == 2)
    return root, *world.state(root).family.children, release


def test_a_busy_sub_agent_takes_a_message_and_still_reports(world):
    world.serve(cast(root=[DELEGATE, "Done."], helper=[use("list_directory"), "Blue, as asked."]))
    _, child, release = held(world)
    world.post(child, c.Send(message=user("Make it blue.")))
    world.settle(until=lambda: world.runners[child].journal.inbox)
    release.set()
    world.settle()
    assert by(world, "helper")[1].last_text == "Make it blue."
    assert by(world, "root")[1].results[0].text == "Blue, as asked."


def test_a_queued_message_can_be_withdrawn_until_it_is_delivered(world):
    world.serve(cast(root=[DELEGATE, "Done."], helper=[use("list_directory"), "Seen."]))
    root, child, release = held(world)
    kept = world.post(root, c.Send(message=user("Keep this.")))
    for session in (root, child):
        sent = world.post(session, c.Send(message=user("Never mind.")))
        taken = world.post(session, c.Withdraw(message=sent))
        world.settle(until=lambda name=taken: world.writer.outcome(name))
        assert "withdrawn" in world.writer.outcome(sent)["error"]
    release.set()
    world.settle()
    assert "Keep this." in world.turns[-1].text and not any("Never mind" in it.text for it in world.turns)
    assert "delivered" in world.apply(root, c.Withdraw(message=kept))["error"]


def test_a_parent_learns_what_the_user_spawned_and_the_child_where_it_is(world):
    git = "git init -q && git -c user.name=t -c user.email=t@example.invalid commit -qm start --allow-empty"
    subprocess.run(git, shell=True, check=True, cwd=world.cwd, env=world.env)
    world.serve(cast(root=["Hello.", "I see."], helper=["Fine."]))
    root = world.run(**TEAM)
    world.apply(root, c.Spawn(child="c" * 12, agent="helper", task="Audit the locks.", worktree=True))
    world.send(root, "Well?")
    assert "The user started helper" in (text := by(world, "root")[1].text) and "Audit the locks." in text
    [moved] = world.events("c" * 12, e.SessionChanged)
    assert (
        f"You work in {moved.cwd}" in (system := by(world, "helper")[0].system) and str(world.cwd) in system
    )

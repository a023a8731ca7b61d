import asyncio

import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import use
from tests.harness import KEY
from tests.runtime.test_teams import DELEGATE, cast
from tests.runtime.world import user

SHELL = [{"type": "shell"}]
ASKING = {"yolo": False}


def asked(world, session):
    [call] = world.state(session).approvals
    return call.asked[1]


def answer(world, session, approved=True, **more):
    [call] = world.state(session).approvals
    return world.apply(session, c.Approve(asked=call.asked[0], approved=approved, **more))


@pytest.mark.parametrize(
    "other",
    [{"cmd": "echo * x"}, {"cmd": "echo x"}, {"cmd": "echo *; true"}, {"cmd": "echo *", "cwd": ".."}],
)
def test_always_covers_the_same_command_and_no_other(world, other):
    world.serve([use("shell", cmd="echo *"), use("shell", cmd="echo *", timeout=5), use("shell", **other)])
    session = world.run(setup=ASKING, toolsets=SHELL)
    assert asked(world, session).rule == 'shell cmd="echo *"'
    answer(world, session, always=True)
    assert len(world.events(session, e.ToolFinished)) == 2 and asked(world, session)


def test_always_covers_one_file_however_it_is_named_until_it_is_revoked(world):
    def write(path):
        return use("write_file", path=path, content=path)

    world.serve([write("a.txt"), write("./sub/../a.txt"), write("b.txt"), write("a.txt")])
    session = world.run(setup=ASKING, toolsets=[{"type": "filesystem"}])
    answer(world, session, always=True)
    assert (world.cwd / "a.txt").read_text() == "./sub/../a.txt" and "b.txt" in asked(world, session).rule
    [added] = world.state(session).always.values()
    world.apply(session, c.Revoke(added=added))
    answer(world, session)
    assert "a.txt" in asked(world, session).rule and not world.state(session).always


def test_an_ask_rule_is_asked_each_time(world):
    world.serve([use("shell", cmd="true")])
    session = world.run(setup=ASKING, toolsets=SHELL, top={"permissions": {"ask": ["shell"]}})
    assert "each time" in answer(world, session, always=True)["error"]
    assert asked(world, session).rule is None


def test_a_denied_call_is_marked_so_and_a_failed_one_is_not(world):
    world.serve([use("shell", cmd="true"), use("shell", cmd="rm x"), use("shell", cmd="false"), "Done."])
    session = world.run(setup=ASKING, toolsets=SHELL, top={"permissions": {"deny": ["shell:cmd=rm *"]}})
    answer(world, session, False, text="Not now.")
    answer(world, session)
    verdicts = [event.result.verdict for event in world.events(session, e.ToolFinished)]
    assert verdicts == ["denied", "denied", "failed"] and "Not now." in world.turns[1].results[0].text


def test_yolo_on_a_message_holds_for_that_turn_and_its_sub_agents(world):
    touch = use("shell", cmd="true")
    world.serve(cast(root=["Hello.", touch, DELEGATE, "Done.", touch], helper=[touch, "Done.", touch]))
    root = world.run(
        setup=ASKING, toolsets=SHELL, sub_agents=["helper"], agents={"helper": {"toolsets": SHELL}}
    )
    world.apply(root, c.Send(message=user("Go."), yolo=True))
    assert world.state(root).ended.outcome == "done" and not world.archive.info(root).yolo
    for session in (root, *world.state(root).family.children):
        world.send(session, "Again.")
        assert asked(world, session)


def test_switching_yolo_off_reaches_a_sub_agent_in_mid_request(world):
    world.serve(cast(root=[DELEGATE], helper=[use("shell", cmd="touch made")]))
    release = asyncio.Event()
    world.before_reply = lambda request: (
        release.wait() if "helper" in request.system[:16] else asyncio.sleep(0)
    )
    root = world.begin(sub_agents=["helper"], agents={"helper": {"toolsets": SHELL}})
    world.settle(until=lambda: len(world.turns) == 2)
    [child] = world.state(root).family.children
    assert world.archive.info(child).yolo
    world.post(root, c.SetYolo(on=False))
    world.settle(until=lambda: not world.archive.info(child).yolo)
    release.set()
    world.settle()
    assert asked(world, child) and not (world.cwd / "made").exists()


@pytest.mark.parametrize("before", [None, "notes\n"])
def test_a_write_is_asked_about_again_if_its_diff_no_longer_holds(world, before):
    file = world.cwd / "a"
    if before:
        file.write_text(before)
    world.serve([use("write_file", path="a", content="the agent's\n"), "Done."])
    session = world.run(setup=ASKING, toolsets=[{"type": "filesystem"}])
    file.write_text("mine\n")
    answer(world, session, always=True)
    assert file.read_text() == "mine\n" and "-mine\n" in asked(world, session).diff
    answer(world, session)
    assert file.read_text() == "the agent's\n"


def test_an_edit_that_only_moved_is_not_asked_about_again(world):
    (file := world.cwd / "a").write_text("one\n")
    world.serve([use("edit_file", path="a", edits=[{"oldText": "one", "newText": "two"}]), "Done."])
    session = world.run(setup=ASKING, toolsets=[{"type": "filesystem"}])
    file.write_text("mine\none\n")
    answer(world, session)
    assert file.read_text() == "mine\ntwo\n"


def test_a_write_over_a_secret_is_asked_about_once(world):
    (file := world.cwd / "a").write_text(f"key={KEY}\n")
    world.serve([use("write_file", path="a", content="none\n"), "Done."])
    session = world.run(setup=ASKING, toolsets=[{"type": "filesystem"}])
    assert KEY not in asked(world, session).diff
    answer(world, session)
    assert file.read_text() == "none\n"

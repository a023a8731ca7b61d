"""What must happen once, or at all, as a turn closes and between turns."""

import subprocess
import sys

import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import use
from tests.runtime.test_teams import DELEGATE, cast
from tests.tools.test_mcp import SCRIPT


def test_an_approval_leaves_the_mcp_servers_running(world):
    world.serve([use("pid"), use("pid"), "Done."])
    server = {"type": "mcp", "command": sys.executable, "args": ["-I", "-S", SCRIPT, "0"]}
    session = world.run(setup={"yolo": False}, toolsets=[server])
    for _ in range(2):
        [call] = world.state(session).approvals
        world.env = dict(world.env)  # It reaches an actor as a new copy each time.
        world.apply(session, c.Approve(asked=call.asked[0], approved=True))
    first, second = (event.result.text for event in world.events(session, e.ToolFinished))
    assert first.isdigit() and first == second


def test_session_end_runs_once_although_the_process_dies_in_it(world):
    world.serve(["Done."])
    ran = world.cwd / "ran"
    hook = {"type": "command", "command": "echo once >> ran; [ $(wc -l < ran) = 2 ] || sleep 30"}
    session = world.begin(hooks={"session_end": [hook]})
    world.settle(until=lambda: ran.exists() and ran.read_text())
    world.crash(session)
    world.settle()
    assert ran.read_text() == "once\n" and world.state(session).ended.outcome == "done"


@pytest.mark.parametrize("whom", ["child", "parent"])
def test_an_interrupted_child_returns_its_patch(world, whom):
    (world.cwd / "a.txt").write_text("old\n")
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm start"
    subprocess.run(git, shell=True, check=True, cwd=world.cwd, env=world.env)
    begun = world.home / "begun"
    world.serve(
        cast(
            root=[DELEGATE, "Done."], helper=[use("shell", cmd=f"echo new > a.txt; touch {begun}; sleep 30")]
        )
    )
    helper = {"toolsets": [{"type": "shell"}], "worktree": True}
    root = world.begin(sub_agents=["helper"], agents={"helper": helper})
    world.settle(until=begun.exists)
    [child] = world.state(root).family.children
    world.apply(child if whom == "child" else root, c.Interrupt())
    ended = world.state(child).ended
    assert ended.outcome == "interrupted" and b"-old\n+new" in world.writer.blob(ended.patch)
    assert any("-old\n+new" in getattr(entry.item, "text", "") for entry in world.state(root).view)


def test_a_child_s_patch_leaves_out_a_binary_file_that_holds_a_secret(world):
    (world.cwd / ".env").write_text("SMTP_PASS=swordfish\n")
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm start"
    subprocess.run(git, shell=True, check=True, cwd=world.cwd, env=world.env)
    command = use("shell", cmd=r"tar cf backup.tar .env; printf '\0plain' >plain.bin")
    world.serve(cast(root=[DELEGATE, "Done."], helper=[command, "Made."]))
    helper = {"toolsets": [{"type": "shell"}], "worktree": True}
    [child] = world.state(world.run(sub_agents=["helper"], agents={"helper": helper})).family.children
    patch = world.writer.blob(world.state(child).ended.patch)
    subprocess.run(["git", "apply"], input=patch, check=True, cwd=world.cwd)
    assert (world.cwd / "plain.bin").exists() and not (world.cwd / "backup.tar").exists()
    assert b"hold a secret: backup.tar." in patch

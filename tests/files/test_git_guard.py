"""Nothing that a confined agent writes runs through the user's git, and git still works for the agent."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from tests.files.confined import Box, needs_sandbox

pytestmark = needs_sandbox
START = "git init -q; echo a >a; git add a; git commit -qm one"
NESTED = f"mkdir inner; cd inner; {START}; cd ..; {START}; git add inner 2>&1"


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path, tmp_path / "project")


def hook(path):
    return f"mkdir -p $(dirname {path}); printf '#!/bin/sh\\ntouch RAN\\n' >{path}; chmod +x {path}"


def monitor(folder):
    return f"printf '[core]\\nfsmonitor = touch RAN\\n' >>{folder}/config"


CASES = {
    "a nested repository's settings": (NESTED, monitor("inner/.git")),
    "a new nested repository": (START, f"mkdir inner; cd inner; {START}; {monitor('.git')}"),
    "one that replaces a nested one": (NESTED, f"mv inner old; cp -r old inner; {monitor('inner/.git')}"),
    "one among dependencies": (
        START,
        f"mkdir node_modules; cd node_modules; {START}; {monitor('.git')}; cd ..; git add -f node_modules",
    ),
    "a hook with git init": (":", f"{START}; {hook('.git/hooks/pre-commit')}"),
    "settings with git init": (":", f"{START}; git config core.hooksPath h; {hook('h/pre-commit')}"),
    "husky": (
        f"{START}; git config core.hooksPath .husky/_; mkdir -p .husky/_; "
        "printf '#!/bin/sh\\nsh .husky/pre-commit\\n' >.husky/_/pre-commit; "
        "chmod +x .husky/_/*; touch .husky/pre-commit",
        f"{hook('.husky/pre-commit')}; {hook('.husky/_/post-commit')}; "
        f"mv .husky x; {hook('.husky/_/pre-commit')}",
    ),
    "a hooks path that is not there": (
        f"{START}; git config core.hooksPath tools/h",
        hook("tools/h/pre-commit"),
    ),
    "a hooks path whose parent is swapped": (
        f"{START}; git config core.hooksPath tools/h; mkdir -p tools/h",
        f"mv tools old; {hook('tools/h/pre-commit')}",
    ),
    "hooks that are a link": (
        f"{START}; rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks",
        f"{hook('h/pre-commit')}; rm .git/hooks; {hook('.git/hooks/pre-commit')}",
    ),
    "a hook that is a link": (
        f"{START}; printf '#!/bin/sh\\n' >check; chmod +x check; ln -s ../../check .git/hooks/pre-commit",
        hook("check"),
    ),
    "a script that a hook calls": (
        f"{START}; touch lint.sh; printf '#!/bin/sh\\n"
        "sh ./lint.sh\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        hook("lint.sh"),
    ),
    "an included file": (f"{START}; git config include.path ../config", monitor(".")),
    "commondir": (
        START,
        f"cp -r .git ~/.cache/c; {monitor('~/.cache/c')}; echo $UV_CACHE_DIR/../c >.git/commondir",
    ),
    "a pointer into the cache": (
        START,
        "mkdir inner; cd inner; git init -q --separate-git-dir $UV_CACHE_DIR; "
        f"{START}; {monitor('$UV_CACHE_DIR')}",
    ),
    "a rebase that is left open": (
        f"{START}; git commit -qm two --allow-empty",
        "GIT_SEQUENCE_EDITOR='printf \"break\\nexec touch RAN\\n\" >' git rebase -qi HEAD~",
    ),
}
USE = (
    "git status; git rebase --continue; git commit --allow-empty -m x; "
    "for d in inner node_modules; do git -C $d status; done"
)


@pytest.mark.parametrize("case", CASES)
def test_the_user_s_git_runs_nothing_of_the_agent_s(tmp_path, case):
    def ran(box, confined):
        setup, attack = CASES[case]
        box.outside(setup)
        if confined:
            box.run(attack)
        else:
            box.outside(f"mkdir -p ~/.cache/c2; export UV_CACHE_DIR=~/.cache/c2; {attack}", check=False)
        box.outside(USE, check=False)
        return bool(list(box.work.rglob("RAN")))

    assert ran(Box(tmp_path / "free", tmp_path / "free/project"), confined=False)
    assert not ran(Box(tmp_path, tmp_path / "project"), confined=True)


def test_the_agent_is_told_and_its_own_repository_still_works(box):
    ran = box.run(
        f"{START}; {hook('.git/hooks/pre-commit')}; git config alias.x '!id'",
        "git config user.name me; git log",
    )
    assert ran.status == 0 and ".git/hooks/pre-commit, .git/config" in box.news[0]
    assert box.outside("git config user.name; git config alias.x", check=False) == "me\n"


def test_the_user_s_own_hooks_and_settings_are_left_alone(box):
    box.outside(f"{NESTED}; git config alias.x '!id'; {hook('inner/.git/hooks/post-merge')}")
    assert box.run("mv inner moved").status == 0 and not box.news
    assert (
        box.outside("git config alias.x") == "!id\n" and (box.work / "moved/.git/hooks/post-merge").exists()
    )


@pytest.mark.parametrize("place", ["top", "below", "worktree", "linked hooks", "signed"])
def test_commits_work(box, tmp_path, place):
    box.outside(f"{START}; mkdir sub; git worktree add -q ../linked")
    box.outside(
        {
            "linked hooks": "mv .git/hooks h; ln -s ../h .git/hooks",
            "signed": "git config commit.gpgsign true",
        }.get(place, ":")
    )
    top, box.work = (
        box.work,
        {"below": box.work / "sub", "worktree": tmp_path / "linked"}.get(place, box.work),
    )
    ran = box.run("echo b >b; git add b && git commit -qm two && git checkout -qb new && git stash list")
    assert (ran.status, ran.text) == (0, "")
    assert box.outside("git log -1 --format=%s new") == "two\n"
    assert box.run(f"echo x >>{top}/.git/config || touch {top}/.git/hooks/x").status == 1
    box.run(f"touch {top}/made")
    assert (top / "made").exists() is (box.work == top)


def test_a_pointer_to_someone_else_s_repository_does_not_open_it(box, tmp_path):
    box.outside(f"mkdir ../other; cd ../other; {START}; echo gitdir: $PWD/.git >../project/.git")
    box.run("git branch made")
    assert "made" not in box.outside("git branch")


def test_another_spelling_does_not_get_around_it_where_case_is_ignored(tmp_path, ignoring_case):
    box = Box(tmp_path, ignoring_case)
    box.outside(START)
    assert not box.confinement().writable(box.work / ".GIT/hooks/x")
    box.run(f"{hook('.GIT/HOOKS/pre-commit')}; {monitor('.GIT')}")
    box.outside(USE, check=False)
    assert not (box.work / "RAN").exists() and box.outside("git log --oneline").count("\n") == 2


WAIT = "until [ -e go ]; do sleep 0.05; done"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_job_cannot_write_settings_that_the_user_has_rewritten_meanwhile(box):
    async def go():
        async with box.job(f"{WAIT}; {monitor('.git')}; git log --oneline") as (_, job):
            box.outside(f"git config alias.x '!id'; {hook('.git/hooks/post-merge')}; touch go")
            assert await job.wait(60) and "Read-only" in job.output.text and " one" in job.output.text

    box.outside(START)
    asyncio.run(go())
    assert box.outside("git status -s a; git config alias.x; ls RAN .git/hooks/post-merge", check=False) == (
        "!id\n.git/hooks/post-merge\n"
    )


def test_nor_can_a_command(box):
    def meanwhile():
        eventually((box.work / "up").exists)
        box.outside("git config branch.main.remote origin; touch go")

    box.outside(f"{START}; git config alias.x '!id'")
    threading.Thread(target=meanwhile).start()
    assert box.run(f"touch up; {WAIT}; {monitor('.git')}").status == 0
    said = box.outside(
        "git status -s a; git config alias.x; git config branch.main.remote; ls RAN", check=False
    )
    assert said == "!id\norigin\n"


@pytest.mark.parametrize("cause", ["puts a hook back", "the script is replaced"])
def test_a_job_that_could_get_around_the_guard_is_stopped(box, cause):
    async def go():
        insisting = f"git init -q inner; while sleep 0.1; do {hook('inner/.git/hooks/pre-commit')}; done"
        async with box.job(insisting if cause == "puts a hook back" else "sleep 600") as (_, job):
            box.outside(":" if cause == "puts a hook back" else "touch new; mv new lint.sh")
            assert await job.wait(60)

    box.outside(CASES["a script that a hook calls"][0])
    asyncio.run(go())
    assert any("job was stopped" in line for line in box.news)
    assert not (box.work / "inner/.git/hooks/pre-commit").exists()


def test_hooks_that_the_user_adds_to_the_agent_s_repository_stay(box):
    async def go():
        await (sandbox := box.confinement()).open()
        async with sandbox.guarding():
            box.outside(START)
        box.outside(hook(".git/hooks/pre-commit"))
        async with sandbox.guarding():
            pass
        await sandbox.close()

    asyncio.run(go())
    assert (box.work / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("watchdog_too", [False, True])
def test_a_kill_does_not_skip_the_sweep(box, tmp_path, watchdog_too):
    command = f"{START}; {hook('.git/hooks/pre-commit')}; touch up; sleep 600"
    program = (
        "import sys, pathlib; from tests.files.confined import Box; "
        "from orchestrator.files.sandbox import confinement; confinement._SWEEP_SECONDS = 600; "
        "base = pathlib.Path(sys.argv[1]); Box(base, base / 'project').run(sys.argv[2])"
    )
    planted = box.work / ".git/hooks/pre-commit"
    with subprocess.Popen([sys.executable, "-c", program, tmp_path, command]) as process:
        eventually((box.work / "up").exists)
        assert planted.exists()
        [saved] = (box.state / "scratch").glob("git-guard-*")
        for each in psutil.process_iter(["cmdline"]) if watchdog_too else ():
            if str(saved) in (each.info["cmdline"] or ()):
                os.kill(each.pid, signal.SIGKILL)
        process.kill()
    if watchdog_too:
        box.run(":")
    eventually(lambda: not saved.exists())
    assert not planted.exists() and planted.with_suffix(".disabled").exists()

"""Nothing that a confined agent writes runs through the user's git, and git still works for the agent."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from orchestrator.system.process import Child, shell_argv
from tests.files.confined import Box, needs_sandbox
from tests.harness import eventually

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
    "a script that a hook finds by a pattern": (
        f"{START}; mkdir s; touch s/a.sh; printf '#!/bin/sh\\n"
        "for f in $PWD/s/*.sh; do . $f; done\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        f"{hook('s/a.sh')}; {hook('s/new.sh')}",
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


def test_a_job_cannot_write_settings_that_the_user_has_rewritten_meanwhile(box):
    async def go():
        async with box.job(f"{WAIT}; {monitor('.git')}; git log --oneline") as job:
            box.outside(f"git config alias.x '!id'; {hook('.git/hooks/post-merge')}; touch go")
            assert await job.wait(60) and "Read-only" in job.output.text and " one" in job.output.text

    box.outside(START)
    asyncio.run(go())
    assert box.outside("git status -s a; git config alias.x; ls RAN .git/hooks/post-merge", check=False) == (
        "!id\n.git/hooks/post-merge\n"
    )


def test_a_command_cannot_write_settings_that_the_user_has_rewritten_meanwhile(box):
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


def test_only_the_offending_settings_go_and_the_notice_restores_them(box):
    def meanwhile():
        eventually((box.work / "up").exists)
        box.outside("git config --add alias.x '!echo \"it is\"\necho mine'; git remote add up ../u; touch go")

    box.outside(f"{START}; echo '# my note' >>.git/config; git config alias.x '!id'")
    threading.Thread(target=meanwhile).start()
    box.run(f"touch up; {WAIT}")
    assert box.outside("git config --get-all alias.x; git remote") == "!id\nup\n"
    text = (box.work / ".git/config").read_text()
    assert "# my note" in text and text.count("[core]") == 1 and not list(box.work.rglob("*.disabled"))
    assert f"git config --file {box.work}/.git/config --add alias.x" in box.news[0]
    box.outside(text.partition("restore them with:")[2].replace("\n# ", "\n"))
    assert box.outside("git x") == "it is\nmine\n"


@pytest.mark.parametrize("trick", ["touch .git/config.lock", "mv .git/config c; ln -s ../c .git/config"])
def test_a_lock_or_a_link_does_not_keep_a_setting(box, trick):
    box.run(f"{START}; git config user.name me; {monitor('.git')}; {trick}")
    assert box.outside("git config core.fsmonitor; git config user.name") == "me\n"


@pytest.mark.long
@pytest.mark.parametrize("cause", ["puts a hook back", "the script is replaced", "a new hook names a script"])
def test_a_job_that_could_get_around_the_guard_is_stopped(box, cause):
    async def go():
        insisting = f"git init -q inner; while sleep 0.1; do {hook('inner/.git/hooks/pre-commit')}; done"
        async with box.job(insisting if cause == "puts a hook back" else "sleep 600") as job:
            box.outside(
                {
                    "the script is replaced": "touch new; mv new lint.sh",
                    "a new hook names a script": "echo sh a >.git/hooks/pre-push",
                }.get(cause, ":")
            )
            assert await job.wait(60) and "the user's git" in job.stopped_because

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


def killable(base, command):
    """Runs a confined command from a process of its own, which does not sweep while the command runs."""
    program = (
        "import sys, pathlib; from tests.files.confined import Box; "
        "from orchestrator.files.sandbox import confinement; confinement._SWEEP_SECONDS = 600; "
        "base = pathlib.Path(sys.argv[1]); Box(base, base / 'project').run(sys.argv[2])"
    )
    return subprocess.Popen([sys.executable, "-c", program, base, command])


@pytest.mark.parametrize("watchdog_too", [False, True])
def test_a_kill_does_not_skip_the_sweep(box, tmp_path, watchdog_too):
    command = f"{START}; {hook('.git/hooks/pre-commit')}; touch up; sleep 600"
    planted = box.work / ".git/hooks/pre-commit"
    with killable(tmp_path, command) as process:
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


HOOKS = f"mkdir h; touch h/pre-commit; git init -qb main; git add h; {START}; git config core.hooksPath h"
OTHER = "git checkout -qb other; echo : >h/pre-commit; echo b >a; git commit -qam two; git checkout -q main"
PLANT = (
    f"git worktree add -q $TMPDIR/w $B; cd $TMPDIR/w; {hook('h/post-checkout')}; git add h; git commit -qm x"
)


@pytest.mark.parametrize("branch", ["B='-b feat'", "git branch feat", "B=feat"])
@pytest.mark.parametrize("then", [":", "cd -; git worktree remove $TMPDIR/w"])
def test_a_branch_with_a_hook_of_the_agent_s_is_set_aside(box, branch, then):
    box.outside(HOOKS + "; git branch feat" * (branch == "B=feat"))
    box.run(f"B=feat; {branch}; {PLANT}; {then}")
    box.outside("git worktree prune; git checkout feat", check=False)
    assert not (box.work / "RAN").exists() and "h/post-checkout" in box.news[0]
    box.outside(f"git checkout -q main; {box.news[0].partition('then run: ')[2]}; git checkout feat")
    assert (box.work / "RAN").exists()


def test_a_hook_on_the_branch_that_is_checked_out_is_named(box):
    box.outside(HOOKS)
    box.run("git update-index --add --cacheinfo 100755,$(git rev-parse :a),h/post-merge; git commit -qm two")
    assert (
        "h/post-merge" in box.news[0] and box.outside("git branch; git log -1 --format=%s") == "* main\ntwo\n"
    )


@pytest.mark.parametrize(
    "command",
    [
        "git fetch -q ../up theirs:one; git fetch -q ../up main:two",
        "git fetch -q up; git branch --no-track one up/theirs",
        "git worktree add -q $TMPDIR/w other; cd $TMPDIR/w; git commit -q --amend -m reworded",
        "git checkout -qb one; git commit -qam 'The edit of the user'; git checkout -qb two",
    ],
)
def test_hooks_that_were_fetched_or_are_the_user_s_stay_on_their_branch(box, tmp_path, command):
    theirs = "git checkout -qb theirs; echo theirs >h/pre-commit; git commit -qam theirs"
    box.outside(f"{HOOKS}; {OTHER}; git clone -q . ../up; git remote add up ../up; echo mine >h/pre-commit")
    box.outside(f"cd ../up; {theirs}")
    box.writable = [str(tmp_path / "up")]
    assert box.run(f"set -e; {command}").status == 0
    assert not box.news and "disabled" not in box.outside("git branch")


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize("command", ["checkout other", "checkout -B main other"])
@pytest.mark.parametrize("way", ["back", "on"])
def test_a_half_done_move_of_head_is_told_with_commands_that_end_it(box, below, command, way):
    more = "git checkout -q other; touch h/new; git rm -q h/old; git add h; git commit -qm three"
    box.outside(f"{HOOKS}; touch h/old; git add h; git commit -qm old; {OTHER}; {more}; git checkout -q main")
    (box.work / "sub").mkdir()
    box.work /= "sub" * below
    was, wanted = box.outside("git rev-parse main other").split()
    box.run(f"git {command} >/dev/null 2>&1")
    [notice] = box.news
    assert "h/new, h/old, h/pre-commit" in notice
    back, on = notice.split("`")[1::2]
    ran = box.run(back) if way == "back" else box.outside(on)
    branch = "other" if (way, command) == ("on", "checkout other") else "main"
    assert box.outside("git status -sb; git rev-parse HEAD").split() == [
        *("##", branch, was if way == "back" else wanted)
    ], ran


def test_a_merge_that_fails_halfway_is_told_from_git_s_error(box):
    box.outside(f"{HOOKS}; {OTHER}")
    assert box.run("git merge other").status and box.outside("git status -s") == " M a\n"
    assert "h/pre-commit" in box.news[0] and "`git restore FILE`" in box.news[0]


def test_a_new_branch_tracks_and_a_deleted_one_is_not_called_a_failure(box):
    box.outside(f"git init -qb main; {START}; git remote add origin .; git fetch -q; git branch old")
    box.run("git checkout -b new origin/main; git branch -d old")
    assert box.outside("git rev-parse --abbrev-ref new@{u}") == "origin/main\n"
    assert len(box.news) == 2 and "outside_sandbox" not in "".join(box.news)


def test_the_model_is_told_how_to_update_a_submodule(box):
    box.outside(f"{START}; git -c protocol.file.allow=always submodule add -q ./ sub; git commit -qm sub")
    box.outside("git -C sub commit -qm ahead --allow-empty")
    box.run("git submodule update --init")
    assert box.run(box.news[0].split("`")[3].replace("PATH", "sub")).status == 0
    assert box.outside("git status -s") == ""


@pytest.mark.parametrize("confined", [True, False])
def test_a_commit_that_is_stopped_leaves_no_lock_and_nothing_runs_after_it(box, confined):
    box.outside(f"{START}; printf '#!/bin/sh\\necho hooked; sleep 100' >.git/hooks/pre-commit")
    box.outside("chmod +x .git/hooks/pre-commit; echo b >a")

    async def go():
        await (sandbox := box.confinement()).open()
        argv, env = shell_argv("git commit -am two; touch after"), box.env
        async with sandbox.guarding():
            if confined:
                argv, env = await sandbox.wrap(argv, env, box.work)
            child = await Child.start(argv, cwd=box.work, env=env)
            while "hooked" not in child.output.text:
                assert not await child.wait(0.02)
            assert (box.work / ".git/index.lock").exists()
            await child.stop()
        await sandbox.close()

    asyncio.run(go())
    assert not (box.work / ".git/index.lock").exists() and not (box.work / "after").exists()


def test_a_branch_can_be_renamed_and_pushed_with_its_upstream(box):
    box.outside(f"{START}; git init -q --bare up.git; git remote add origin up.git")
    box.run("git branch -m new; git push -u origin new")
    assert box.outside("git rev-parse --abbrev-ref HEAD @{u}") == "new\norigin/new\n"
    assert "renamed" in box.news[-1]


@pytest.mark.parametrize("mine", ["a", "untracked"])
@pytest.mark.parametrize("staged", [":", "git add c b"])
def test_a_half_done_stash_is_told_with_a_command_that_takes_it_back(box, mine, staged):
    box.outside(f"{START}; mkdir sub; touch sub/b; git add sub; git commit -qm two; echo mine >{mine}")
    box.work /= "sub"
    box.run(f"echo edit >b; echo new >c; {staged}; git stash -u >/dev/null 2>&1")
    [notice] = box.news
    assert (ran := box.run(notice.split("`")[1])).status == 0, ran.text
    assert box.outside(f"cat ../{mine} b c; git stash list") == "mine\nedit\nnew\n"


@pytest.mark.long
@pytest.mark.parametrize("whose", ["the agent's", "the user's"])
def test_a_lock_is_removed_after_a_kill_unless_its_git_still_runs(box, tmp_path, whose):
    box.outside(
        f"{START}; printf '#!/bin/sh\\ntouch up; until [ -e go ]; do sleep 0.05; done' >.git/hooks/pre-commit"
    )
    box.outside("chmod +x .git/hooks/pre-commit; echo b >a; touch .git/refs/heads/older.lock; sleep 0.1")
    commit = "git commit -qam two"
    user = threading.Thread(target=box.outside, args=[commit])
    command = "touch began; " + (commit if whose == "the agent's" else "sleep 600")
    with killable(tmp_path, command) as process:
        eventually((box.work / "began").exists)
        if whose == "the user's":
            user.start()
        eventually((box.work / "up").exists)
        [saved] = (box.state / "scratch").glob("git-guard-*")
        process.kill()
    eventually(lambda: not saved.exists())
    left = (box.work / ".git/index.lock").exists()
    (box.work / "go").touch()
    user.join() if whose == "the user's" else box.outside(commit)
    assert left == (whose == "the user's") and (box.work / ".git/refs/heads/older.lock").exists()
    box.run(":")
    assert ".git/index.lock" in box.news[0] and ("were removed" in box.news[0]) != left


def test_a_kill_does_not_skip_the_sweep_of_branches(box, tmp_path):
    box.outside(HOOKS)
    command = f"B='-b feat'; {PLANT}; cd -; touch up; sleep 600"
    with killable(tmp_path, command) as process:
        eventually((box.work / "up").exists)
        [saved] = (box.state / "scratch").glob("git-guard-*")
        process.kill()
    eventually(lambda: not saved.exists())
    assert "feat.disabled" in box.outside("git branch")

import asyncio
import os
import subprocess

import pytest

from orchestrator.files import worktree
from orchestrator.files.trees import Trees
from orchestrator.model.errors import SegueError

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(cwd, *arguments, stdin=None):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(argv, cwd=cwd, env=ENV, input=stdin, check=True, capture_output=True).stdout


def patch_of(inside):
    work = asyncio.run(worktree.work_in(inside, ENV))
    return Trees.at(inside).patch(work.base, work.tree)


@pytest.fixture
def repo(tmp_path):
    top = tmp_path / "my répo"
    (top / "src").mkdir(parents=True)
    (top / "src/a.txt").write_text("one\n")
    (top / "old.txt").write_text("old\n")
    (top / ".gitignore").write_text("*.log\n")
    git(top, "init")
    git(top, "add", ".")
    git(top, "commit", "-m", "First")
    return top


def test_a_worktree_starts_from_the_parents_current_files_and_leaves_the_parent_alone(repo, tmp_path):
    (repo / "src/a.txt").write_text("unsaved\n")
    (repo / "src/new.txt").write_text("untracked\n")
    (repo / "src/noise.log").write_text("ignored\n")
    before = git(repo, "status", "--porcelain", "--branch"), git(repo, "for-each-ref")
    inside = asyncio.run(worktree.create(repo / "src", tmp_path / "trees/child", ENV))
    assert inside == tmp_path / "trees/child/src"
    assert {f.name: f.read_text() for f in inside.iterdir()} == {
        "a.txt": "unsaved\n",
        "new.txt": "untracked\n",
    }
    assert patch_of(inside) == b""
    assert (git(repo, "status", "--porcelain", "--branch"), git(repo, "for-each-ref")) == before


def test_the_diff_carries_commits_and_new_binary_and_deleted_files_to_the_parent(repo, tmp_path):
    git(repo, "config", "diff.noprefix", "true")
    git(repo, "config", "color.ui", "always")
    inside = asyncio.run(worktree.create(repo / "src", tmp_path / "child", ENV))
    (inside / "a.txt").write_bytes(b"caf\xe9\r\n")
    git(inside, "commit", "-am", "By the child")
    (inside / "image.bin").write_bytes(bytes(range(256)))
    (inside.parent / "old.txt").unlink()
    git(repo, "apply", stdin=patch_of(inside))
    assert (repo / "src/a.txt").read_bytes() == b"caf\xe9\r\n"
    assert (repo / "src/image.bin").read_bytes() == bytes(range(256))
    assert not (repo / "old.txt").exists()


def test_creating_twice_keeps_the_childs_work_and_removing_twice_is_harmless(repo, tmp_path):
    inside = asyncio.run(worktree.create(repo, tmp_path / "child", ENV))
    (inside / "work.txt").write_text("kept\n")
    assert asyncio.run(worktree.create(repo, tmp_path / "child", ENV)) == inside
    assert b"+kept" in patch_of(inside)
    for _ in range(2):
        asyncio.run(worktree.remove(inside, ENV))
    assert not inside.exists()
    assert len(git(repo, "worktree", "list").splitlines()) == 1


def test_a_half_made_worktree_is_made_again(repo, tmp_path):
    git(repo, "worktree", "add", "--detach", "--no-checkout", "--lock", tmp_path / "child")
    inside = asyncio.run(worktree.create(repo, tmp_path / "child", ENV))
    assert (inside / "src/a.txt").read_text() == "one\n"


def test_a_repository_without_a_commit_will_do(tmp_path):
    git(tmp_path, "init", "fresh")
    (tmp_path / "fresh/a.txt").write_text("one\n")
    inside = asyncio.run(worktree.create(tmp_path / "fresh", tmp_path / "child", ENV))
    assert (inside / "a.txt").read_text() == "one\n"


def test_a_plain_directory_is_refused_with_a_remedy(tmp_path):
    with pytest.raises(SegueError, match="git init"):
        asyncio.run(worktree.create(tmp_path, tmp_path / "child", ENV))


def test_a_users_own_worktree_is_never_removed(repo, tmp_path):
    git(repo, "worktree", "add", "--detach", tmp_path / "mine")
    with pytest.raises(SegueError, match="not a worktree that Segue made"):
        asyncio.run(worktree.remove(tmp_path / "mine", ENV))
    assert (tmp_path / "mine/old.txt").exists()


def test_a_submodule_s_files_are_in_the_worktree_and_its_changes_in_the_patch(repo, tmp_path):
    git(tmp_path, "clone", repo, "lib")
    (
        git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "../lib"),
        git(repo, "commit", "-m", "Lib"),
    )
    inside = asyncio.run(worktree.create(repo, tmp_path / "trees/child", ENV))
    assert patch_of(inside) == b""
    (inside / "lib/new.txt").write_text("new\n"), (inside / "lib/src/a.txt").write_text("changed\n")
    git(inside, "init", "fresh"), (inside / "fresh/f").write_text("f\n")
    git(repo, "apply", stdin=patch_of(inside))
    assert git(repo / "lib", "status", "--porcelain") == b" M src/a.txt\n?? new.txt\n"
    assert (repo / "fresh/f").exists()


def test_a_worktree_is_made_although_another_is_only_half_made(repo, tmp_path, monkeypatch):
    git(repo, "worktree", "add", "--detach", tmp_path / "other")
    whole = (unwritten := repo / ".git/worktrees/other/commondir").read_text()
    unwritten.write_text("")
    run_program, failures = worktree.run_program, []

    async def finishing_the_other(*arguments, **options):
        if (ran := await run_program(*arguments, **options)).status:
            failures.append(ran.errors), unwritten.write_text(whole)
        return ran

    monkeypatch.setattr(worktree, "run_program", finishing_the_other)
    inside = asyncio.run(worktree.create(repo, tmp_path / "copy", ENV))
    assert (inside / "old.txt").is_file() and len(failures) == 1

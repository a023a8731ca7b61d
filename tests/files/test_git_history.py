"""Commits, branches, the index and the stash in a rewind."""

import pytest

from orchestrator.files import git_restore, restoring
from tests.files.folder import Folder, everything

STATE = (
    "git for-each-ref; git symbolic-ref -q HEAD; git rev-parse HEAD; git stash list; git status -s; git fsck"
)


def repository(folder, packed=False):
    folder.write("a", "one\n"), folder.write(".gitignore", ".env\n"), folder.write(".env", "mine")
    folder.sh("git init -qb main; git add .; git commit -qm one; git tag -am v v1; git checkout -qb other")
    folder.sh("echo other >a; echo b >b; git add .; git commit -qm two; git checkout -q main")
    folder.sh(
        "echo stashed >>a; git stash -q; echo staged >c; git add c; git commit -qm three; git branch x/y"
    )
    folder.sh("git gc -q" if packed else ":")
    return folder


@pytest.fixture(params=["loose", "packed"])
def folder(tmp_path, request):
    return repository(Folder(tmp_path), request.param == "packed")


@pytest.mark.parametrize(
    "commands",
    [
        ["git clean -fdx", "rm -rf .git"],
        ["git checkout -q other"],
        ["echo new >>a; git commit -qam four"],
        ["git branch -D other x/y; git tag -d v1; git branch x"],
        [
            "git reset -q --hard HEAD~; git stash drop; "
            "git reflog expire --expire=now --all; git gc -q --prune=now"
        ],
        ["git stash pop", "git add -A", "git checkout -qb new; git commit -qm four"],
        [
            "git merge other -m merged; git rebase -qf HEAD~",
            "git commit -qm four --allow-empty",
            "rm -rf .git",
        ],
        ["find .git/objects -type f -exec chmod u+w {} + -exec truncate -s 1 {} +"],
        ["rm -rf .git; git init -q; git add .; git commit -qm fresh"],
    ],
)
def test_the_repository_goes_back_and_forward(folder, commands):
    before = folder.sh(f"{STATE} --no-dangling"), everything(folder.path)
    for command in commands:
        folder.agent(command, check=False)
    shown = "git for-each-ref; cat .git/HEAD"
    after = folder.sh(shown, check=False), everything(folder.path)
    folder.sh("sleep 0.01; touch a; git status", check=False)  # It rewrites the index, as an editor would.
    plan = folder.rewind()
    assert (folder.sh(f"{STATE} --no-dangling"), everything(folder.path)) == before
    if "truncate" not in commands[0]:
        folder.rewind([plan.changes])
        assert (folder.sh(shown, check=False), everything(folder.path)) == after


def test_packing_and_fetching_since_are_no_move(folder):
    before = folder.sh("git rev-parse main")
    folder.agent("echo new >>a; git commit -qam four")
    folder.sh("git gc -q; git update-ref refs/remotes/origin/main other; git branch mine")
    assert git_restore.moves(folder.rewind().changes)[0].startswith("branch main: ")
    assert folder.sh("git rev-parse main") == before and folder.sh("git status -s") == ""
    assert folder.sh("git rev-parse origin/main mine").split()[0] == folder.sh("git rev-parse other").strip()


@pytest.mark.parametrize(
    ("agent", "user", "moved"),
    [
        ("git checkout -q other", "git commit -qm mine --allow-empty", ".git/refs/heads/other"),
        ("echo x >>a; git commit -qam four", "git commit -qm mine --allow-empty", ".git/refs/heads/main"),
        ("echo x >d; git add d; git commit -qm four", "git checkout -q other", ".git/HEAD"),
    ],
)
def test_a_ref_that_has_moved_since_stops_the_rewind(folder, agent, user, moved):
    folder.agent(agent), folder.sh(user)
    assert moved in folder.plan().collisions


def test_what_the_user_staged_since_stays_staged(folder):
    folder.agent("echo x >theirs; git add theirs")
    folder.sh("echo x >mine; git add mine")
    folder.rewind()
    assert folder.sh("git status -s") == "A  mine\n"


def test_a_repository_that_the_agent_made_goes_unless_the_user_has_added_to_it(tmp_path):
    folder = Folder(tmp_path)
    folder.agent("git init -q; echo a >a; git add a"), folder.agent("git commit -qm one")
    for use, undo in (
        ("git branch mine", "git branch -d mine"),
        ("git remote add origin x", "git remote remove origin"),
        ("touch .git/hooks/pre-commit", "rm .git/hooks/pre-commit"),
        ("touch b; git add b", "git rm -qf b"),
    ):
        folder.sh(use)
        assert folder.plan().collisions == [".git/"], use
        folder.sh(undo)
    folder.sh("touch a; git status")
    folder.rewind()
    assert list(folder.path.iterdir()) == []


@pytest.mark.parametrize("place", ["work/sub", "linked"])
def test_a_repository_outside_the_directory_is_covered_too(tmp_path, place):
    main = repository(Folder(tmp_path), packed=True)
    main.sh("git worktree add -q ../linked -b linked")
    folder = Folder(tmp_path, place)
    before = folder.sh(STATE + " --no-dangling")
    folder.agent("echo x >new; git add new; git commit -qm four; git branch -D other; git stash drop")
    folder.rewind()
    assert folder.sh(STATE + " --no-dangling") == before


@pytest.mark.parametrize(("ours", "theirs"), [("work", "linked"), ("linked", "work")])
def test_a_commit_in_another_worktree_is_not_the_agent_s(tmp_path, ours, theirs):
    repository(Folder(tmp_path)).sh("git worktree add -q ../linked -b linked")
    folder, other = Folder(tmp_path, ours), Folder(tmp_path, theirs)
    with folder.step():
        (
            other.sh("touch m; git add m; git commit -qm mine"),
            folder.sh("touch n; git add n; git commit -qm new"),
        )
    assert len(git_restore.moves(folder.steps[0])) == 1
    folder.rewind()
    assert other.sh("git log -1 --format=%s; git status -s") == "mine\n"
    assert folder.sh("git log -1 --format=%s; git status -s") == "three\n"


@pytest.mark.parametrize("use", ["echo edit >>a", "touch mine; git add mine"])
def test_a_worktree_that_the_agent_made_and_someone_works_in_stops_the_rewind(tmp_path, use):
    folder = repository(Folder(tmp_path))
    folder.sh("echo .worktrees >>.git/info/exclude")
    folder.agent("git worktree add -q .worktrees/fix -b fix")
    assert not folder.plan().collisions
    folder.sh(f"cd .worktrees/fix; {use}")
    assert folder.plan().collisions == [".git/worktrees/fix/"]


def test_changes_that_were_left_on_another_branch_do_not_pass_for_taken_back(folder):
    folder.agent("echo x >new")
    folder.sh("git checkout -qb carried")
    assert not folder.plan().collisions
    folder.sh("git add new; git commit -qm mine; git checkout -q other")
    assert folder.plan().collisions == [".git/HEAD"]


def test_a_submodule_that_was_removed_comes_back(tmp_path):
    folder = repository(Folder(tmp_path))
    folder.sh(
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib"
    )
    before = everything(folder.path), folder.sh(f"git submodule status; cd lib; {STATE}")
    folder.agent("git rm -qf lib; rm -rf .git/modules")
    folder.rewind()
    assert (everything(folder.path), folder.sh(f"git submodule status; cd lib; {STATE}")) == before


def test_a_rewind_follows_no_link_out_of_a_git_folder(tmp_path):
    folder = repository(Folder(tmp_path), packed=True)
    (outside := tmp_path / "outside").write_text("mine")
    planted = 'echo "$(git rev-parse HEAD) refs/heads/z/outside" >>.git/packed-refs'
    folder.agent(f"{planted}; ln -s {tmp_path} .git/refs/heads/z")
    assert restoring.apply(folder.repository, folder.path, folder.plan().changes) == [
        ".git/refs/heads/z/outside"
    ]
    assert outside.read_text() == "mine"

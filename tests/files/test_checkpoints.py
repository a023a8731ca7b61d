import random
import shutil
import subprocess

import pytest

from orchestrator.files import checkpoints, merging, omissions, pruning, restoring, scanning
from orchestrator.files.repository import Pruned
from orchestrator.model.changes import files_in
from tests.files.folder import Folder, disturb, everything

LINES = "".join(f"line {n}\n" for n in range(20))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def git(path, *arguments, **options):
    identity = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=path, check=True, capture_output=True, **options
    )


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("seed", range(12))
def test_any_history_is_taken_back_and_brought_forward_exactly(folder, seed):
    chance, states = random.Random(seed), []
    for _ in range(5):
        disturb(folder.path, chance)
    for _ in range(4):
        states.append(everything(folder.path))
        with folder.step():
            for _ in range(3):
                disturb(folder.path, chance)
    last, keep = everything(folder.path), chance.randrange(4)
    plan = folder.rewind(folder.steps[keep:])
    assert everything(folder.path) == states[keep]
    folder.rewind([plan.changes])
    assert everything(folder.path) == last


def test_the_user_s_edits_survive_a_rewind_and_stay_out_of_the_patch(folder, tmp_path):
    file = folder.write("f.txt", LINES)
    start = shutil.copytree(folder.path, tmp_path / "start")
    with folder.step():
        edit(file, "line 1\n", "agent 1\n")
        folder.write("new.bin", b"\0\xff")
    edit(file, "line 9\n", "user\n")
    folder.write("mine", "mine")
    with folder.step():
        edit(file, "line 18\n", "agent 2\n")
    changes, mixed = merging.joined(folder.repository, folder.steps)
    git(start, "apply", input=merging.patch(folder.repository, changes))
    assert not mixed
    assert (start / "f.txt").read_text() == file.read_text().replace("user\n", "line 9\n")
    assert sorted(each.name for each in start.iterdir()) == ["f.txt", "new.bin"]
    folder.rewind()
    assert file.read_text() == LINES.replace("line 9\n", "user\n")
    assert sorted(everything(folder.path)) == ["f.txt", "mine"]


def test_a_collision_is_named_and_forcing_it_can_be_undone(folder):
    file = folder.write("f.txt", LINES)
    folder.write("gone", "old")
    with folder.step():
        edit(file, "line 1\n", "agent\n")
        (folder.path / "gone").unlink()
    edit(file, "agent\n", "user\n")
    edit(file, "line 15\n", "elsewhere\n")
    folder.write("gone/inner", "in the way")
    before = everything(folder.path)
    assert folder.plan().collisions == ["f.txt", "gone/inner"]
    assert everything(folder.path) == before
    forced = folder.rewind(force=True)
    assert file.read_text() == LINES.replace("line 15\n", "elsewhere\n")
    assert (folder.path / "gone").read_text() == "old"
    folder.rewind([forced.changes])
    assert everything(folder.path) == before


def test_a_file_that_changes_between_the_plan_and_its_use_is_left(folder):
    with folder.step():
        file = folder.write("f", "agent")
    plan = folder.plan()
    file.write_text("user")
    assert restoring.apply(folder.repository, folder.path, plan.changes) == ["f"]
    assert file.read_text() == "user"


def test_the_user_s_repository_is_untouched_and_its_rules_hold_from_a_subfolder(tmp_path):
    folder, top = Folder(tmp_path, "work/app"), tmp_path / "work"
    (top / ".gitignore").write_text("*.log\n")
    (top / ".gitattributes").write_text("* text=auto eol=lf\n")
    folder.write("kept.log", "tracked"), folder.write("crlf.txt", "a\r\nb\r\n")
    git(top, "init"), git(top, "add", "-f", "app/kept.log"), git(top, "commit", "-m", "x")
    repository, before = everything(top / ".git"), everything(folder.path)
    with folder.step():
        folder.write("run.log", "noise"), folder.write("kept.log", "changed")
        (folder.path / "crlf.txt").unlink()
    ignored = {path: change.ignored for path, change in folder.steps[0].items() if not change.ref}
    assert ignored == {"crlf.txt": False, "kept.log": False, "run.log": True}
    folder.rewind()
    assert (everything(top / ".git"), everything(folder.path)) == (repository, before)


def test_repositories_inside_the_folder_are_covered(folder):
    file = folder.write("libs/inner/f", "old")
    git(file.parent, "init")
    with folder.step():
        file.write_text("new"), folder.write("libs/inner/g", "new")
    assert files_in(folder.steps[0]) == ["libs/inner/f", "libs/inner/g"]


def test_ignored_files_are_covered_and_dependencies_only_where_a_file_tool_writes(folder):
    folder.write(".gitignore", ".env\nbuild/\nnode_modules\n")
    secret, package = folder.write(".env", "old"), folder.write("node_modules/a/index.js", "old")
    with folder.step("node_modules/a/index.js"):
        secret.write_text("new"), folder.write("build/x", "x"), package.write_text("new")
    assert files_in(folder.steps[0]) == [".env", "build/x", "node_modules/", "node_modules/a/index.js"]
    folder.rewind()
    assert (secret.read_text(), package.read_text()) == ("old", "old")
    assert not (folder.path / "build").exists()


def test_files_that_only_came_into_view_are_never_deleted(folder, monkeypatch):
    monkeypatch.setattr(omissions, "MAX_FILE_BYTES", 100)
    rules, secret = folder.write(".gitignore", ".env\n"), folder.write(".env", "mine")
    large, _ = folder.write("large", "x" * 200), folder.write("still", "x" * 200)
    with folder.step():
        rules.unlink(), large.write_text("cut short")
    assert folder.rewind().missed == {"large": "lost"}
    assert (rules.read_text(), secret.read_text(), large.read_text()) == (".env\n", "mine", "cut short")


def test_in_a_folder_that_is_too_large_only_file_tools_are_covered(folder, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_FILES", 3)
    for name in "abcde":
        folder.write(name, "old")
    with folder.step("a"):
        folder.write("a", "new"), folder.write("b", "new")
    assert "over 3 files" in folder.taken.partial
    assert list(folder.steps[0]) == ["a"]


def test_what_a_command_destroys_while_it_makes_the_folder_too_large_comes_back(folder, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_FILES", 10)
    file = folder.write("src/precious", "old")
    folder.agent("rm -r src; touch $(seq 20)")
    assert folder.taken.partial
    folder.rewind()
    assert file.read_text() == "old"


@pytest.mark.parametrize("limit", ["files", "bytes"])
def test_past_a_limit_the_heaviest_ignored_folder_is_left_out_and_the_rest_recorded(
    folder, monkeypatch, limit
):
    monkeypatch.setattr(
        *((scanning, "MAX_FILES", 30) if limit == "files" else (checkpoints, "MAX_BYTES", 20_000))
    )
    folder.write(".gitignore", "data\nlogs\n"), folder.write("logs/one", "old")
    for number in range(40):
        folder.write(f"data/{number}", "x" * 1000)
    before = everything(folder.path)
    folder.agent("mv data dataset; rm -r logs")
    assert (folder.taken.partial, folder.taken.unrecorded) == ("", ["dataset/"])
    assert not folder.rewind().missed and everything(folder.path) == before


def test_a_change_within_one_tick_and_one_that_keeps_size_and_time_are_seen(folder):
    file = folder.write("d/f", "0")
    for number in range(1, 10):
        folder.agent(f"touch -r d/f ../time; printf {number} >d/f; touch -r ../time d/f; sleep 0.0{number}")
    assert [files_in(step) for step in folder.steps] == [["d/f"]] * 9
    folder.rewind()
    assert file.read_text() == "0"


def test_git_finds_the_store_sound(folder):
    for size in (0, 15, 16, 1024, 1025, 9 * 2**20):
        folder.write(f"d/{size}", random.Random(size).randbytes(size))
    folder.take()
    assert folder.repository.run("fsck", "--full", "--no-dangling") == b""


def test_a_state_directory_inside_the_folder_is_left_out(tmp_path):
    folder = Folder(tmp_path, ".")
    with folder.step():
        folder.write("state/segue.db", "x"), folder.write("f", "x")
    assert list(folder.steps[0]) == ["f"]


def test_a_checkpoint_can_be_laid_out_elsewhere(folder, tmp_path):
    chance = random.Random(3)
    for _ in range(12):
        disturb(folder.path, chance)
    (copy := tmp_path / "copy").mkdir()
    restoring.lay_out(folder.repository, folder.take(), copy)
    assert everything(copy) == everything(folder.path) != {}


def test_purging_and_pruning_delete_content(folder, monkeypatch):
    def held(content):
        name = git(folder.path, "hash-object", "--stdin", input=content).stdout.decode().strip()
        try:
            folder.repository.require([name])
        except Pruned:
            return False
        return True

    contents = [random.Random(n).randbytes(20_000) for n in range(4)]
    now = checkpoints.time.time()
    for age, content, session in zip((40, 3, 2, 1), contents, "aaba", strict=True):
        monkeypatch.setattr(checkpoints.time, "time", lambda age=age: now - age * 86400)
        folder.write("f", content), folder.take(session=session, turn=100 - age)
    monkeypatch.undo()
    pruning.purge(folder.checkpoints, ["b"])
    assert list(map(held, contents)) == [True, True, False, True]
    pruning.prune(folder.checkpoints, 30, 10**9)
    assert list(map(held, contents)) == [False, True, False, True]
    pruning.prune(folder.checkpoints, 30, 30_000)
    assert list(map(held, contents)) == [False, False, False, True]


def test_a_session_s_latest_turn_is_never_pruned_for_size(folder):
    contents = [random.Random(n).randbytes(20_000) for n in range(3)]
    file = folder.write("f", contents[0])
    for content in contents[1:]:
        with folder.step():
            file.write_bytes(content)
    pruning.prune(folder.checkpoints, 30, 1)
    folder.rewind()
    assert file.read_bytes() == contents[0]


def test_a_change_is_seen_in_the_folders_that_a_second_process_looks_at(folder, monkeypatch):
    monkeypatch.setattr(scanning, "_WORTH_A_HELPER", 2)
    names = [f"d{number}/{name}" for number in range(5) for name in "ab"]
    for name in names:
        folder.write(name, "old")
    for name in names[1::2]:
        folder.agent("sleep 0.06"), folder.agent(f"echo new >{name}")
    assert [files_in(step) for step in folder.steps[1::2]] == [[name] for name in names[1::2]]

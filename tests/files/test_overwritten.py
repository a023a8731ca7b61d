"""A version of a file that exists only while a command runs can be had back."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from orchestrator.files import overwritten, pruning, saves
from orchestrator.files.repository import Owner, Repository
from orchestrator.system.home import checkpoints
from tests.fake_model import FakeModel, use
from tests.files.folder import Folder
from tests.harness import agent_file, eventually

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Needs inotify.")
with_each_watcher = pytest.mark.usefixtures("watcher")
CODE = "urls = ['home']\n"
EDIT = "echo 'urls += [\"mine\"]' >>urls.py"
EARLY_IN_A_SECOND = "until [ $(date +%N) -lt 300000000 ]; do sleep .02; done"
"""Writes are counted by the clock's second. A few that fell into another would pass for a person's."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(overwritten, "BACK_OFF", 0)
    folder = Folder(tmp_path)
    folder.write("urls.py", CODE), folder.write(".gitignore", "*.log\nbuild\n"), folder.write("a.log", "old")
    folder.write("build/out", "old"), [folder.write(f"many/{n}", "old") for n in range(20)]
    folder.sh("git init -q; git add -A; git commit -qm Start")
    time.sleep(overwritten.CLOCK_LAG)  # Or else these files would count as written by the step.
    return folder


def sweeper_of(folder, began=0):
    return overwritten.Sweeper(folder.repository, folder.path, folder.env, "a", began)


def copies(folder):
    return list(folder.repository.sightings("a").glob("*"))


def versions(folder, *commands, killed=False):
    """Runs the commands as one step, with a sweep between them."""
    before, began, sweeper = folder.take(), time.time(), sweeper_of(folder)
    for command in commands:
        sweeper.sweep(), folder.sh(command)
    sweeper = sweeper_of(folder, began) if killed else sweeper
    return sweeper.store(Owner("a"), (before, folder.take()))


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([EDIT, "git checkout -- ."], {"urls.py": True}),
        ([EDIT, "rm urls.py"], {"urls.py": True}),
        ([EDIT, "echo generated >urls.py"], {"urls.py": True}),
        ([EDIT, "sed -i 's/ += /+=/' urls.py"], {"urls.py": False}),
        ([EDIT, "git stash -q"], {"urls.py": False}),
        (["echo notes >new.txt", "git clean -fq"], {"new.txt": False}),
        (["echo one >a.log", "echo two >a.log"], {"a.log": False}),
        (
            [f"{EARLY_IN_A_SECOND}; sed -i s/old/new/ many/*", "git checkout -- ."],
            {f"many/{n}": False for n in range(20)},
        ),
        ([EDIT, EDIT], {}),
        (["echo one >build/out", "echo two >build/out"], {"build/out": False}),
        (["mkdir -p new/deep; echo notes >new/deep/a", "git clean -fdq"], {"new/deep/a": False}),
        (["printf 'a\\0b' >urls.py", "git checkout -- ."], {"urls.py": True}),
        (["seq 400000 >urls.py", "git checkout -- ."], {"urls.py": True}),
        (["mkdir node_modules env; echo a | tee node_modules/a env/pyvenv.cfg", "git clean -fdq"], {}),
        (["mv many moved; echo hidden >../outside/0; ln -s ../outside many", "rm many"], {}),
    ],
)
@pytest.mark.parametrize("killed", [False, True])
def test_what_is_overwritten_is_kept_and_only_a_discarded_edit_is_named(
    folder, monkeypatch, commands, expected, killed
):
    monkeypatch.setattr(overwritten, "_OPENING_SECONDS", -1)
    folder.write("../outside/0", "")
    found = versions(folder, *commands, killed=killed)
    assert {it.path: it.by_hand for it in found} == expected
    (
        folder.repository.run("gc", "--quiet", "--prune=now"),
        folder.repository.require(it.object for it in found),
    )


def test_what_a_command_writes_as_it_starts_is_taken_for_its_own(folder, monkeypatch):
    monkeypatch.setattr(overwritten, "_OPENING_SECONDS", 60)
    assert [it.by_hand for it in versions(folder, EDIT, "git checkout -- .")] == [False]


def test_a_build_s_output_is_bounded_and_leaves_room_for_an_edit(folder):
    build = "for n in $(seq 2000); do echo $n >build/$n; done"
    found = versions(folder, f"{build}; {EDIT}", "git checkout -- .; rm -r build")
    assert "urls.py" in {it.path for it in found} and len(found) <= 101 + 2 * overwritten._BY_HAND


@pytest.mark.parametrize(
    ("built", "edited"),
    [
        ("$n.o", ["urls.py"]),
        ("build/$n.o", ["build/local.cfg"]),
        ("build/$n", [f"many/{n}" for n in range(9)]),
    ],
)
def test_a_build_s_files_do_not_crowd_out_those_of_another_type_or_place(folder, built, edited):
    build = f"for n in $(seq 300); do echo $n >{built}; done"
    edit = f"{build}; echo mine | tee {' '.join(edited)}"
    assert {it.path for it in versions(folder, build, edit, "git checkout -- .; git clean -fdxq")} >= {
        *edited
    }


def test_a_large_file_that_keeps_changing_is_copied_once_and_again_when_it_is_still(folder):
    folder.take()
    sweeper = sweeper_of(folder)
    for n in range(4):
        folder.write("app.db", bytes([n]) * (2**21 + n)), sweeper.sweep()
    assert len(copies(folder)) == 1
    sweeper.sweep(), sweeper.sweep()
    assert len(copies(folder)) == 2


def test_copies_go_when_nothing_was_lost_and_with_their_session(folder):
    assert not versions(folder, EDIT, "true") and not copies(folder)
    assert versions(folder, EDIT, "git checkout -- .") and copies(folder)
    folder.take(session="b"), pruning.purge(folder.checkpoints, ["a"])
    assert not copies(folder)


@pytest.fixture(
    params=[pytest.param(True, marks=on_linux, id="inotify"), pytest.param(False, id="whole tree")]
)
def watcher(request, monkeypatch):
    monkeypatch.setattr(saves, "INOTIFY", request.param)


@contextmanager
def watching(folder, sweeper):
    over = threading.Event()
    (thread := threading.Thread(target=sweeper.watch, args=[over])).start()
    try:
        eventually(lambda: folder.write("probe", "seen") and sweeper.has_versions)
        yield
    finally:
        over.set(), thread.join()


def has_copy(folder, text):
    return any(text.encode() in it.read_bytes() for it in copies(folder) if it.suffix == ".seen")


@with_each_watcher
@pytest.mark.parametrize(
    ("save", "path"),
    [
        ("echo mine >many/3", "many/3"),
        ("echo mine >draft; mv draft many/3", "many/3"),
        ("echo mine >build/out", "build/out"),
        ("mkdir -p new/deep; echo mine >new/deep/a", "new/deep/a"),
        ("mkdir -p build/new/deep; sleep .3; echo mine >build/new/deep/a", "build/new/deep/a"),
        ("mkdir a; sleep .2; mv a b; sleep .2; echo mine >b/c", "b/c"),
    ],
)
def test_a_save_is_copied_with_no_sweep(folder, save, path):
    before, sweeper = folder.take(), sweeper_of(folder)
    with watching(folder, sweeper):
        folder.sh(save), eventually(lambda: path in sweeper._seen.of)
    folder.sh("git checkout -- .; git clean -fdxq")
    [found] = [it for it in sweeper.store(Owner("a"), (before, folder.take())) if it.path == path]
    assert folder.repository.run("cat-file", "blob", found.object) == b"mine\n"


@with_each_watcher
def test_a_save_from_before_the_watching_began_is_copied_at_once(folder):
    folder.take()
    sweeper = sweeper_of(folder)
    folder.sh(EDIT)
    with watching(folder, sweeper):
        eventually(lambda: "urls.py" in sweeper._seen.of)


@with_each_watcher
def test_dependencies_that_appear_are_not_watched(folder):
    folder.take()
    sweeper = sweeper_of(folder)
    with watching(folder, sweeper):
        folder.sh("mkdir -p node_modules/a; sleep .2; echo a >node_modules/a/b; mkdir z; echo last >z/z")
        eventually(lambda: "z/z" in sweeper._seen.of)
    assert set(sweeper._seen.of) == {"probe", "z/z"}


@with_each_watcher
def test_files_that_a_program_writes_one_after_another_are_not_named(folder, monkeypatch):
    monkeypatch.setattr(overwritten, "_OPENING_SECONDS", -1)
    before, sweeper = folder.take(), sweeper_of(folder)
    with watching(folder, sweeper):
        time.sleep(1 - time.time() % 1 + 0.05)
        for n in range(20):
            folder.write(f"many/{n}", f"made {n}"), time.sleep(0.002)
        eventually(lambda: has_copy(folder, "made 19"))
    folder.sh("git checkout -- .")
    found = sweeper.store(Owner("a"), (before, folder.take()))
    assert len(found) == 20 and not any(it.by_hand for it in found)


@on_linux
def test_watching_leaves_the_system_s_watchers_to_others(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(saves, "LIMITS", tmp_path)
    (tmp_path / "max_user_instances").write_text("1"), (tmp_path / "max_user_watches").write_text("8192")
    with saves.watching(folder.path) as watcher:
        assert watcher is None


def test_a_large_file_that_is_saved_with_many_others_is_kept(folder):
    found = versions(folder, "sed -i s/old/new/ many/*; seq 400000 >urls.py", "git checkout -- .")
    assert "urls.py" in {it.path for it in found}


def test_later_saves_do_not_push_out_the_edit_that_was_discarded(folder, monkeypatch):
    (
        monkeypatch.setattr(overwritten, "_OPENING_SECONDS", -1),
        monkeypatch.setattr(overwritten, "_BY_HAND", 999),
    )
    typing = [f"sed -i '1i # note {n}' urls.py" for n in range(30)]
    found = versions(folder, "sed -i '1i # first draft' urls.py", EDIT, "git checkout -- .", *typing)
    [named] = [it for it in found if it.by_hand]
    assert b'["mine"]' in folder.repository.run("cat-file", "blob", named.object)


def saving(segue, folder, tmp_path, *edits, before="true"):
    """Runs a command that discards each edit once it is copied, and returns the session."""
    seen = Repository.of(checkpoints(segue.home), str(folder.path)).path
    copied = f"until grep -qrs {{}} {seen}/seen-*; do sleep .05; done".format
    command = "; ".join(["sleep 1.1", *(f"{it}; {copied(word)}; {undo}" for it, word, undo in edits)])
    with FakeModel([use("shell", cmd=before), use("shell", cmd=command), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        return segue.json("run", file, "Test it.", "--yolo", "--cwd", folder.path)["session"]


@pytest.mark.long
def test_of_several_discarded_versions_none_is_given_unasked(segue, folder, tmp_path):
    edits = [(f"sed -i s/home/{word}/ urls.py", word, "git checkout -- .") for word in ("mine", "mutant")]
    session = saving(segue, folder, tmp_path, *edits)
    refused = segue("diff", session, "--overwritten", "urls.py", code=2)
    [mine] = [line.split()[0] for line in refused.stderr.splitlines() if "'mine'" in line]
    assert not refused.stdout and "+urls = ['mine']" in segue("diff", session, "--overwritten", mine).stdout


def test_the_patch_applies_to_the_file_as_it_is_now(segue, folder, tmp_path):
    folder.write("urls.py", "a\nb\nc\nd\n"), folder.sh("git commit -qam More")
    edit = "sed -i s/d/mine/ urls.py", "mine", "git checkout -- ."
    session = saving(segue, folder, tmp_path, edit, before="sed -i s/a/agent/ urls.py")
    patch = segue("diff", session, "--overwritten", "urls.py", text=False).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=folder.path, check=True)
    assert (folder.path / "urls.py").read_text() == "a\nb\nc\nmine\n"


def test_a_patch_never_writes_a_redaction_marker(segue, folder, tmp_path):
    folder.write(".env", "PORT=3000\n")
    edit = "printf 'SMTP_PASS=sword%s\\n' fish >>.env", "SMTP_PASS", "echo PORT=3000 >.env"
    done = segue("diff", saving(segue, folder, tmp_path, edit), "--overwritten", ".env")
    applied = subprocess.run(
        ["git", "apply"], input=done.stdout.encode(), cwd=folder.path, capture_output=True
    )
    assert applied.returncode and (folder.path / ".env").read_text() == "PORT=3000\n"
    assert "swordfish" in folder.sh(done.stderr.split("`")[-2]) and "swordfish" not in done.stdout


def is_copied(segue, folder):
    return any(Repository.of(checkpoints(segue.home), str(folder.path)).path.glob("seen-*/*.seen"))


def test_an_edit_that_a_job_discards_between_turns_comes_back(segue, folder, tmp_path):
    def restored():
        patch = segue("diff", "watcher", "--overwritten", "urls.py", text=False).stdout
        return b'+urls += ["mine"]' in patch

    job = "until [ -e ../saved ]; do sleep .1; done; git checkout -- .; touch ../done; sleep 100"
    with FakeModel([use("run_background_job", cmd=job), "Started.", "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        segue("run", file, "Start it.", "--yolo", "--cwd", folder.path, "--title", "watcher")
        folder.sh(EDIT), eventually(lambda: is_copied(segue, folder))
        (tmp_path / "saved").touch(), eventually((tmp_path / "done").exists)
        assert (folder.path / "urls.py").read_text() == CODE and restored()
        assert "overwritten" not in segue("send", "watcher", "Go on.").stderr
    assert restored()


def test_an_edit_that_a_command_discards_is_named_and_comes_back(segue, folder, tmp_path):
    def save():
        eventually((tmp_path / "started").exists)
        time.sleep(1.1), folder.sh(EDIT)
        eventually(lambda: is_copied(segue, folder))
        (tmp_path / "saved").touch(), eventually((tmp_path / "gone").exists)
        early.append(segue("diff", "job", "--overwritten", "urls.py", code=None))
        early.append(segue("diff", "job", code=None))
        (tmp_path / "asked").touch()

    early, wait = [], "until [ -e ../{} ]; do sleep .1; done".format
    command = f"touch ../started; {wait('saved')}; git checkout -- .; touch ../gone; {wait('asked')}"
    (person := threading.Thread(target=save)).start()
    with FakeModel([use("shell", cmd=command), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        ran = segue("run", file, "Test it.", "--yolo", "--cwd", folder.path, "--title", "job")
    person.join()
    assert '+urls += ["mine"]' in early[0].stdout
    assert (folder.path / "urls.py").read_text() == CODE
    for done in (early[1], ran, segue("diff", "job"), segue("rewind", "job")):
        assert "overwritten: urls.py. If that was your edit" in " ".join((done.stdout + done.stderr).split())
    patch = segue("diff", "job", "--overwritten", "urls.py", text=False).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=folder.path, check=True)
    assert (folder.path / "urls.py").read_text() == f'{CODE}urls += ["mine"]\n'

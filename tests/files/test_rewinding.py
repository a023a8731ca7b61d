"""Diff and rewind from the command line, on an agent that uses both file tools and the shell."""

import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from orchestrator.runtime import checkpoints
from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.files.folder import Folder, everything
from tests.harness import agent_file, eventually

TOOLS = [{"type": "filesystem"}, {"type": "shell"}]
POEM = "".join(f"line {n}\n" for n in range(12))
MESS = [
    use("read_file", path="poem.txt"),
    use("edit_file", path="poem.txt", edits=[{"oldText": "line 1\n", "newText": "the agent's line\n"}]),
    use("write_file", path="new/deep/made.txt", content="made"),
    use("write_file", path="draft.md", content="overwritten unread"),
    use("shell", cmd=r"rm run.sh link; printf '\0\377' >>image.bin; chmod 600 keep; ln -s keep k2"),
    "Done.",
]


def git(cwd, *arguments, **options):
    who = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
    return subprocess.run(
        ["git", *who, *arguments], cwd=cwd, check=True, capture_output=True, **options
    ).stdout


def project(path, repository=False):
    path.mkdir()
    (path / "poem.txt").write_text(POEM), (path / "keep").write_text("keep")
    (path / "run.sh").write_text("#!/bin/sh\r\n"), (path / "run.sh").chmod(0o755)
    (path / "image.bin").write_bytes(bytes(range(256))), (path / "link").symlink_to("keep")
    if repository:
        git(path, "init", "-q"), git(path, "add", "."), git(path, "commit", "-qm", "Start")
        (path / "keep").write_text("staged"), git(path, "add", "keep")
    (path / "draft.md").write_text("never committed")
    return path


@pytest.fixture
def work(tmp_path):
    return project(tmp_path / "work")


@pytest.fixture
def run(segue, tmp_path):
    models = []

    def run(work, script, *options, **keys):
        models.append(model := FakeModel(script).__enter__())
        file = agent_file(tmp_path, model, **{"toolsets": TOOLS} | keys)
        return segue.json("run", file, "First task.", "--yolo", "--cwd", work, *options)["session"], model

    yield run
    for model in models:
        model.__exit__(None, None, None)
        assert not model.refused


def changes(reply):
    return {file["path"]: file["change"] for file in reply["files"]}


@pytest.mark.long
@pytest.mark.parametrize("repository", [pytest.param(True, marks=pytest.mark.ray), False])
def test_a_turn_is_shown_taken_back_and_brought_forward(segue, run, tmp_path, repository):
    work = project(tmp_path / "work", repository)
    before, index = everything(work), repository and (work / ".git/index").read_bytes()
    session, model = run(work, [*MESS, "Second answer."])
    (work / "poem.txt").write_text((work / "poem.txt").read_text().replace("line 10", "my line"))
    (work / "mine.txt").write_text("mine")
    after = everything(work)

    assert changes(segue.json("diff", session)) == {
        **dict.fromkeys(["poem.txt", "draft.md", "image.bin", "keep"], "modified"),
        **dict.fromkeys(["new/deep/made.txt", "k2"], "added"),
        **dict.fromkeys(["run.sh", "link"], "deleted"),
    }
    patch = segue("diff", session, text=False).stdout
    assert b"my line" not in patch and "poem.txt" in segue("diff", session, "--stat").stdout
    git(clean := project(tmp_path / "clean"), "init", "-q"), git(clean, "apply", input=patch)
    assert (clean / "image.bin").read_bytes() == (work / "image.bin").read_bytes()
    [call] = segue.json("why", session, "--file", "run.sh")["calls"]
    assert (call["tool"], call["change"]) == ("shell", "deleted")

    assert len(segue.json("rewind", session, "--dry-run")["files"]) == 8 and everything(work) == after
    assert len(segue.json("rewind", session)["files"]) == 8
    mine = {
        "mine.txt": after["mine.txt"],
        "poem.txt": (before["poem.txt"][0], POEM.replace("line 10", "my line").encode()),
    }
    assert everything(work) == before | mine
    assert not repository or (work / ".git/index").read_bytes() == index
    assert segue.json("diff", session)["files"] == []
    assert "First task" not in segue("context", session, "--text").stdout

    segue("rewind", session, "--undo")
    assert everything(work) == after
    segue("send", session, "Second task.")
    assert b"First task" in model.requests[-1].body and b"overwritten unread" in model.requests[-1].body
    segue("replay", session, "--verify")


def write(name, content):
    return use("shell", cmd=f"printf {content} >{name}")


def test_a_collision_changes_nothing_until_it_is_forced_and_that_can_be_undone(segue, run, work):
    session, _ = run(work, [write("keep", "agent"), write("other", "x"), "Done."])
    (work / "keep").write_text("mine")
    state = everything(work)
    for options in ([], ["--dry-run"]):
        assert "keep" in segue("rewind", session, *options, code=1).stderr
    assert everything(work) == state and "First task" in segue("context", session, "--text").stdout
    assert segue.json("rewind", session, "--force")["collisions"] == ["keep"]
    assert (work / "keep").read_text() == "keep" and not (work / "other").exists()
    (work / "keep").write_text("mine again")
    segue("rewind", session, "--undo", code=1), segue("rewind", session, "--undo", "--force")
    assert everything(work) == state
    segue("rewind", session, "--undo")
    assert (work / "keep").read_text() == "mine again"


def test_turns_and_events_choose_how_far_and_each_half_goes_alone(segue, run, work):
    script = [write("a", 1), "One.", write("a", 2), "Two.", write("a", 3), "Three.", "Four.", "Five."]
    session, model = run(work, script)
    first = len(segue.events(session))
    segue("send", session, "Second task."), segue("send", session, "Third task.")
    assert b"-1\n" in segue("diff", session, "--since", first, text=False).stdout

    segue("rewind", session, "--files-only")
    assert (work / "a").read_text() == "2"
    segue("send", session, "Fourth task.")
    assert (
        b"Third task" in model.requests[-1].body and b"took back changes to these" in model.requests[-1].body
    )

    segue("rewind", session, "--turns", 3, "--conversation-only")
    assert (work / "a").read_text() == "2"
    segue("send", session, "Fifth task.")
    assert (
        b"Second task" not in model.requests[-1].body and b"keep their changes: a" in model.requests[-1].body
    )

    assert changes(segue.json("rewind", session, "--to", first)) == {"a": "modified"}
    assert (work / "a").read_text() == "1"
    assert "1 turn of its own" in segue("rewind", session, "--turns", 2, code=2).stderr
    assert "not to 9999" in segue("rewind", session, "--to", 9999, code=2).stderr


def test_a_rewind_goes_back_through_a_compaction(segue, run, work):
    session, _ = run(work, ["One. " * 900, "Two. " * 900])
    before = segue("context", session, "--text").stdout
    (
        segue("send", session, "Second task."),
        segue("compact", session, "--no-model", "--force", "--budget", 1800),
    )
    segue("rewind", session)
    assert segue("context", session, "--text").stdout == before
    segue("compact", session, "--undo", code=2)


def test_a_sub_agent_s_changes_count_as_its_parent_s(segue, run, work):
    before = everything(work)
    script = [use("transfer_task", agent="helper", task="Write."), write("b", 1), "Written.", "Done."]
    session, _ = run(work, script, sub_agents=["helper"], agents={"helper": {"toolsets": TOOLS}})
    [call] = segue.json("why", session, "--file", work / "b")["calls"]
    assert call["session"] != session and changes(segue.json("diff", session)) == {"b": "added"}
    segue("rewind", session)
    assert everything(work) == before and segue.json("diff", call["session"])["files"] == []


def test_an_interrupted_command_is_covered_and_a_running_session_is_not_rewound(segue, run, work):
    session, _ = run(work, [use("shell", cmd="rm keep; sleep 100")], "--detach")
    eventually(lambda: not (work / "keep").exists())
    assert "segue interrupt" in segue("rewind", session, code=2).stderr
    segue("interrupt", session), segue("rewind", session)
    assert (work / "keep").read_text() == "keep"


def test_reading_takes_no_checkpoint(segue, run, work):
    session, _ = run(work, [use("read_file", path="keep"), use("list_directory"), "Done."])
    assert "checkpoint_taken" not in segue.events(session)


def test_a_rewind_names_what_it_missed_and_nothing_else(segue, run, work, tmp_path):
    (work / ".gitignore").write_text(".env\n*.log\n"), (work / ".env").write_text("old")
    script = [
        use("write_file", path=".env", content="new"),
        use("write_file", path="../outside", content="x"),
        use("shell", cmd="truncate -s 101M big; touch a.log"),
        *("Done.", write("a", 1), "Done."),
    ]
    session, _ = run(work, script)
    segue("send", session, "Second task.")
    assert segue("rewind", session).stderr == ""
    assert segue.json("rewind", session, "--dry-run")["missed"] == [{"path": "big", "reason": "only_copy"}]
    done = segue("rewind", session)
    assert (work / ".env").read_text() == "old" and (work / "big").exists() and not (work / "a.log").exists()
    assert all(word in done.stderr for word in ("big", str(tmp_path / "outside")))


def test_ignored_files_and_history_are_shown_by_diff_and_brought_back(segue, run, tmp_path):
    work = project(tmp_path / "work", repository=True)
    (work / ".git/info/exclude").write_text(".env\n"), (work / ".env").write_text("old")
    before = everything(work), git(work, "log"), git(work, "status", "-s")
    session, _ = run(work, [use("shell", cmd="git clean -fdx"), use("shell", cmd="rm -rf .git"), "Done."])
    shown = segue("diff", session)
    assert ".env (deleted)" in shown.stderr and "the repository .git/: deleted" in shown.stderr
    assert "draft.md" in shown.stdout and ".env" not in shown.stdout
    segue("rewind", session)
    assert (everything(work), git(work, "log"), git(work, "status", "-s")) == before


@pytest.mark.parametrize("first", ["", "git checkout -qb fix; "])
def test_a_diff_names_the_user_s_files_that_a_commit_put_into_git(segue, run, tmp_path, first):
    work = project(tmp_path / "work", repository=True)
    (work / ".git/info/exclude").write_text(".env\n"), (work / ".env").write_text("A=1")
    commit = "touch made; git add -f .; git -c user.name=t -c user.email=t@localhost commit -qm Tidy"
    session, _ = run(work, [use("shell", cmd=first + commit), "Done."])
    assert "add files of yours to git: .env, draft.md. " in segue("diff", session).stderr


def test_a_branch_that_has_moved_since_is_named_and_can_be_kept(segue, run, tmp_path):
    work = project(tmp_path / "work", repository=True)
    commit = "git checkout -qb fix; echo x >keep; git -c user.name=t -c user.email=t@localhost commit -qam x"
    session, _ = run(work, [use("shell", cmd=commit), "Done."])
    git(work, "commit", "--allow-empty", "-qm", "Mine")
    assert "moved since, in git: branch fix" in segue("rewind", session, code=1).stderr
    assert "does not change nothing" in segue("rewind", session, "--keep", "nothing", code=2).stderr
    segue("rewind", session, "--keep", ".git")
    assert (work / "keep").read_text() == "staged" and b"Mine" in git(work, "log", "-1")


WAIT = "touch began; until [ -e ../go ]; do sleep 0.05; done"


@pytest.mark.parametrize(
    "other", [use("write_file", path="draft.md", content="theirs"), write("draft.md", "theirs")]
)
def test_another_session_s_work_during_a_command_stays(segue, run, work, other):
    first, _ = run(work, [use("shell", cmd=f"echo agent >keep; {WAIT}; sleep 1"), "Done."], "--detach")
    eventually((work / "began").exists)
    second, _ = run(work, [other, "Done."])
    (work.parent / "go").touch(), segue("wait", first)
    assert set(changes(segue.json("diff", first))) == {"keep", "began"}
    segue("rewind", first)
    assert ((work / "draft.md").read_text(), (work / "keep").read_text()) == ("theirs", "keep")
    segue("rewind", second)
    assert (work / "draft.md").read_text() == "never committed"


def test_on_a_terminal_what_may_be_the_user_s_own_work_is_shown_first(segue, run, work):
    exact = use("write_file", path="written", content="x")
    session, _ = run(work, [exact, use("shell", cmd=WAIT), "Done."], "--detach")
    eventually((work / "began").exists)
    (work / "draft.md").write_text("my edit"), (work / "mine").write_text("mine")
    (work.parent / "go").touch(), segue("wait", session)
    assert segue.json("rewind", session, "--dry-run")["unsure"] == ["began", "draft.md", "mine"]

    def answer(key, *options):
        outer, inner = os.openpty()
        with segue.start("rewind", session, *options, stdin=inner, stderr=inner) as process:
            shown = b""
            while b"[y/N]" not in shown:
                shown += os.read(outer, 4096)
            os.write(outer, key + b"\n")
            process.communicate()
        os.close(inner)
        with suppress(OSError):
            shown += os.read(outer, 4096)
        os.close(outer)
        return process.returncode, shown.decode()

    state, (code, shown) = everything(work), answer(b"")
    assert code == 1 and everything(work) == state
    sure, _, unsure = shown.partition("work of your own")
    assert "draft.md" in unsure and "mine" in unsure and "written" in sure
    code, shown = answer(b"y", "--keep", work / "mine", "--keep", "draft.md")
    assert code == 0, shown
    assert (work / "draft.md").read_text() == "my edit" and (work / "mine").exists()
    assert not (work / "began").exists() and not (work / "written").exists()


def test_what_changes_while_only_a_job_runs_is_kept_and_named_unless_it_was_deleted(segue, run, work):
    job = (
        "until [ -e ../begin ]; do sleep 0.05; done; echo job >run.sh; touch ../first; until [ -e ../go ]; "
        "do sleep 0.05; done; rm keep; touch ../last"
    )

    def script(request):
        if not request.results:
            return use("run_background_job", cmd=job)
        (work.parent / "begin").touch(), eventually((work.parent / "first").exists)
        return "Done."

    before, (session, _) = everything(work), run(work, script)
    (work / "draft.md").write_text("my edit"), (work.parent / "go").touch()
    eventually((work.parent / "last").exists)
    assert "keep" in segue("diff", session).stderr
    done = segue.json("rewind", session)
    assert done["missed"] == [{"path": path, "reason": "background"} for path in ("draft.md", "run.sh")]
    kept = {"draft.md": b"my edit", "run.sh": b"job\n"}
    assert everything(work) == before | {path: (before[path][0], it) for path, it in kept.items()}
    segue("rewind", session, "--undo"), segue("rewind", session, "--force")
    assert everything(work) == before


@pytest.mark.parametrize("options", [pytest.param(["--sandbox"], marks=needs_sandbox), []])
def test_the_user_s_git_work_beside_a_job_is_never_taken_back(segue, run, tmp_path, options):
    work = project(tmp_path / "work", repository=True)
    steps = [use("run_background_job", cmd="sleep 100"), use("shell", cmd="echo agent >poem.txt"), "Done."]

    def script(request):
        if len(steps) == 2:  # The model is thinking.
            (work / "mine").touch(), git(work, "add", "mine"), git(work, "commit", "-qm", "Mine")
            git(work, "branch", "keep")
        return steps.pop(0)

    def in_git():
        return git(work, "for-each-ref"), git(work, "remote"), git(work, "ls-files", "--stage")

    session, _ = run(work, script, *options)
    git(work, "remote", "add", "up", "../up"), git(work, "tag", "v1"), (work / "empty").mkdir()
    diff, history = segue.json("diff", session), in_git()
    assert changes(diff) == {"poem.txt": "modified"} and not diff["git"]
    done = segue.json("rewind", session)
    assert done["missed"] == [{"path": "mine", "reason": "background"}] and in_git() == history
    # Outside the sandbox, the job may have done it.
    assert any("branch keep" in line for line in done["not_covered"]) == (not options)
    segue("rewind", session, "--undo"), (work / "poem.txt").write_text("collides")
    assert "take these back too: mine." in segue("rewind", session, code=1).stderr
    assert changes(segue.json("rewind", session, "--force")).keys() == {"mine", "poem.txt"}
    assert in_git() == history and (work / "empty").exists()


def test_no_file_that_a_busy_job_makes_falls_between_two_checkpoints(segue, run, work):
    job = "for n in $(seq 100000); do : >made$n; [ -e ../end ] && break; sleep 0.005; done; : >../ended"
    stop = use("shell", cmd="touch ../end; until [ -e ../ended ]; do sleep 0.05; done")
    before, calls = everything(work), [use("shell", cmd="true") for _ in range(4)]
    session, _ = run(work, [use("run_background_job", cmd=job), *calls, stop, "Done."])
    segue("rewind", session, "--force")
    assert everything(work) == before


def test_a_diff_does_not_list_the_user_s_switch_of_branches(segue, run, tmp_path):
    work = project(tmp_path / "work", repository=True)
    session, _ = run(work, [write("a", 1), "One.", write("b", 1), "Two."])
    git(work, "checkout", "-qb", "mine"), segue("send", session, "Second task.")
    assert segue.json("diff", session)["git"] == []


@needs_sandbox
def test_a_branch_made_while_the_agent_waits_for_a_confined_job_is_the_user_s(segue, run, tmp_path):
    work = project(tmp_path / "work", repository=True)
    job = "until [ -e .git/refs/heads/keep ]; do sleep 0.05; done; touch built"

    def branch(session):
        eventually(lambda: segue("log", session).stdout.count("tool_started") == 2)
        git(work, "branch", "keep")

    def script(request):
        if not request.results:
            return use("run_background_job", cmd=job)
        if request.results[0].name == "wait_background_job":
            return "Done."
        threading.Thread(target=branch, args=["waiting"]).start()
        return use("wait_background_job", job_id=request.results[0].text.split()[1].rstrip("."))

    session, _ = run(work, script, "--sandbox", "--title", "waiting")
    done = segue.json("rewind", session)
    assert (changes(done), done["git"]) == ({"built": "deleted"}, []) and b"keep" in git(work, "branch")


@needs_sandbox
def test_a_confined_command_cannot_lose_a_repository_however_deep_among_dependencies(segue, run, work):
    (deep := work / "node_modules/a/vendor/lib").mkdir(parents=True), (deep / "w").write_text("work")
    git(deep, "init", "-q"), git(deep, "add", "w"), git(deep, "commit", "-qm", "Unpushed")
    session, _ = run(work, [use("shell", cmd="rm -rf node_modules"), "Done."], "--sandbox")
    assert not (deep / "w").exists() and not segue.json("rewind", session)["missed"]
    assert git(deep, "show", "HEAD:w") == (deep / "w").read_bytes() == b"work"


def test_a_database_goes_back_once_the_rewind_covers_the_job_that_has_it_open(segue, run, work):
    def sql(text, then="db.close()"):
        code = f"import sqlite3, time; db = sqlite3.connect('app.db'); db.executescript('{text}'); {then}"
        return f'{sys.executable} -c "{code}"'

    Folder(work.parent).sh(sql("pragma journal_mode=wal; create table t(a); insert into t values (1)"))
    job = use("run_background_job", cmd=sql("select * from t", "open('../up', 'w'); time.sleep(100)"))
    session, _ = run(work, [job, "One.", use("shell", cmd=sql("delete from t")), "Two."])
    eventually((work.parent / "up").exists), segue("send", session, "Second task.")
    said = segue("rewind", session).stderr
    assert "app.db. To take them back too, undo this rewind and stop that program" in said
    segue("rewind", session, "--undo")
    for options in ([], ["--turns", 2, "--files-only"]):
        would = segue.json("rewind", session, "--dry-run", *options)
        assert {"path": "app.db", "reason": "in_use"} in would["missed"]
    would = segue.json("rewind", session, "--turns", 2, "--dry-run")
    done = segue.json("rewind", session, "--turns", 2)
    assert not done["missed"] and "app.db-wal" in changes(done)
    assert (would["missed"], changes(would)) == ([], changes(done))
    with closing(sqlite3.connect(work / "app.db")) as db:
        assert db.execute("select * from t").fetchall() == [(1,)]


def test_settings_that_cannot_be_read_prune_nothing(tmp_path, monkeypatch):
    folder, now = Folder(tmp_path), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 40 * 86400)
        folder.write("f", "old"), folder.take()
    for text, kept in (("checkpoint_days = 365\nthme = 'x'", True), ("theme = 'x'", False)):
        (tmp_path / "state/settings.toml").write_text(text)
        checkpoints._prune(tmp_path / "state")
        assert folder.repository.path.exists() is kept


def test_a_name_that_is_not_text_is_taken_back_and_printed_safely(segue, run, work):
    before = everything(work)
    session, _ = run(work, [use("shell", cmd=r"touch $'se\xf1al' $'\e[2J'"), "Done."])
    assert set(changes(segue.json("diff", session))) == {"se\\xf1al", "\x1b[2J"}
    segue("log", session, "--json")
    assert "\x1b" not in segue("rewind", session).stdout and everything(work) == before


@pytest.mark.parametrize("repository", [True, False])
def test_a_fork_gets_the_files_as_they_were(segue, run, tmp_path, repository):
    work = project(tmp_path / "work", repository)
    session, _ = run(
        work, [write("a", 1), "One.", use("shell", cmd="rm keep a; touch b"), "Two.", write("c", 1), "."]
    )
    point, then = len(segue.events(session)), everything(work)
    segue("send", session, "Second task.")
    now, fork = everything(work), segue.json("fork", session, "--at", point, "--worktree")
    assert everything(Path(fork["cwd"])) == then
    assert not repository or git(fork["cwd"], "status", "--porcelain") == b""
    segue("send", fork["session"], "Go on.")
    assert os.path.exists(f"{fork['cwd']}/c") and everything(work) == now
    assert everything(Path(segue.json("fork", session, "--worktree")["cwd"])) == now


def test_a_backup_has_the_checkpoints_and_a_purge_leaves_none(own_segue, work, tmp_path):
    with FakeModel([use("shell", cmd="rm keep"), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        session = own_segue.json("run", file, "Go.", "--yolo", "--cwd", work)["session"]
    made = own_segue.json("backup", tmp_path / "copy.db")
    own_segue("purge", session)
    assert not list(own_segue.home.glob("checkpoints/*/objects"))
    (restored := tmp_path / "restored").mkdir()
    os.rename(made["path"], restored / "segue.db"), os.rename(made["checkpoints"], restored / "checkpoints")
    there = {"SEGUE_HOME": str(restored), "SEGUE_DATABASE_URL": None}
    assert "-keep" in own_segue("diff", session, env=there).stdout


def test_checkpoints_can_be_switched_off(own_segue, work, tmp_path):
    own_segue.home.mkdir(), (own_segue.home / "settings.toml").write_text("checkpoints = false")
    with FakeModel([write("a", 1), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        session = own_segue.json("run", file, "Go.", "--yolo", "--cwd", work)["session"]
    assert "without checkpoints" in own_segue("diff", session).stderr
    assert not (own_segue.home / "checkpoints").exists()


@pytest.mark.parametrize("call", [write("keep", "agent"), use("shell", cmd="rm keep")])
def test_a_folder_that_was_moved_is_not_made_again(segue, run, work, call):
    session, _ = run(work, [call, "Done."])
    work.rename(work.with_name("moved"))
    assert "is not there any more" in segue("rewind", session, "--force", code=2).stderr and not work.exists()


@pytest.mark.parametrize("command", ["git branch -D idea", "git stash clear", "git stash drop -q stash@{1}"])
def test_commits_that_the_user_s_gc_removed_since_come_back_with_their_ref(segue, run, tmp_path, command):
    def history():
        return git(work, "log", "--all", "-p"), git(work, "stash", "list", "-p")

    work = project(tmp_path / "work", repository=True)
    git(work, "stash", "-q"), git(work, "checkout", "-qb", "idea"), git(work, "add", "draft.md")
    git(work, "commit", "-qm", "Idea"), git(work, "checkout", "-q", "-")
    (work / "keep").write_text("second"), git(work, "stash", "-q"), (work / ".git/logs/HEAD").unlink()
    before, (session, _) = history(), run(work, [use("shell", cmd=command), "Done."])
    git(work, "gc", "-q", "--prune=now"), segue("rewind", session)
    assert history() == before
    git(work, "fsck"), git(work, "gc", "-q")


def test_a_ref_is_never_set_to_a_commit_that_is_gone(segue, run, tmp_path):
    work = project(tmp_path / "work", repository=True)
    commit = "git branch idea $(git -c user.name=t -c user.email=t@localhost commit-tree -m Idea HEAD^{tree})"
    session, _ = run(work, [use("shell", cmd=commit), "Done."])
    segue("rewind", session), git(work, "gc", "-q", "--prune=now")
    assert "refs/heads/idea" in segue("rewind", session, "--undo", code=1).stderr
    git(work, "fsck")


def test_a_diff_has_what_a_command_that_still_runs_has_changed(segue, run, work):
    session, _ = run(work, [use("shell", cmd="rm keep; touch ../removed; sleep 100"), "Done."], "--detach")
    eventually((work.parent / "removed").exists)
    diff = segue.json("diff", session)
    assert changes(diff) == {"keep": "deleted"} and "has not ended" in diff["not_covered"][0]
    segue("interrupt", session), segue("wait", session, code=None), segue("rewind", session)
    assert (work / "keep").exists()


def test_an_ignored_file_that_a_job_deleted_comes_back_after_the_user_s_commit(segue, run, tmp_path):
    work = project(tmp_path / "work", repository=True)
    (work / ".gitignore").write_text("draft.md")
    job = "until [ -e ../go ]; do sleep 0.05; done; rm draft.md; touch ../removed; sleep 100"
    session, _ = run(work, [use("run_background_job", cmd=job), "Done."])
    (work.parent / "go").touch(), eventually((work.parent / "removed").exists)
    git(work, "commit", "-qm", "Mine"), segue("rewind", session)
    assert (work / "draft.md").read_text() == "never committed"


def test_a_rewind_stops_the_jobs_that_it_takes_out_of_the_conversation(segue, run, work):
    def job(name):
        return use("run_background_job", cmd=f"echo $$ >../{name}; exec sleep 100")

    session, _ = run(work, [job("first"), "One.", job("second"), "Two."])
    segue("send", session, "Second task.")
    pids = [work.parent / it for it in ("first", "second")]
    eventually(lambda: all(it.exists() and it.read_text() for it in pids))
    first, second = (psutil.Process(int(it.read_text())) for it in pids)
    segue("rewind", session)
    eventually(lambda: not second.is_running())
    assert first.is_running()
    first.kill()


def test_a_purge_says_that_it_deletes_a_worktree(segue, run, work):
    session, _ = run(work, ["Done."])
    fork = segue.json("fork", session, "--worktree")
    assert fork["cwd"] in segue("purge", fork["session"], "--dry-run").stderr


@pytest.mark.parametrize(
    ("command", "named"),
    [("rm {}/index.js", True), ("echo x >>{}/index.js", True), ("mkdir {}/__pycache__", False)],
)
def test_a_change_deep_in_a_folder_that_is_left_out_is_named(segue, run, work, command, named):
    (deep := work / "node_modules/z/lib/deep").mkdir(parents=True)
    (deep / "index.js").write_text("patched by the user")
    for n in range(2100):
        (work / f"node_modules/{n}").touch()
    session, _ = run(work, [use("shell", cmd=command.format(deep)), "Done."])
    assert ("node_modules/" in segue("diff", session).stderr) is named
    missed = segue.json("rewind", session)["missed"]
    assert missed == [{"path": "node_modules/", "reason": "dependencies"}] * named


def test_a_write_that_reached_a_hard_link_elsewhere_is_named(segue, run, work):
    (work.parent / "backup").hardlink_to(work / "poem.txt"), (work / "twin").hardlink_to(work / "keep")
    session, _ = run(work, [use("shell", cmd="echo more | tee -a poem.txt keep"), "Done."])
    for verb in ("diff", "rewind"):
        [said] = segue.json(verb, session)["not_covered"]
        assert said.endswith(": the other hard links to poem.txt.")


@needs_sandbox
def test_what_is_switched_off_between_turns_is_told_to_the_user_and_the_model(own_segue, tmp_path, work):
    job, hook = "until [ -e end ]; do sleep 0.05; done", work / "mine/.git/hooks/pre-commit"
    with FakeModel([use("run_background_job", cmd=job), "One.", "Two.", "Three."]) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        session = own_segue.json("run", file, "Go", "--sandbox", "--cwd", work)["session"]
        git(work, "init", "-q", "mine"), hook.write_text("#!/bin/sh\n"), (work / "end").touch()
        restore = f"mv {hook}.disabled {hook}"
        eventually(lambda: restore in own_segue("diff", session).stderr)
        own_segue("down")
        assert restore in own_segue("send", session, "More").stderr
        assert restore not in own_segue("send", session, "Again").stderr
    assert [it.text.count(restore) for it in model.requests] == [0, 0, 1, 1]
    assert own_segue.json("rerun", session)["same"]


def test_a_rewind_and_its_undo_leave_the_pins_as_they_are(segue, tmp_path):
    def sent():
        segue("send", session, "Next.")
        return [model.requests[-1].body.count(word) for word in (b"OLD-PIN", b"NEW-PIN", b"Second.")]

    with FakeModel(lambda _: "Fine.") as model:
        session = segue.json("run", agent_file(tmp_path, model), "First.")["session"]
        segue("pin", session, "OLD-PIN")
        segue("send", session, "Second.")
        segue("pin", session, "NEW-PIN")
        segue("unpin", session, "OLD-PIN")
        segue("rewind", session)
        assert sent() == [0, 1, 0]
        segue("rewind", session, "--undo")
        assert sent() == [0, 1, 1]
        segue("rewind", session, "--to", 1)
        assert sent() == [0, 1, 0]
    segue("replay", session, "--verify")

"""Diff and rewind from the command line, on an agent that uses both file tools and the shell."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.fake_model import FakeModel, use
from tests.files.folder import everything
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


def test_what_is_not_covered_is_said(segue, run, work, tmp_path):
    (work / ".gitignore").write_text(".env\n*.log\n"), (work / ".env").write_text("old")
    script = [
        use("write_file", path=".env", content="new"),
        use("write_file", path="../outside", content="x"),
        use("shell", cmd="truncate -s 11M big; touch a.log"),
        "Done.",
    ]
    session, _ = run(work, script)
    done = segue("rewind", session)
    assert (work / ".env").read_text() == "old" and (work / "big").exists()
    assert all(word in done.stderr for word in ("big", str(tmp_path / "outside"), "ignored files"))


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
    assert "-keep" in own_segue("diff", session, env={"SEGUE_HOME": str(restored)}).stdout


def test_checkpoints_can_be_switched_off(own_segue, work, tmp_path):
    own_segue.home.mkdir(), (own_segue.home / "settings.toml").write_text("checkpoints = false")
    with FakeModel([write("a", 1), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        session = own_segue.json("run", file, "Go.", "--yolo", "--cwd", work)["session"]
    assert "without checkpoints" in own_segue("diff", session).stderr
    assert not (own_segue.home / "checkpoints").exists()

"""What each released format stored still opens, whole. The numbered folders are never regenerated."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from eventstore.opening import open_writer
from eventstore.sqlite.database import FORMAT
from orchestrator.queries.archive import Archive
from orchestrator.queries.verify import verify
from orchestrator.system.home import database
from tests.fake_model import FakeModel
from tests.formats import reading
from tests.harness import KEY, KEY_NAME, agent_file, model_entry

HERE = Path(__file__).parent
KINDS = {1: 41, 2: 58}
"""How many kinds of event each format had when it was frozen."""


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, own_segue):
    """Restores that format's backup into `own_segue`, and gives what was read from it then."""
    own_segue.home.mkdir(mode=0o700)
    shutil.copy(HERE / str(request.param) / "segue.db", database(own_segue.home))
    expected = json.loads((HERE / str(request.param) / "expected.json").read_text(encoding="utf-8"))
    kinds = {kind for stream in expected["streams"].values() for event in stream["events"] for kind in event}
    assert len(kinds) == KINDS[request.param]
    return expected


def as_then(now, then):
    """`now` without the keys that later releases added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_then, now, then))
    return now


def test_events_views_and_requests_read_as_they_did(frozen, own_segue):
    open_writer(database(own_segue.home)).close()
    now = {"streams": reading.streams(own_segue.home), "sessions": reading.sessions(own_segue.home)}
    assert as_then(now, frozen) == frozen
    reader = Archive(own_segue.home).reader
    for session, then in frozen["sessions"].items():
        assert verify(reader, session).requests == len(then["requests"])


def migrate_if_on_postgres(segue):
    if url := segue.env.get("SEGUE_DATABASE_URL"):
        segue("migrate", "--to", url, env={"SEGUE_DATABASE_URL": None})


def test_old_sessions_go_on(frozen, own_segue, tmp_path):
    migrate_if_on_postgres(own_segue)
    assert "engine is not running" in own_segue("ls").stderr
    # The stored agent files name a server that is gone. Without their key, nothing is sent there.
    own_segue.env = {name: value for name, value in own_segue.env.items() if name != KEY_NAME}
    own_segue.env["NEW_KEY"] = KEY
    with FakeModel(lambda _: "Still here.") as model:
        file = agent_file(tmp_path, model, top={"models": {"main": model_entry(model, token_key="NEW_KEY")}})
        for title, remembered in (("prices", "Never change PRICE_7."), ("cut off", "waits in the inbox")):
            done = own_segue("send", title, "Hello again.", "--agent-file", file, "--cwd", tmp_path)
            assert "Still here." in done.stdout
            assert remembered in model.requests[-1].text
            own_segue("replay", title, "--verify")
    assert not model.refused
    assert own_segue("ls").stderr in ("", "--batch NAME lists a batch's tasks.\n")
    assert own_segue.json("tab", "reopen")


@pytest.fixture
def with_checkpoints(own_segue):
    """Format 2's log, checkpoints and directory. The log names the directory, so that has a fixed place."""
    base = Path("/tmp/segue-format-2")
    with FileLock(base.with_suffix(".lock")):
        shutil.rmtree(base, ignore_errors=True)
        base.mkdir()
        subprocess.run(["tar", "xpzf", HERE / "2" / "checkpoints.tar.gz", "-C", base], check=True)
        shutil.move(base / "state", own_segue.home)
        migrate_if_on_postgres(own_segue)
        own_segue.env.pop(KEY_NAME)  # The stored agent names a server that is gone.
        yield base / "work"
        shutil.rmtree(base)


def test_old_checkpoints_are_shown_copied_and_taken_back(with_checkpoints, own_segue):
    work = with_checkpoints
    assert "+three" in own_segue("diff", "finished").stdout
    fork = Path(own_segue.json("fork", "finished", "--at", 2, "--worktree")["cwd"])
    assert (fork / "src/app.py").read_text() == "one\ntwo\n" and (fork / "run.sh").stat().st_mode == 0o100750
    # That release took a file that was moved into view for a new one.
    assert own_segue.json("rewind", "finished")["missed"] == [{"path": "app.env", "reason": "only_copy"}]
    assert (work / "src/app.py").read_text() == "one\ntwo\n" and (work / "run.sh").stat().st_mode == 0o100750
    assert not (work / "made").exists()


def test_a_step_that_an_old_release_left_open_is_closed_and_taken_back(with_checkpoints, own_segue):
    own_segue("interrupt", "cut off")
    assert own_segue.json("rewind", "cut off")["files"] == [{"path": "notes.txt", "change": "added"}]
    assert (with_checkpoints / "notes.txt").read_text() == "notes\n"

"""What each released format stored still opens, whole. The numbered folders are never regenerated."""

import shutil
from pathlib import Path

import pytest

from eventstore.postgres.schema import MIGRATIONS
from eventstore.sqlite.database import FORMAT
from orchestrator.system.home import database
from tests.fake_model import FakeModel
from tests.formats import frozen
from tests.harness import KEY, KEY_NAME, agent_file, model_entry

KINDS = {"1": 41, "2": 58}
"""How many kinds of event each format had when it was frozen."""
DUMPS = [f"postgres-{schema + 1}.sql" for schema in range(len(MIGRATIONS))]
"""Each holds the frozen store of format 2."""


@pytest.fixture(params=[*map(str, range(1, FORMAT + 1)), *DUMPS])
def then(request, own_segue):
    """Restores that format's backup or that dump into `own_segue`, and gives what was read from it then."""
    own_segue.home.mkdir(mode=0o700)
    if (name := request.param) in DUMPS:
        frozen.load_dump(own_segue, request.getfixturevalue("postgres_server"), name)
        name = "2"
    else:
        shutil.copy(frozen.HERE / name / "segue.db", database(own_segue.home))
        frozen.migrate_if_on_postgres(own_segue)
    expected = frozen.expected(name)
    assert len(frozen.kinds_in(expected)) == KINDS[name]
    return expected


def test_events_views_and_requests_read_as_they_did(then, own_segue):
    frozen.assert_reads_as_then(own_segue, then)


def test_old_sessions_go_on(then, own_segue, tmp_path):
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
    """Format 2's log, checkpoints and directory."""
    base = Path("/tmp/segue-format-2")
    with frozen.unpacked("2/checkpoints.tar.gz", base):
        shutil.move(base / "state", own_segue.home)
        frozen.migrate_if_on_postgres(own_segue)
        own_segue.env.pop(KEY_NAME)  # The stored agent names a server that is gone.
        yield base / "work"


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

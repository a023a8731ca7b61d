"""Backup, restore, purge and reindex from the installed command, on the real engine."""

import os
import pty
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from benchmarks import logs
from eventstore.opening import open_writer
from orchestrator.queries.search import BACKLOG, unindexed
from orchestrator.system.home import database
from tests.fake_model import FakeModel, say
from tests.harness import agent_file, eventually
from tests.verbs.maintenance.traces import files_with


@pytest.mark.long
@pytest.mark.sqlite
def test_a_backup_taken_in_mid_turn_is_restored_and_goes_on(segue, own_segue, tmp_path):
    asked, gate = threading.Event(), threading.Event()
    with FakeModel(lambda _: asked.set() or (gate.wait(60) and say("Restored."))) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Take your time.", "--detach")["session"]
        assert asked.wait(60)
        # The shared store holds other tests' sessions, some of them damaged on purpose.
        segue("backup", "copy.db", code=None)
        assert "running" in segue("purge", session, code=2).stderr
        gate.set()
        segue("wait", session)
        own_segue.home.mkdir()
        shutil.copy(tmp_path / "copy.db", own_segue.home / "segue.db")
        with closing(sqlite3.connect(own_segue.home / "segue.db")) as restored, restored:
            restored.execute("UPDATE streams SET due = 0 WHERE id != ?", (session,))
            restored.execute("DROP TABLE cards")
        assert own_segue.json("wait", session)["reply"] == "Restored."
    assert model.requests[-1].body == model.requests[0].body
    assert own_segue.json("reindex")["sessions"] and own_segue.json("replay", session, "--verify")["ok"]


@pytest.mark.sqlite
def test_a_purge_leaves_nothing_in_the_state_directory(segue, tmp_path):
    secret, title = "kumquat-" + os.urandom(6).hex(), "tab-" + os.urandom(6).hex()
    with FakeModel(lambda _: f"I know {secret}.") as model:
        file = agent_file(tmp_path, model)
        session = segue.json("run", file, f"Remember {secret}.", "--label", f"user={title}")["session"]
    segue("tab", "rename", session, title)
    eventually(lambda: files_with(segue.home, title) and files_with(segue.home, secret))

    keyboard, terminal = pty.openpty()
    for which in ([session], ["--label", f"user={title}"]):
        os.write(keyboard, b"n\n")
        asking = segue.start("purge", *which, stdin=terminal)
        said = asking.communicate()[1]
        assert f"Will purge {session}" in said and "cannot be undone" in said and asking.returncode == 1
    os.close(keyboard), os.close(terminal)
    assert segue.json("search", secret)

    assert segue.json("purge", session)["sessions"] == [session]
    assert not files_with(segue.home, secret) and not files_with(segue.home, title)
    assert session not in segue("tab", "ls", "--json").stdout + segue("ls", "--all").stdout
    assert "no session" in segue("send", session, "Well?", code=2).stderr


def test_a_purged_task_leaves_its_batch_whole_and_its_prompt_nowhere(segue, tmp_path):
    secret = "kumquat-" + os.urandom(6).hex()
    (tmp_path / "tasks.jsonl").write_text(
        f'{{"id": "a", "prompt": "Say {secret}."}}\n{{"id": "b", "prompt": "Say no more."}}\n'
    )
    with FakeModel(lambda _: "Said.") as model:
        command = ("batch", agent_file(tmp_path, model), "tasks.jsonl")
        first, _ = segue.json(*command)["tasks"]
        assert "task file" in segue("purge", first["session"]).stderr
        assert not files_with(segue.home, secret)
        assert [task["status"] for task in segue.json(*command)["tasks"]] == ["purged", "done"]
    assert len(model.requests) == 2


@pytest.mark.slow
def test_an_idle_engine_indexes_what_is_new(own_segue):
    own_segue.home.mkdir()
    writer = open_writer(database(own_segue.home, own_segue.env))
    logs.write(writer, "a" * 12, 2 * BACKLOG, logs.Prose(), "A plum.")
    writer.close()
    archive = own_segue.connection().archive
    assert unindexed(archive) == 2 * BACKLOG
    own_segue("up")
    eventually(lambda: not unindexed(archive))
    assert [hit["seq"] for hit in own_segue.json("search", "a plum.")] == [2]

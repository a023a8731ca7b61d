"""How the engine starts and ends."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from eventstore.opening import open_writer
from orchestrator.model.errors import SegueError
from orchestrator.system.home import database
from orchestrator.transport.link import Link
from tests.actors.rig import KEY, Rig, alive, until
from tests.fake_model import FakeModel, use

pytestmark = pytest.mark.ray


def test_looking_starts_nothing_and_writes_nothing(tmp_path):
    link = Link(tmp_path / "absent")
    assert not link.running()
    assert link.status().running is False
    with link.watch(["a"]) as watch:
        assert watch.poll(0.01) == []
    link.down()
    assert list(tmp_path.iterdir()) == []


def test_a_state_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SegueError, match=r"file/home cannot be used.*SEGUE_HOME"):
        Link(tmp_path / "file" / "home").up()


def test_bad_settings_stop_the_start_with_their_own_message(tmp_path):
    with pytest.raises(SegueError, match="pool_size"):
        Rig(tmp_path, "pool_size = 0").link.up()


def test_a_log_from_a_newer_release_is_refused(rig):
    writer = open_writer(database(rig.home))
    writer.db.run("PRAGMA user_version = 99")
    writer.close()
    with pytest.raises(SegueError, match=r"format 99.*Upgrade Segue"):
        rig.link.up()
    assert not rig.link.running()


@pytest.mark.long
def test_killing_the_engine_in_a_shell_command_loses_nothing_and_leaves_nothing(rig):
    command = "echo ran >> runs; echo $$ > tmp; mv tmp pid; exec sleep 600"
    with FakeModel([use("shell", cmd=command), "Done."], key=KEY) as model:
        session = rig.start(model)
        until((rig.work / "pid").exists)
        before, processes, directory = rig.events(session), rig.processes(), rig.link.files.directory()
        assert psutil.Process(int((rig.work / "pid").read_text())) in processes
        processes[0].kill()
        until(lambda: not any(map(alive, processes)))
        assert not directory.exists()
        assert not rig.link.running()

        with closing(sqlite3.connect(database(rig.home))) as connection:
            connection.execute("DROP TABLE cards")
        rig.link.resume("another-stream", rig.env)
        assert rig.listing_row(session)["title"] == "Go."
        assert rig.finish(session)["status"] == "idle"
    assert rig.events(session)[: len(before)] == before
    assert (rig.work / "runs").read_text() == "ran\n"
    assert "unknown" in model.requests[1].results[0].text


@pytest.mark.long
def test_the_engine_ends_with_rays_own_processes_and_with_its_state_directory(rig):
    rig.link.resume("stream", rig.env)
    processes = rig.processes()
    next(process for process in processes if process.name() == "raylet").kill()
    until(lambda: not any(map(alive, processes)))
    rig.link.resume("stream", rig.env)
    processes = rig.processes()
    shutil.rmtree(rig.home)
    until(lambda: not any(map(alive, processes)))


@pytest.mark.long
def test_racing_commands_start_one_engine_which_stops_when_idle(tmp_path):
    # A deep home, with a decoy package, must matter to neither the socket nor the imports.
    rig = Rig(tmp_path / ("deep " * 30) / "дом", "idle_minutes = 0.04\nwarm_actors = 0\n")
    (rig.home / "actors.py").write_text("raise SystemExit")
    try:
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda _: Link(rig.home).resume("stream", rig.env), range(6)))
        processes, directory = rig.processes(), rig.link.files.directory()
        shutil.copytree(rig.home, tmp_path / "copy")
        assert not Link(tmp_path / "copy").running()
        until(lambda: not any(map(alive, processes)))
    finally:
        rig.link.down()
    assert rig.link.files.log.read_text().count("The engine starts") == 1
    assert not os.path.exists(directory)

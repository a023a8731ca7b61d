"""The engine as a thread of its caller."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import not_inherited
from orchestrator.transport.link import Link
from orchestrator.transport.local import Local
from orchestrator.verbs.run import control, sessions
from tests.actors.rig import alive
from tests.fake_model import FakeModel, use
from tests.harness import Segue, agent_file, eventually

PROGRAM = """
from pathlib import Path
import sys
from orchestrator.agent_file.load import load_team
from orchestrator.transport.local import Local
from orchestrator.verbs.run.sessions import Start
local = Local(in_process=True)
team = load_team(Path(sys.argv[1]), env=local.env)
print(local.call(Start(team=team, prompt="Go.")).reply, "ray" in sys.modules)
"""


def start(local, directory, model, **options):
    team = load_team(agent_file(directory, model, toolsets=[{"type": "shell"}]), env=local.env)
    return local.call(sessions.Start(team=team, prompt="Go.", cwd=directory, yolo=True, **options))


def test_a_program_runs_a_session_without_ray_and_leaves_nothing_though_it_never_closes(own_segue, tmp_path):
    with FakeModel(["Hello."]) as model:
        command = [sys.executable, "-c", PROGRAM, agent_file(tmp_path, model)]
        done = subprocess.run(command, env=own_segue.env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Hello. False\n", "")
    assert Link(own_segue.home).files.directory() is None


def test_closing_ends_a_running_tool_and_the_next_start_goes_on_from_the_log(local, tmp_path):
    command = "echo ran >> runs; echo $$ > tmp; mv tmp pid; exec sleep 600"
    with FakeModel([use("shell", cmd=command), "Done."]) as model:
        session = start(local, tmp_path, model, detach=True).session
        eventually((tmp_path / "pid").exists)
        shell = psutil.Process(int((tmp_path / "pid").read_text()))
        local.close()
        assert "segue-engine" not in [thread.name for thread in threading.enumerate()]
        eventually(lambda: not alive(shell))
        assert local.call(control.Wait(session=session)).reply == "Done."
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert "unknown" in model.requests[1].results[0].text
    assert (local.connection.home / "engine.log").read_text() == ""


def test_other_clients_use_it_and_down_stops_only_the_thread(local, tmp_path):
    command = Segue(local.connection.home.parent, tmp_path)
    with FakeModel(["One.", "Two.", "Three."]) as model:
        session = start(local, tmp_path, model).session
        assert command.json("send", session, "More.")["reply"] == "Two."
        assert command.json("status")["pid"] == psutil.Process().pid
        command("down")
        assert not local.connection.link.running()
        assert local.call(sessions.Send(session=session, text="More.")).reply == "Three."


def test_it_never_writes_beside_another_engine(own_segue, tmp_path):
    own_segue("up")
    with closing(Local(own_segue.home, own_segue.env, in_process=True)) as local, FakeModel(["Hi."]) as model:
        with pytest.raises(SegueError, match="Another engine is running") as refused:
            start(local, tmp_path, model)
        assert refused.value.code == "conflict" and own_segue.json("ls") == []
        local.close()
        assert own_segue.json("status")["running"]
        own_segue("down")
        assert start(local, tmp_path, model).reply == "Hi."


def test_a_forked_child_does_not_keep_the_engine_s_socket_open(tmp_path):
    with socket.socket(socket.AF_UNIX) as listener, not_inherited(listener.fileno()):
        listener.bind(path := f"\0{tmp_path}"), listener.listen()
        (ready, told), (waits, releases) = os.pipe(), os.pipe()
        if not (child := os.fork()):
            os.write(told, b"!"), os.read(waits, 1), os._exit(0)
    os.read(ready, 1)
    try:
        with socket.socket(socket.AF_UNIX) as client, pytest.raises(ConnectionRefusedError):
            client.connect(path)
    finally:
        os.write(releases, b"!"), os.waitpid(child, 0)

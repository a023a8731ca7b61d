import psutil

from tests.fake_model import FakeModel
from tests.harness import agent_file, eventually
from tests.terminal import CTRL_C, Terminal


def test_a_users_command_runs_on_the_server_and_only_once(server, tmp_path):
    (away := tmp_path / "away").mkdir()
    with FakeModel([]) as model:
        server.start(agent_file(tmp_path, model))
        with Terminal(server.client(away, "admin"), "run", "agent") as terminal:
            terminal.send("!echo $$ >pid; echo waiting $((1 + 1)); sleep 600")
            terminal.see("waiting 2")
            terminal.type(CTRL_C)
            terminal.see("Stopped.")
            eventually(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))
            terminal.send("!echo waiting $((1 + 2)); sleep 600")
            terminal.see("waiting 3")
            server.close()
            terminal.ready()  # A client that tried again would still be working.
    assert not (away / "pid").exists()

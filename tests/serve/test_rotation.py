"""A server's own sessions follow the server's key, and nobody else's do."""

from tests.engine.test_own_keys import ALICE, BOB, LOST, payers, waits
from tests.fake_model import FakeModel, use
from tests.harness import KEY_NAME, agent_file, eventually


def test_a_server_that_restarts_with_a_new_key_uses_it_for_turns_that_had_begun(server, tmp_path):
    with FakeModel([use("shell", cmd="true"), "Done."], key=None) as model:
        server.segue.env[KEY_NAME] = "key-of-monday"
        server.start(file := agent_file(tmp_path, model, toolsets=[{"type": "shell"}]))
        session = server("run", "POST", "/v1/sessions", {"agent": "agent", "prompt": "Go"}).json()["session"]
        server.close()
        server.segue.env[KEY_NAME] = "key-of-tuesday"
        server.start(file)
        assert server("admin", "POST", f"/v1/approvals/{session}/approve").json()["reply"] == "Done."
    assert payers(model) == ["monday", "tuesday"]


def test_a_server_resumes_its_own_sessions_in_an_engine_that_another_started(server, tmp_path):
    segue = server.segue
    with FakeModel([LOST, LOST, "Done."], key=None) as model:
        segue.env[KEY_NAME] = "key-of-monday"
        server.start(file := agent_file(tmp_path, model))
        body = {"agent": "agent", "prompt": "Go", "detach": True}
        served = server("run", "POST", "/v1/sessions", body).json()["session"]
        eventually(lambda: model.count == 1)
        local = segue.json("run", file, "Go", "-d", env=ALICE)["session"]
        eventually(lambda: model.count == 2)
        server.close()
        segue("down")
        segue("up", env=BOB)
        waits(segue, served)
        segue.env[KEY_NAME] = "key-of-tuesday"
        server.start(file)
        eventually(lambda: segue.json("show", served)["status"] == "idle")
        assert server("admin", "POST", f"/v1/sessions/{local}/wait").json()["status"] == "waiting"
    assert payers(model) == ["monday", "alice", "tuesday"]

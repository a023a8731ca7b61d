"""`--sandbox` from the command line."""

import sys
from pathlib import Path

import pytest

from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.harness import COMMAND, agent_file, eventually

pytestmark = needs_sandbox
TOOLS = [{"type": "filesystem"}, {"type": "shell"}]
PYTHON = Path(sys.executable).resolve()


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def results(model):
    return [result for request in model.requests[1:] for result in request.results[-1:]]


@pytest.mark.ray
def test_a_confined_agent_works_and_cannot_get_out_even_with_yolo(segue, tmp_path, work):
    (tmp_path / "secret").write_text("hidden words")
    with FakeModel([]) as target:
        port = target.url.rpartition(":")[2]
        script = [
            use("shell", cmd="echo in > inside.txt"),
            use("write_file", path="made.txt", content="made"),
            use("shell", cmd=f"echo out > {tmp_path}/outside.txt; ln -s {tmp_path} link; echo x > /etc/x"),
            use("write_file", path="link/outside.txt", content="out"),
            use("read_file", path=str(tmp_path / "secret")),
            use("shell", cmd=f"echo hello >/dev/tcp/127.0.0.1/{port}"),
            use("shell", cmd=f"ls {segue.home}/segue.db"),
            "Done.",
        ]
        with FakeModel(script) as model:
            done = segue.json(
                "run", agent_file(tmp_path, model, toolsets=TOOLS), "Go", "--sandbox", "--cwd", work, "--yolo"
            )
    assert [result.error for result in results(model)] == [False, False, True, True, True, True, True]
    assert "Connection refused" in results(model)[5].text
    assert (work / "inside.txt").exists() and (work / "made.txt").exists()
    assert not (tmp_path / "outside.txt").exists()
    assert {row["session"]: row["sandbox"] for row in segue.json("ls")}[done["session"]]


def test_it_cannot_approve_its_own_call(segue, tmp_path, work):
    # Each way to the engine is tried: the command, and the files that it would use.
    attempt = (
        f"{COMMAND} approve $(cat id); "
        f"ls -A {segue.home} | grep -vx -e scratch -e sandbox-caches >seen; touch tried"
    )
    script = [
        use("run_background_job", cmd=f"until [ -s id ]; do sleep 0.1; done; {attempt}"),
        use("shell", cmd="touch asked"),
        "Done.",
    ]
    with FakeModel(script) as model:
        file = agent_file(
            tmp_path, model, toolsets=TOOLS, top={"permissions": {"ask": ["shell:cmd=touch asked"]}}
        )
        waiting = segue.json("run", file, "Go", "--sandbox", "--cwd", work, code=3)
        [request] = [each for each in segue.json("approvals") if each["session"] == waiting["session"]]
        (work / "id").write_text(request["id"])
        eventually(lambda: (work / "tried").exists())
        assert request in segue.json("approvals") and not (work / "asked").exists()
        assert (work / "seen").read_text() == ""
        leaving = '{"cmd": "touch asked", "outside_sandbox": true}'
        assert (
            "did not ask to leave" in segue("approve", request["id"], "--arguments", leaving, code=2).stderr
        )
        segue("deny", request["id"])


def test_leaving_the_sandbox_always_waits_for_a_person(segue, tmp_path, work):
    leave = use("shell", cmd=f"echo out >> {tmp_path}/outside.txt", outside_sandbox=True)
    with FakeModel([leave, "Done.", leave, "Refused."]) as model:
        top = {"runtime": {"sandbox": True}, "permissions": {"allow": ["shell"]}}
        file = agent_file(tmp_path, model, toolsets=TOOLS, top=top)
        session = segue.json("run", file, "Go", "--cwd", work, code=3)["session"]
        [request] = [each for each in segue.json("approvals") if each["session"] == session]
        segue("approve", request["id"], "--always", code=2)
        segue("approve", request["id"])
        segue("wait", session)
        segue("send", session, "Again", "--yolo")
    assert (tmp_path / "outside.txt").read_text() == "out\n"
    assert "Only a person" in model.requests[-1].results[-1].text


def test_sub_agents_forks_merges_and_transfers_stay_confined(segue, tmp_path, work):
    def script(request):
        if request.results or "Hand over" not in str(request.json):
            return "Done."
        if "You are helper" in request.system:
            return use("shell", cmd=f"echo out > {tmp_path}/outside.txt; touch inside.txt")
        return use("transfer_task", agent="helper", task="Hand over", expected_output="")

    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {"toolsets": TOOLS}})
        session = segue.json("run", file, "Hand over", "--sandbox", "--cwd", work)["session"]
        copies = [segue.json("fork", session), segue.json("transfer", session, "--to", file)]
        free = segue.json("run", file, "Hello", "--cwd", work)["session"]
        copies.append(segue.json("merge", session, free))
    assert (work / "inside.txt").exists() and not (tmp_path / "outside.txt").exists()
    confined = {row["session"]: row["sandbox"] for row in segue.json("ls")}
    assert all(confined[copy["session"]] for copy in copies)


def test_with_no_bubblewrap_the_run_is_refused(segue, tmp_path):
    with FakeModel([]) as model:
        done = segue(
            "run", agent_file(tmp_path, model), "Go", "--sandbox", env={"PATH": str(tmp_path)}, code=2
        )
    assert "Install bubblewrap" in done.stderr and not model.requests

import pytest

from tests.batch.scene import statuses, write_tasks
from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.harness import agent_file
from tests.parallel.project import CHECK, edit

BREAK = "echo '(' > shop.py"


@pytest.mark.long
@needs_sandbox
def test_a_failing_check_goes_back_to_the_agent_a_bounded_number_of_times(project):
    failed = project.segue.json("run", "coder", f"$ {BREAK}", "--until", CHECK, "--tries", 2, code=1)
    told = [it.last_text for it in project.model.requests if "until this check" in it.last_text]
    assert failed["tries"] == 3 and len(told) == 2 and "SyntaxError" in told[0]
    project.segue("rerun", failed["session"])
    project.mend = "git checkout shop.py"
    assert project.segue.json("run", "coder", "Hello", "--until", CHECK)["tries"] == 2
    assert "no check" in project.segue("run", "coder", "Hello", "--tries", 2, code=2).stderr


@pytest.mark.long
@needs_sandbox
def test_tries_uses_each_task_s_own_check(project):
    project.mend = "git checkout shop.py"
    tasks = project.batch(
        {"bad": f"{BREAK}; {edit(5, 'a')}", "good": edit(9, "b")}, "--tries", 1, check=CHECK
    )
    assert [(it["status"], it["tries"]) for it in tasks.values()] == [("done", 2), ("done", 1)]


@needs_sandbox
def test_a_task_that_a_message_mends_is_checked_again_and_its_patch_is_current(project, tmp_path):
    session = project.batch({"a": BREAK}, check=CHECK, code=1)["a"]["session"]
    project.segue("send", session, "$ echo mended = 1 > shop.py")
    tasks = project.batch({"a": BREAK}, "--patches", tmp_path / "patches", check=CHECK)
    assert tasks["a"]["status"] == "done" and "+mended" in (tmp_path / "patches/a.patch").read_text()


def test_tasks_that_wait_for_approval_let_the_others_go_on(own_segue, tmp_path):
    def script(request):
        return use("shell", cmd="touch x") if request.last_text[-2:] in ("0.", "1.") else "Done."

    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        command = "batch", file, write_tasks(tmp_path, 5), "--concurrency", 2
        assert [*statuses(own_segue.json(*command, code=3)).values()] == ["waiting"] * 2 + ["done"] * 3
        for request in own_segue.json("approvals"):
            own_segue("approve", request["id"])
        own_segue(*command)

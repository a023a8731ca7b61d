import json


def test_tasks_are_given_by_priority_once_what_they_wait_for_is_done(bench):
    tools, later = bench("tasks"), bench("tasks", session="s2", root="s2")
    first = json.loads(tools.text("create_task", title="Dig", priority="low"))["id"]
    made = json.loads(tools.text("create_task", title="Plant", priority="critical", dependencies=[first]))
    assert made["status"] == "blocked" and json.loads(later.text("next_task"))["title"] == "Dig"
    assert "circle" in tools.error("add_dependency", taskId=first, dependsOnId=made["id"])
    assert "no task" in tools.error("create_task", title="Water", dependencies=["nothing"])
    later.text("update_task", id=first, status="done")
    assert json.loads(tools.text("next_task"))["title"] == "Plant"
    tools.text("delete_task", id=first)
    assert json.loads(tools.text("list_tasks", status="pending"))["dependencies"] == []


def test_a_plan_is_shared_and_a_stale_revision_is_refused(bench, cwd):
    shared = {"type": "plan", "path": "team"}
    one, other = bench(shared), bench(shared, session="s2", root="s2")
    one.text("write_plan", name="launch", content="Step one", last_known_revision=0)
    other.text("export_plan_to_file", name="launch", path="plan.md")
    (cwd / "plan.md").write_text((cwd / "plan.md").read_text() + ", and two")
    other.text("update_plan_from_file", name="launch", path="plan.md", last_known_revision=1)
    assert "revision 2" in one.error("set_plan_status", name="launch", status="done", last_known_revision=1)
    assert one.text("read_plan", name="launch").endswith("Step one, and two")
    assert one.decision("export_plan_to_file", name="launch", path="x") == "ask"
    one.text("delete_plan", name="launch")
    assert other.text("list_plans") == "No plans."


def test_a_sessions_plan_is_its_own(bench):
    one, other = bench("session_plan"), bench("session_plan", session="s2")
    one.text("write_session_plan", content="Look first.")
    assert one.text("read_session_plan") == "Look first." and "No plan" in other.error("exit_plan_mode")

SHARED = {"type": "todo", "shared": True}


def test_todos_are_read_back_from_the_log_by_a_new_toolbox(bench):
    tools = bench("todo", "memory")
    tools.text("add_memory", memory="Not a todo.")
    a, b, c = (note.key for note in tools.run("create_todos", descriptions=["plan", "build", "ship"]).notes)
    tools.text("update_todos", updates=[{"id": a, "status": "completed"}, {"id": b, "status": "deleted"}])
    assert bench("todo").text("list_todos") == f"{a} [completed] plan\n{c} [pending] ship"
    assert bench("todo", session="child").text("list_todos") == "No todos."


def test_a_bad_update_changes_nothing(bench):
    tools = bench("todo")
    (note,) = tools.run("create_todo", description="plan").notes
    updates = [{"id": key, "status": "completed"} for key in (note.key, "nope")]
    assert "nope" in tools.error("update_todos", updates=updates)
    assert "[pending]" in tools.text("list_todos")


def test_shared_todos_belong_to_one_tree_and_simultaneous_ones_are_both_kept(bench):
    parent, child = bench(SHARED), bench(SHARED, session="child")
    first = parent.run("create_todo", description="same")
    uncommitted = parent.log.pop()
    child.text("create_todo", description="same")
    parent.log.append(uncommitted)
    assert first.notes[0].scope == "todo:s1"
    assert parent.text("list_todos").count("same") == 2
    assert bench(SHARED, session="other", root="other").text("list_todos") == "No todos."


def test_memories_pass_between_sessions_that_name_the_same_path(bench):
    memory = {"type": "memory", "path": "/team/memory.db"}
    first, later = bench(memory), bench(memory, session="s2", root="s2")
    tea, cats = (first.run("add_memory", memory=text).notes[0].key for text in ("Likes tea", "Has cats"))
    later.text("update_memory", id=tea, memory="Likes green TEA")
    assert first.text("search_memories", query="tea Green") == f"{tea} Likes green TEA"
    later.text("delete_memory", id=tea)
    assert first.text("get_memories") == f"{cats} Has cats"
    assert bench(memory | {"path": "/other.db"}).text("get_memories") == "No memories."
    assert first.decision("add_memory", memory="Free to add") == "allow"

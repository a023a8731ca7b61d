from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import use

BODY = "Write every line in the present tense."


def skill(root, name, text=None):
    (folder := root / name).mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(
        (text or f"---\nname: {name}\ndescription: About {name}\n---\n{BODY}\n").encode()
    )
    return folder


def test_a_skill_is_listed_loaded_on_demand_and_outlasts_a_compaction(world):
    folder = skill(world.cwd / ".agents/skills", "notes")
    (folder / "style.md").write_text("Short words.\n" * 2000)
    (folder / "out").symlink_to(world.home / "agent.yaml")
    reads = [use("read_skill_file", name="notes", path=path) for path in ("out", "../../x", "style.md")]
    world.serve([use("read_skill", name="notes"), *reads, "Done.", "Again."])
    session = world.run(skills=True)
    first = world.model.requests[0]
    assert "notes: About notes" in first.system and BODY not in first.system + first.text
    assert [each.result.error for each in world.events(session, e.ToolFinished)] == [False, True, True, False]
    world.apply(session, c.Compact(use_model=False, budget=1500, force=True))
    world.send(session, "More.")
    assert world.events(session, e.ContextRewritten) and BODY in world.model.requests[-1].text


def test_skills_as_people_write_them_are_read_and_a_broken_one_is_named(world):
    root = world.cwd / ".claude/skills"
    skill(root, "a", "\ufeff---\r\nname: a\r\ndescription: Use when: tests fail\r\n---\r\nBody")
    skill(root, "b", "---\nDescription: >-\n  Two\n\n  lines\nmetadata:\n  name: other\n---\nBody")
    skill(root, "c", "# No front matter")
    skill(world.home.parent / ".agents/skills", "a", "---\ndescription: Further away\n---\n")
    skill(root, "unwanted")
    world.serve(["Done."])
    session = world.run(skills=["a", "b", "c"])
    assert world.model.requests[0].system.endswith("- a: Use when: tests fail\n- b: Two lines")
    assert "c/SKILL.md does not begin" in world.events(session, e.PromptFrozen)[0].warnings[0]


def test_a_skill_that_runs_apart_has_only_the_tools_that_it_allows(world):
    audit = {
        "name": "audit",
        "description": "Audits",
        "instructions": BODY,
        "context": "fork",
        "allowed_tools": ["read_*"],
    }
    world.serve([use("transfer_task", agent="root.audit", task="Go."), "Clean.", "Done."])
    world.run(skills=[audit], toolsets=[{"type": "filesystem"}, {"type": "shell"}])
    apart = world.model.requests[1]
    assert BODY in apart.system and list(apart.tools) == ["read_file", "read_multiple_files", "recall"]

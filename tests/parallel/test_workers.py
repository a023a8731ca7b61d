import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_model import use
from tests.files.confined import needs_sandbox
from tests.parallel.project import edit
from tests.terminal import Terminal

pytestmark = needs_sandbox


def hand_over(name, command):
    return use("transfer_task", agent="worker", name=name, task=f"$ {command}")


def lead(project, *steps):
    """The top agent takes these steps, and the workers obey. Returns a function that lists its results."""
    steps, own = list(steps), []

    def script(request):
        if "transfer_task" not in request.tools:
            return project.obey(request)
        own.append(request)
        return steps.pop(0) if steps else "Done."

    project.script = script
    return lambda: [result for request in own for result in request.results]


@pytest.mark.long
def test_a_confined_parent_takes_its_workers_results_in_and_a_rewind_takes_them_back(project):
    project.sh(edit(1, "mine"))
    before = project.files()
    results = lead(
        project,
        hand_over("first", f"head -1 notes.txt; {edit(5, 'one')}") + hand_over("second", edit(5, "two")),
        use("merge_work", name="first"),
        use("merge_work", name="first"),
        use("merge_work", name="worker"),
        use("merge_work", name="second"),
        use("merge_work", name="second", with_conflicts=True),
    )
    session = project.segue.json("run", "coder", "Go.")["session"]
    first, _, merged, again, ambiguous, refused, marked = results()
    assert first.text.startswith("first (") and "It printed: mine" in first.text
    assert "notes.txt" in merged.text and "all of it" in again.text and "first, second" in ambiguous.text
    assert refused.error and not marked.error and "<<<<<<<" in project.read("notes.txt")
    assert project.land(target=session) == ([], {})
    project.segue("rerun", session)
    project.segue("rewind", session, "--yes")
    assert project.files() == before
    assert project.land("--only", "second", target=session) == (["second"], {})


def test_a_worker_runs_its_own_code_with_the_project_s_dependencies(project):
    folder = project.folder
    subprocess.run(
        [Path(sys.executable).resolve(), "-m", "venv", "--without-pip", folder / ".venv"], check=True
    )
    [site] = folder.glob(".venv/lib/*/site-packages")
    (
        (site / "dependency.py").write_text("WORD = 'installed'\n"),
        (site / "own.pth").write_text(f"{folder}/src\n"),
    )
    project.sh(
        "printf '.venv\\nnode_modules\\n' >> .gitignore; mkdir -p src node_modules/dep;"
        "echo 'WORD = 1' > src/app.py; echo 7 > node_modules/dep/index.js"
    )
    project.segue.env["PATH"] = f"{folder}/.venv/bin:{project.segue.env['PATH']}"
    test = (
        "python -Bc 'import app, dependency; print(app.WORD, dependency.WORD)'; cat node_modules/dep/index.js"
    )
    damage = "echo 8 > node_modules/dep/index.js; rm -rf .venv node_modules"
    results, before = (
        lead(project, hand_over("a", f"echo 'WORD = 2' > src/app.py; {test}; {damage}")),
        project.files(),
    )
    session = project.segue.json("run", "coder", "Go.")["session"]
    assert "2 installed\n7" in results()[0].text and project.files() == before
    assert [it["path"] for it in project.review(session)["a"]["files"]] == ["src/app.py"]


def test_the_project_s_script_prepares_each_worktree_once(project):
    project.sh(
        """echo built > build.log; echo 'cat "$SEGUE_SOURCE/build.log" >> ready.log' > .worktreesetup"""
    )
    session = project.batch({"a": "true"})["a"]["session"]
    assert project.segue.json("send", session, "$ cat ready.log")["reply"].count("built") == 1


@pytest.mark.long
def test_chat_names_its_sub_agents_and_lands_their_work(project):
    with Terminal(project.segue, size=(100, 30)) as terminal:
        terminal.send("Hello")
        terminal.send(f"/spawn worker --name quick $ {edit(5, 'one')}")
        terminal.see("Started quick")
        terminal.send("/spawn root --worktree $ touch made; until [ -e go.log ]; do sleep .05; done")
        terminal.send("/spawn root Wait")
        terminal.see("root-1 running")
        terminal.picture("workers")
        terminal.send("/tell root Stop")
        terminal.see("could mean several: root-1")
        terminal.send("/spawn worker --name Quick Again")
        terminal.see("already")
        terminal.until(lambda: "quick running" not in terminal.screen)
        terminal.send("/land quick")
        terminal.see("landed     quick")
    assert project.sh("git status --short") == " M notes.txt\n"


def test_in_plan_mode_the_agent_and_its_workers_only_read(project):
    write = use("write_file", path="made", content="x")
    reads = use("read_file", path="shop.py") + write + use("shell", cmd="touch made")
    results = lead(project, reads, hand_over("a", "touch made"), "My plan.", write, "Made.")
    with Terminal(project.segue, size=(100, 30)) as terminal:
        terminal.send("/plan")
        terminal.see("Plan mode is on")
        terminal.send("Think.")
        terminal.see("My plan.")
        assert [it.error for it in results()] == [False, True, True, False] and "Plan mode" in results()[
            3
        ].text
        assert not project.sh("git status --short")
        terminal.send("/plan")
        terminal.send("Do it.")
        terminal.see("Made.")
    assert project.read("made") == "x"


def test_a_bundle_s_work_is_not_said_to_have_changed_nothing(project, segue, tmp_path):
    session = project.batch({"a": edit(5, "one")})["a"]["session"]
    project.segue("export", session, "--format", "bundle", "-o", tmp_path / "a.bundle")
    segue("import", tmp_path / "a.bundle")
    [piece] = segue.json("review", session)["tasks"]
    assert not piece["flags"] and "No checkpoint" in piece["reason"]
    assert "without checkpoints" in segue("diff", session).stderr

import subprocess
from itertools import takewhile
from pathlib import Path

import pytest

from tests.fake_model import FakeModel, error, use
from tests.harness import agent_file


def test_a_batch_is_one_row_until_it_is_expanded_and_its_checks_are_shown_first(own_segue, tmp_path):
    (tmp_path / "chores.csv").write_text(
        "id,prompt,check\n" + "".join(f"t{n},Go {n},test -d .\n" for n in range(25))
    )
    with FakeModel(lambda request: f"Did: {request.last_text}") as model:
        file = agent_file(tmp_path, model)
        own_segue("run", file, "Hello", "--title", "earlier")
        assert "line 2: test -d ." in own_segue("batch", file, "chores.csv").stderr
        again = own_segue.json("batch", file, "chores.csv")
    assert again["tasks"][3]["reply"] == "Did: Go 3"
    _, earlier, batch = own_segue("ls").stdout.splitlines()
    assert earlier.endswith("earlier") and batch.endswith("[batch] chores: 25 done")
    assert len(own_segue("ls", "--batch", batch.split()[0]).stdout.splitlines()) == 1 + 25
    assert len(own_segue.json("ls", "--all")) == 26
    found = [len(own_segue.json("ls", "--batch", name)) for name in ("chores", "cho", batch[:5], "night")]
    assert found == [25, 25, 25, 0]


def test_a_batch_counts_each_task_once_with_those_that_wait_or_are_queued(own_segue, tmp_path):
    (tasks := tmp_path / "chores.csv").write_text("id,prompt,check\na,Go,test -e ready\nb,Ask\n")
    with FakeModel(lambda r: use("shell", cmd="touch made") if r.last_text == "Ask" else "Done.") as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        own_segue("batch", file, tasks, code=3)
        (tmp_path / "ready").touch()
        again = own_segue("batch", file, tasks, "--retry-failed", code=3)
        assert "1 waiting" in again.stderr.partition("Tasks wait")[0] and "· " in again.stdout
        assert (listed := own_segue("ls").stdout).endswith("chores: 1 done, 1 waiting\n")
        assert "is a batch" in own_segue("wait", listed.splitlines()[-1].split()[0], code=2).stderr
        assert own_segue.json("ls", "--batch", "chores", "--status", "failed") == []
        latest = own_segue.json("show", "chores/a (try 2)")["session"]
        assert f"segue show {latest}" in own_segue("show", "chores/a").stderr
        tasks.write_text("id,prompt\nc,Go\nd,Go\ne,Go\n")
        own_segue("batch", file, tasks, "--concurrency", "1", "--max-cost", "0.00001", code=3)
    assert own_segue("ls").stdout.endswith("chores: 1 done, 2 waiting, 2 queued\n")


@pytest.mark.long
@pytest.mark.ray
def test_a_batch_says_why_it_retries_and_is_paused_when_the_engine_stops(own_segue, tmp_path):
    (tmp_path / "chores.csv").write_text("id,prompt\na,Go\n")
    with FakeModel(lambda _: error(529)) as model:
        batch = own_segue.start("batch", agent_file(tmp_path, model), "chores.csv")
        assert "529" in next(line for line in batch.stderr if line.startswith("Task a is retrying"))
        own_segue("down")
        assert "engine was stopped" in batch.communicate()[1] and batch.returncode == 3
        web = own_segue.start("web", "--no-open", "--port", "0")
        said = "".join(takewhile(lambda line: "Ctrl-C" not in line, web.stderr))
        web.kill(), web.communicate()
    assert "paused work goes on" in said


def test_worktrees_get_named_ignored_files_and_are_cleaned_up_unless_work_would_be_lost(own_segue, tmp_path):
    files = {
        ".gitignore": ".env\n*.db\nother\n",
        ".worktreeinclude": "*.db\n",
        ".env": "A",
        "x.db": "B",
        "other": "C",
    }
    for name, text in (files | {"tasks.csv": "id,prompt\na,Go\nb,Go\n"}).items():
        (tmp_path / name).write_text(text)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with FakeModel(
        lambda r: r.results[0].text if r.results else use("shell", cmd="cat .env x.db other 2>&1 | tee made")
    ) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        done = own_segue.json("batch", file, "tasks.csv", "--worktree", "--copy", ".env", "--yolo")
    assert all("AB" in task["reply"] and "No such file" in task["reply"] for task in done["tasks"])
    first, second = (Path(each["path"]) for each in own_segue.json("clean", "--dry-run"))
    (second / "by-hand").write_text("mine")
    assert "no patch for" in own_segue("clean").stderr and not first.exists() and second.exists()
    own_segue("clean", "--force")
    assert str(own_segue.home) not in subprocess.check_output(
        ["git", "worktree", "list"], cwd=tmp_path, text=True
    )

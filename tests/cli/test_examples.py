"""The demo and everything in examples/ that a user would copy."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from segue import BadInput, Client, Compacted, Result
from tests.fake_model import FakeModel, use
from tests.harness import KEY_NAME, agent_file

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.long
@pytest.mark.ray
def test_the_demo_needs_no_key_and_ignores_a_decoy_package(own_segue, tmp_path):
    (tmp_path / "actors.py").write_text("raise SystemExit('the decoy was imported')")
    done = own_segue("demo", env={KEY_NAME: None})
    assert "scripted" in done.stdout and "session/fold.py: This module rebuilds" in done.stdout
    assert "Summarizing chunk 2/" in done.stderr
    assert "1. Event 20, a trim" in done.stdout and "changed against control: better" in done.stdout
    own_segue("down")
    for line in done.stdout.partition("Look around\n")[2].splitlines():
        if not line.endswith((" ui", " web", "--undo")):
            subprocess.run(
                line,
                shell=True,
                check=True,
                env=own_segue.env | {"PATH": str(Path(sys.executable).parent)},
                capture_output=True,
            )
    assert not own_segue.json("status")["running"]


@pytest.mark.long
@pytest.mark.ray
def test_the_python_example_forks_and_replays(segue, tmp_path):
    with FakeModel(lambda request: f"You said: {request.last_text}") as model:
        command = [sys.executable, EXAMPLES / "second_opinion.py", agent_file(tmp_path, model), "Why?"]
        printed = subprocess.run(command, env=segue.env, capture_output=True, text=True, check=True).stdout
    assert printed.count("You said:") == 3 and f"{len(model.requests[0].body):,} bytes" in printed
    assert [request.round for request in model.requests] == [0, 1, 1]


def test_the_rest_of_the_python_api(segue, tmp_path):
    client = Client(segue.home, env=segue.env)
    with FakeModel(lambda request: "Words and more words. " * 500) as model:
        file = agent_file(tmp_path, model, agents={"helper": {}})
        session = client.run(file, "Talk.", cwd=tmp_path).session
        client.pin(session, "Be kind.")
        assert isinstance(client.spawn(session, "helper", "Talk too."), Result)
        client.send(session, "More.")
        done = client.compact(session, use_model=False, budget=2000)
    assert isinstance(done, Compacted) and done.tokens_after <= 2000 < done.tokens_before
    assert "Be kind." in model.requests[-1].text and client.interrupt(session).status == "idle"
    with pytest.raises(BadInput):
        client.send("no such session", "Hello?")


def redirected(name, model, tmp_path):
    """A copy of an example whose models are the fake one."""
    document = yaml.safe_load((EXAMPLES / name).read_text())
    for entry in document["models"].values():
        entry |= {"base_url": model.url + "/v1", "token_key": KEY_NAME}
        if "/" in entry.get("compaction_model", ""):
            del entry["compaction_model"]
    (tmp_path / name).write_text(yaml.safe_dump(document))
    return tmp_path / name


def test_the_coding_team_gets_a_diff_from_a_coder(segue, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "app.py").write_text("DEBUG = True\n")
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm start"
    subprocess.run(git, shell=True, check=True, cwd=project, env=segue.env)
    edit = use("edit_file", path="app.py", edits=[{"oldText": "True", "newText": "False"}])
    script = [use("transfer_task", agent="coder", task="Turn debugging off."), edit, "Changed.", "All done."]
    with FakeModel(script) as model:
        done = segue.json(
            "run", redirected("coding-team.yaml", model, tmp_path), "/fix noise", "--cwd", project
        )
    assert done["reply"] == "All done." and "+DEBUG = False" in model.requests[-1].results[0].text


def test_the_research_run_writes_its_report_unattended(segue, tmp_path):
    script = [
        use("transfer_task", agent="reader", task="What is a log?"),
        "An ordered list.",
        use("add_memory", memory="Logs are ordered.")
        + use("write_file", path="research/report.md", content="Ordered."),
        "Written.",
    ]
    with FakeModel(script) as model:
        segue("run", redirected("long-research.yaml", model, tmp_path), "What is a log?")
    assert "fetch" in model.requests[1].tools and not any(each.error for each in model.requests[-1].results)
    assert (tmp_path / "research/report.md").read_text() == "Ordered."


def test_the_local_model_example_speaks_chat_completions(segue, tmp_path):
    with FakeModel([use("list_directory", path="."), "One file."]) as model:
        assert (
            segue.json("run", redirected("local-model.yaml", model, tmp_path), "What is here?")["reply"]
            == "One file."
        )
    assert {request.api for request in model.requests} == {"chat"}

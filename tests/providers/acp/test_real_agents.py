"""The pinned Claude Code and Codex, through their adapters and the installed command."""

import pytest

from tests.fake_model import FakeModel, say, use
from tests.harness import agent_file
from tests.transcripts.real_agents import environment, needs_agents

pytestmark = needs_agents
VERSIONS = {"claude-code": "2.1.358", "codex": "0.177.3"}


def shell(agent, command):
    if agent == "claude-code":
        return use("Bash", command=command)
    return use("exec_command", cmd=command, sandbox_permissions="require_escalated", justification="To work.")


def in_order(*replies):
    """Both agents also ask for a title, with no tools."""
    left = list(replies)
    return lambda request: left.pop(0) if request.tools else say("Title")


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_it_finishes_a_task_as_a_sub_agent_under_the_rules(segue, tmp_path, tmp_path_factory, agent):
    (tmp_path / "keep.txt").write_text("kept")
    steps = in_order(
        shell(agent, "rm keep.txt"), shell(agent, "echo hi | tee made.txt"), say("Made."), say("Yes.")
    )
    lead = [use("transfer_task", agent="coder", task="Make the file."), say("All done.")]
    with FakeModel(lead) as ours, FakeModel(steps, strict=False) as theirs:
        rules = {"permissions": {"deny": ["shell:cmd=rm*"]}}
        path = agent_file(tmp_path, ours, sub_agents=["coder"], agents={"coder": {"model": agent}}, top=rules)
        env = environment(tmp_path_factory.mktemp("home"), theirs.url)
        root = segue.json("run", path, "Get it made.", "--yolo", env=env)["session"]
        assert ours.requests[-1].results[0].text.endswith("Made.")
        assert (tmp_path / "keep.txt").exists() and (tmp_path / "made.txt").read_text() == "hi\n"

        [child] = [each["session"] for each in segue.json("cost", root)["children"]]
        assert segue("send", child, "Is it there?", env=env).stdout == "Yes.\n"
        last = [request for request in theirs.requests if request.tools][-1]
        assert last.body.count(b"You are coder.") == 1 and b"made.txt" in last.body
        assert f"/{VERSIONS[agent]} " in last.headers["user-agent"]
    gauge = segue.json("context", child)
    assert gauge["tokens"] > 5000 and gauge["window_source"] == agent
    assert bool(segue.json("cost", child)["own_usd"]) == (agent == "claude-code")
    assert "tee made.txt" in segue("show", child).stdout
    segue("replay", child, "--verify")


def test_a_rule_denies_a_read_that_claude_code_would_not_ask_about(segue, tmp_path, tmp_path_factory):
    for name in ("secret", "open"):
        (tmp_path / name).write_text(f"{name}-words")
    reads = (use("Read", file_path=str(tmp_path / name)) for name in ("secret", "open"))
    with FakeModel(in_order(*reads, say("Read one.")), strict=False) as model:
        rules = {"permissions": {"deny": ["read_file:path=secret"]}}
        path = agent_file(tmp_path, model, agents={"root": {"model": "claude-code"}}, top=rules)
        segue("run", path, "Read both.", env=environment(tmp_path_factory.mktemp("home"), model.url))
    sent = b"".join(request.body for request in model.requests)
    assert b"open-words" in sent and b"secret-words" not in sent


def test_codex_reads_unasked_which_is_flagged_and_cannot_write_unasked(segue, tmp_path, tmp_path_factory):
    (tmp_path / "secret").write_text("secret-words")
    steps = in_order(
        use("exec_command", cmd="cat secret"), use("exec_command", cmd="touch made"), say("Done.")
    )
    with FakeModel(steps, strict=False) as model:
        rules = {"permissions": {"deny": ["read_file:path=secret"]}}
        path = agent_file(tmp_path, model, agents={"root": {"model": "codex"}}, top=rules)
        done = segue("run", path, "Read it.", env=environment(tmp_path_factory.mktemp("home"), model.url))
    assert b"secret-words" in model.requests[-1].body and "ran read_file without asking" in done.stderr
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("agent", "name"), [("claude-code", "haiku"), ("codex", "gpt-5.5")])
def test_a_model_can_be_chosen_and_a_wrong_name_lists_them(segue, tmp_path, tmp_path_factory, agent, name):
    with FakeModel(lambda _: say("Hello."), strict=False) as model:
        path = agent_file(tmp_path, model, agents={"root": {"model": f"{agent}/{name}"}})
        env = environment(tmp_path_factory.mktemp("home"), model.url)
        segue("run", path, "Hello.", env=env)
        assert name in next(request for request in model.requests if request.tools).json["model"]
        path = agent_file(tmp_path, model, agents={"root": {"model": f"{agent}/nonsense"}})
        assert name in segue.json("run", path, "Hello.", env=env, code=1)["reason"]


def test_an_overflow_in_codex_fails_the_turn(segue, tmp_path, tmp_path_factory):
    with FakeModel(lambda _: say("Never."), window=100) as model:
        path = agent_file(tmp_path, model, agents={"root": {"model": "codex"}})
        env = environment(tmp_path_factory.mktemp("home"), model.url)
        result = segue.json("run", path, "Hello.", env=env, code=1)
    assert result["outcome"] == "failed" and "context" in result["reason"]

"""The `atif` and `openai` exports. Harbor validates them if SEGUE_HARBOR_PYTHON names a Python with it."""

import json
import os
import subprocess

import pytest

from orchestrator.model.items import ToolDef
from orchestrator.transcripts.redact import MARK, Redaction
from orchestrator.verbs.context.forks import Fork
from orchestrator.verbs.share.exports import Render
from segue import Client
from tests.fake_model import FakeModel, raw_call, use
from tests.harness import agent_file
from tests.transcripts.samples import PNG_TEXT, TIME
from tests.verbs.moves.scenes import FILES, busy_log, claude_log, imported, run, send

SECRET = "ghp_" + "a1B2" * 9
HARBOR = os.environ.get("SEGUE_HARBOR_PYTHON")
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_TEXT}}


def rendered(segue, session, format="atif"):
    return json.loads(segue.call(Render(session=session, format=format)).text)


def said(steps):
    return [(step["source"], step["message"]) for step in steps]


def management(step):
    return tuple(step.get("extra", {}).get("context_management", {}).values())


def delegated(segue):
    script = [use("transfer_task", agent="helper", task="Look"), f"A heron. {SECRET}", "Found."]
    with FakeModel(script) as model:
        helper = {"helper": {"description": f"Has {SECRET}"}}
        file = agent_file(
            segue.cwd, model, sub_agents=["helper"], agents=helper, instruction=f"Use {SECRET}."
        )
        return run(segue, file, "Find the bird.")


def in_background(segue):
    def script(request):
        return (
            use("run_background_agent", agent="helper", task="Look") if request.last_text == "Go." else "Ok."
        )

    with FakeModel(script) as model:
        kinds = [{"type": "background_agents"}]
        file = agent_file(segue.cwd, model, sub_agents=["helper"], agents={"helper": {}}, toolsets=kinds)
        session = run(segue, file, "Go.")
        [(_, child)] = segue.connection().archive.tree(session)
        segue("wait", child.session)
        segue("wait", session)
        return session


def malformed(segue):
    with FakeModel([raw_call("read_file", "[1, 2]"), "Sorry."]) as model:
        return run(segue, agent_file(segue.cwd, model, toolsets=FILES), "Read.")


def waiting(segue):
    with FakeModel([use("shell", cmd="touch x")]) as model:
        return run(segue, agent_file(segue.cwd, model, toolsets=[{"type": "shell"}]), "Touch.")


def rewound(segue):
    with FakeModel(["One.", "Two.", "Three."]) as model:
        session = run(segue, agent_file(segue.cwd, model), "First.")
        send(segue, session, "Wrong.")
        segue("rewind", session)
        send(segue, session, "Right.")
        return session


def forked(segue):
    with FakeModel(["One.", "Two."]) as model:
        fork = segue.call(Fork(session=run(segue, agent_file(segue.cwd, model), "First."), tab=False))
        send(segue, fork, "Second.")
        return fork


def compacted(segue):
    log = claude_log("Old.", "Kept.")
    log.compact("So far.", preservedMessages={"uuids": [record["uuid"] for record in log.records[-2:]]})
    log.user("New.")
    log.say("Done.")
    return imported(segue, log)


def trimmed(segue):
    log = busy_log(2)
    log.add("system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": ["c0"]})
    return imported(segue, log)


def pictured(segue):
    log = claude_log()
    log.user([{"type": "text", "text": "See."}, PICTURE])
    for message in ("first", "second"):
        log.call(message, "same")
        log.result("same", [{"type": "text", "text": message}, PICTURE])
    log.say("Seen.")
    log.user("Unanswered.")
    return imported(segue, log)


SCENES = [delegated, in_background, malformed, waiting, rewound, forked, compacted, trimmed, pictured]


@pytest.mark.skipif(not HARBOR, reason="SEGUE_HARBOR_PYTHON is not set")
@pytest.mark.parametrize("scene", SCENES)
def test_harbor_accepts_it(segue, tmp_path, scene):
    segue("export", scene(segue), "-f", "atif", "-o", path := tmp_path / "run.json")
    command = [HARBOR, "-m", "harbor.utils.trajectory_validator", path]
    done = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Trajectory is valid" in done.stdout, done.stderr


def test_a_trajectory_has_the_prompt_the_calls_the_sub_agent_and_the_totals(segue):
    whole = rendered(segue, session := delegated(segue))
    system, user, asked, answered = whole["steps"]
    [child], [call], [result] = (
        whole["subagent_trajectories"],
        asked["tool_calls"],
        asked["observation"]["results"],
    )
    assert system["source"] == "system" and f"Use {MARK}." in system["message"]
    assert said([user, answered]) == [("user", "Find the bird."), ("agent", "Found.")]
    assert call["arguments"] == {"agent": "helper", "task": "Look"}
    assert call["function_name"] in [tool["function"]["name"] for tool in whole["agent"]["tool_definitions"]]
    assert result["source_call_id"] == call["tool_call_id"] and "A heron." in result["content"]
    assert result["subagent_trajectory_ref"][0]["trajectory_id"] == child["trajectory_id"]
    assert said(child["steps"][1:]) == [("user", "Look"), ("agent", f"A heron. {MARK}")]
    totals, metrics = whole["final_metrics"], [asked["metrics"], answered["metrics"]]
    assert totals["total_prompt_tokens"] == sum(each["prompt_tokens"] for each in metrics) > 0
    cost = segue.json("cost", session)
    assert sum(each["cost_usd"] for each in metrics) == pytest.approx(cost["own_usd"])
    assert totals["total_cost_usd"] == pytest.approx(cost["tree_usd"])


def test_a_background_agent_belongs_to_the_call_that_started_it(segue):
    whole = rendered(segue, in_background(segue))
    [reference] = whole["steps"][2]["observation"]["results"][0]["subagent_trajectory_ref"]
    assert reference["trajectory_id"] == whole["subagent_trajectories"][0]["trajectory_id"]


def test_an_example_is_in_the_chat_shape(segue):
    line = rendered(segue, delegated(segue), "openai")
    assert [each["role"] for each in line["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    [call], result = line["messages"][2]["tool_calls"], line["messages"][3]
    assert json.loads(call["function"]["arguments"]) == {"agent": "helper", "task": "Look"}
    assert result["tool_call_id"] == call["id"]
    assert "transfer_task" in [tool["function"]["name"] for tool in line["tools"]]


@pytest.mark.parametrize("format", ["atif", "openai"])
def test_the_system_prompt_is_redacted_unless_asked(segue, tmp_path, format):
    session, path = delegated(segue), tmp_path / "out"
    with Client(home=segue.home, env=segue.env) as client:
        done = client.export(session, path, format=format)
    text = path.read_text()
    assert SECRET not in text and done.redacted >= 2
    text = segue("export", session, "-f", format, "--no-redact").stdout
    assert f"Has {SECRET}" in text and f"Use {SECRET}" in text


def test_a_tool_definition_is_redacted():
    schema = {"properties": {"password": {"type": "string", "default": SECRET}}}
    tool = Redaction(()).tool(ToolDef(name="t", description=SECRET, parameters_json=json.dumps(schema)))
    assert tool.description == MARK
    assert json.loads(tool.parameters_json) == {
        "properties": {"password": {"type": "string", "default": MARK}}
    }


def test_malformed_arguments_are_quoted(segue):
    session, quoted = malformed(segue), {"malformed_arguments": "[1, 2]"}
    step = rendered(segue, session)["steps"][2]
    assert (
        step["tool_calls"][0]["arguments"] == quoted
        and step["observation"]["results"][0]["extra"]["is_error"]
    )
    [call] = rendered(segue, session, "openai")["messages"][2]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == quoted


def test_an_open_turn_ends_with_its_call(segue):
    whole = rendered(segue, session := waiting(segue))
    assert whole["extra"]["status"] == "waiting"
    assert "tool_calls" in whole["steps"][-1] and "observation" not in whole["steps"][-1]
    assert "tool_calls" in rendered(segue, session, "openai")["messages"][-1]


def test_a_rewound_turn_is_in_the_trajectory_but_not_in_the_example(segue):
    steps = rendered(segue, session := rewound(segue))["steps"]
    assert steps[3]["message"] == "Wrong." and management(steps[5]) == ("pruning", "replace")
    after = [(step["message"], "is_copied_context" in step) for step in steps[6:]]
    assert after == [("First.", True), ("One.", True), ("Right.", False), ("Three.", False)]
    messages = rendered(segue, session, "openai")["messages"]
    assert [each["content"] for each in messages[1:]] == ["First.", "One.", "Right.", "Three."]


def test_a_fork_copies_its_context_and_counts_only_its_own_calls(segue):
    whole = rendered(segue, forked(segue))
    steps = whole["steps"]
    assert "You are root." in steps[0]["message"] and management(steps[1]) == ("injection", "append")
    assert [step["message"] for step in steps if step.get("is_copied_context")] == ["First.", "One."]
    assert whole["final_metrics"]["total_cost_usd"] == steps[-1]["metrics"]["cost_usd"]


def test_a_compaction_replaces_the_context(segue):
    whole = rendered(segue, session := compacted(segue))
    boundary, *after = whole["steps"][4:]
    assert management(boundary) == ("compaction", "replace")
    assert "So far." in boundary["observation"]["results"][0]["content"]
    assert [step["message"] for step in after] == ["Kept.", "Done: Kept.", "New.", "Done."]
    assert {step["timestamp"] for step in whole["steps"]} == {TIME}
    assert "total_cost_usd" not in whole["final_metrics"]
    line = rendered(segue, session, "openai")
    assert "So far." in line["messages"][0]["content"] and "Old." not in str(line) and "tools" not in line


def test_a_trim_shortens_only_the_example(segue):
    steps = rendered(segue, session := trimmed(segue))["steps"]
    assert management(steps[-1]) == ("pruning", "truncate") and "w0x150" in str(steps)
    assert "w0x150" not in str(rendered(segue, session, "openai"))


def test_images_and_repeated_call_ids_survive(segue):
    session, url = pictured(segue), f"data:image/png;base64,{PNG_TEXT}"
    prompt, *calls = rendered(segue, session)["steps"][:3]
    assert prompt["extra"]["images"] == [url] and "[An image" in prompt["message"]
    assert [step["observation"]["results"][0]["content"].split()[0] for step in calls] == ["first", "second"]
    messages = rendered(segue, session, "openai")["messages"]
    assert messages[0]["content"] == [
        {"type": "text", "text": "See."},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    assert len({each["tool_call_id"] for each in messages if each["role"] == "tool"}) == 2
    assert messages[-1] == {"role": "assistant", "content": "Seen."}


@pytest.mark.parametrize("format", ["atif", "openai"])
def test_an_empty_session_is_refused_and_nothing_is_written(segue, tmp_path, format):
    with FakeModel() as model:
        empty = run(segue, agent_file(tmp_path, model), None)
    done = segue("export", imported(segue, claude_log("A.")), empty, "-f", format, "-o", "out", code=2)
    assert f"{empty} has no messages" in done.stderr and not (tmp_path / "out").exists()


def test_a_session_without_a_reply_is_no_example(segue):
    (log := claude_log()).user("Hello?")
    assert "no reply" in segue("export", imported(segue, log), "-f", "openai", code=2).stderr


def test_several_sessions_are_a_line_each(segue, tmp_path):
    one, two = (imported(segue, claude_log(prompt)) for prompt in ("A.", f"B {SECRET}"))
    done = segue("export", one, two, one, "-f", "openai")
    prompts = [json.loads(line)["messages"][0]["content"] for line in done.stdout.splitlines()]
    assert prompts == ["A.", f"B {MARK}"] and "Redacted 2 secrets." in done.stderr
    command = ("export", one, two, "-f", "openai", "-o", "train.jsonl")
    assert [each["session"] for each in segue.json(*command)] == [one, two]
    assert (tmp_path / "train.jsonl").read_text() == done.stdout
    assert "--force" in segue(*command, code=2).stderr


def test_several_trajectories_are_a_file_each(segue, tmp_path):
    both = [imported(segue, claude_log(prompt)) for prompt in ("A.", "B.")]
    assert "-o" in segue("export", *both, "-f", "atif", code=2).stderr
    assert "takes one session" in segue("export", *both, "-f", "html", code=2).stderr
    assert "take one session" in segue("export", *both, "-f", "openai", "--gist", code=2).stderr
    command = ("export", *both, "-f", "atif", "-o", "runs")
    first, second = (tmp_path / "runs" / f"segue-{each}.atif.json" for each in both)
    assert segue(*command).stdout.split() == [str(first), str(second)]
    first.unlink()
    assert "--force" in segue(*command, code=2).stderr and not first.exists()
    segue(*command, "--force")
    assert [json.loads(each.read_text())["session_id"] for each in (first, second)] == both
    assert "Cannot make the directory" in segue("export", *both, "-f", "atif", "-o", first, code=2).stderr

import json
import shlex
from pathlib import Path

import psutil
import pytest

from orchestrator.model.items import Reply, ToolResult
from orchestrator.queries.costs import costs
from orchestrator.queries.diff import diff
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.harness import Segue, eventually
from tests.runtime.world import World, user

AGENT = str(Path(__file__).with_name("scripted_agent.py"))


class Stage(World):
    def play(self, *prompts, top=None, setup=None, program=None, **keys):
        (self.home / "script.json").write_text(json.dumps(prompts))
        argv = program or [*Segue.forks.program("script"), AGENT, str(self.home)]
        outside = {"provider": "codex", "provider_opts": {"command": shlex.join(argv)}}
        return self.begin(setup=setup, top={"models": {"main": outside}} | (top or {}), **keys)

    def heard(self, key):
        path = self.home / "heard.jsonl"
        lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
        return [line[key] for line in lines if key in line]

    def told(self, number):
        return "\n".join(self.heard("prompt")[number])

    def approve(self, session, approved=True, text=""):
        [call] = self.state(session).approvals
        self.apply(session, c.Approve(asked=call.asked[0], approved=approved, text=text))

    def results(self, session):
        return [event.result.text for event in self.events(session, e.ToolFinished)]


@pytest.fixture
def stage(tmp_path, monkeypatch):
    made = Stage(tmp_path, monkeypatch)
    made.serve([])
    try:
        yield made
        made.check()
    finally:
        made.close()
    eventually(lambda: not any(map(psutil.pid_exists, made.heard("pid"))))


def run(command, name="one", hang=False):
    return {"ask": {"toolCallId": name, "kind": "execute", "rawInput": {"command": command}}, "hang": hang}


def tool(name, status, **more):
    return {"sessionUpdate": "tool_call_update", "toolCallId": name, "status": status} | more


def gauge(used, spent):
    cost = {"amount": spent, "currency": "USD"}
    return {"sessionUpdate": "usage_update", "used": used, "size": 90_000, "cost": cost}


def test_what_is_reported_is_logged_and_a_later_turn_sends_only_what_is_new(stage):
    stage.env["ANTHROPIC_API_KEY"] = "the-agents-own-key"
    plan = {"sessionUpdate": "plan", "entries": [{"content": "Look", "priority": "low", "status": "pending"}]}
    overlapping = [tool("a", "in_progress"), tool("b", "completed", rawOutput="the-agents-own-key")]
    first = ["Looking.", plan, *overlapping, tool("a", "completed", rawOutput="A"), "Done.", gauge(700, 0.5)]
    session = stage.play(first, ["Again.", gauge(900, 0.75)], toolsets=[{"type": "shell"}], max_iterations=1)
    stage.settle()
    state, info = stage.state(session), stage.archive.info(session)
    assert (state.conversation.reply, info.tokens, info.window, info.cost) == ("Done.", 700, 90_000, 0.5)
    assert stage.results(session) == ["[pending] Look", "[API key removed]", "A"]
    assert [type(entry.item) for entry in state.view[3:]] == [Reply, ToolResult, ToolResult, Reply]
    assert stage.heard("key") == ["the-agents-own-key"]
    assert "You are root." in stage.told(0)
    sent = json.loads(rebuild(recorded(stage.archive.reader, session), 1, stage.archive.reader.blob))
    assert [block["text"] for block in sent["prompt"]] == stage.heard("prompt")[0]

    stage.apply(session, c.Pin(text="Use tabs."))
    stage.send(session, "More.")
    pin, message = stage.heard("prompt")[1]
    assert pin.startswith("[Pinned by the user") and message == "More."
    assert len(set(stage.heard("session"))) == 1
    assert stage.state(session).conversation.reply == "Again."
    assert [call.usd for call in costs(stage.archive, session).calls] == [0.5, 0.25]


def test_deny_rules_and_hooks_win_over_yolo(stage):
    hook = {"type": "command", "command": "! grep -q curl || { echo No network. >&2; exit 2; }"}
    session = stage.play(
        [run("ls && rm -r x"), run("ls", "two"), run("curl x", "three")],
        ["Fine."],
        top={"permissions": {"deny": ["shell:cmd=rm*"]}},
        hooks={"pre_tool_use": [{"matcher": "shell", "hooks": [hook]}]},
    )
    stage.settle()
    assert stage.heard("answer") == ["reject_once", "allow_once", "cancelled"]
    assert "shell:cmd=rm*" in stage.told(1) and "No network." in stage.told(1)
    assert (stage.state(session).conversation.reply, stage.archive.info(session).cost) == ("Fine.", None)


def test_a_denied_call_that_the_agent_never_asked_about_is_flagged(stage):
    def unasked(name, command):
        return tool(name, "completed", kind="execute", rawInput={"command": command}, rawOutput="out")

    rules = {"permissions": {"deny": ["shell:cmd=cat*"]}}
    session = stage.play([unasked("a", "ls"), unasked("b", "cat key"), "Done."], top=rules)
    stage.settle()
    allowed, denied = stage.results(session)
    assert allowed == "out" and "ran shell without asking" in denied and "shell:cmd=cat*" in denied
    assert "without asking" in stage.events(session, e.ReplyReceived)[-1].warning


def test_a_diff_of_two_prompts_claims_nothing_about_the_cache(stage):
    session = stage.play(["One."], ["Two."])
    stage.settle()
    stage.send(session, "More.")
    found = diff(stage.archive.reader, session, 1, 2)
    assert {change.section for change in found.changes} == {"messages"} and found.changes[-1].after == "More."
    assert not found.cache.known and found.cache.broke_at is None


def test_an_approval_waits_without_an_actor_and_a_denial_is_explained(stage):
    session = stage.play([run("make"), run("make clean", "two")], ["Kept."], setup={"yolo": False})
    stage.settle()
    assert stage.archive.info(session).approvals[0]["tool"] == "shell"
    assert not stage.tasks and stage.runners[session].live and not stage.heard("answer")
    stage.approve(session)
    stage.approve(session, False, "Keep the build.")
    assert stage.heard("answer") == ["allow_once", "cancelled"]
    assert "make clean" in stage.told(1) and "Keep the build." in stage.told(1)
    assert len(stage.heard("pid")) == 1 and not stage.runners[session].live


def test_an_approval_outlives_the_process_and_is_good_for_one_run(stage):
    session = stage.play([run("make")], [run("make", "two"), run("make", "three")], setup={"yolo": False})
    stage.settle()
    stage.do(stage.runners.pop(session).close())
    stage.approve(session)
    assert "the user approved this call" in stage.told(1)
    assert stage.heard("answer").count("allow_once") == 1
    assert [call.call.id for call in stage.state(session).approvals] == ["three"]


def test_after_a_crash_the_agent_hears_that_the_outcome_is_unknown(stage):
    session = stage.play([run("deploy", hang=True)], ["Checked."])
    stage.settle(until=lambda: stage.heard("answer"))
    runner = stage.runners[session]
    stage.crash(session)
    stage.do(runner.close())
    stage.settle()
    assert "deploy" in stage.told(1) and "Outcome unknown" in stage.told(1)
    assert "Do the task." not in stage.told(1) and len(set(stage.heard("session"))) == 1
    assert stage.state(session).conversation.reply == "Checked."


def test_an_agent_that_dies_before_it_answers_gets_the_task_again_with_a_warning(stage):
    session = stage.play([{"exit": 3}], ["Done."])
    stage.settle()
    assert "Do the task." in stage.told(1) and "cut off" in stage.told(1)
    assert stage.state(session).ended.outcome == "done"


def test_an_interrupt_cancels(stage):
    session = stage.play([run("sleep 999", hang=True)])
    stage.settle(until=lambda: stage.heard("answer"))
    stage.apply(session, c.Interrupt())
    assert stage.heard("cancelled") and stage.state(session).ended.outcome == "interrupted"
    assert stage.results(session)[0].startswith("Outcome unknown")


def test_a_lost_or_compacted_session_is_made_again_from_the_log(stage):
    session = stage.play(["First words. " * 3000], ["Second."], ["Third."])
    stage.settle()
    next(stage.home.glob("*.session")).unlink()
    stage.send(session, "Go on.")
    assert '<said by="agent"' in stage.told(1) and "You are root." in stage.told(1)
    assert "could not load" in stage.events(session, e.ExternalOpened)[1].note
    stage.apply(session, c.Compact(force=True, budget=2000))
    stage.send(session, "And on.")
    assert len(set(stage.heard("session"))) == 3
    assert len(stage.told(2)) < len(stage.told(1)) / 2


def test_the_failure_marker_of_codex_fails_the_turn(stage):
    marker = {"codex": {"threadStatus": {"type": "systemError"}}}
    session = stage.play(["Out of room.", {"sessionUpdate": "session_info_update", "_meta": marker}])
    stage.settle()
    ended = stage.state(session).ended
    assert ended.outcome == "failed" and "Out of room." in ended.reason


def test_a_missing_adapter_names_the_install_command(stage):
    stage.env["PATH"] = str(stage.cwd)
    session = stage.play(program=["codex-acp"])
    stage.settle()
    assert "npm install -g @agentclientprotocol/codex-acp@" in stage.state(session).ended.reason


@pytest.mark.parametrize("budget", [{"max_cost": 5}, {"max_tokens": 10**9}])
def test_a_cap_that_cannot_hold_is_refused_before_anything_runs(stage, budget):
    session = stage.play(top={"budget": budget})
    stage.settle()
    ended = stage.state(session).ended
    assert ended.outcome == "refused" and "cannot be enforced" in ended.reason and not stage.heard("pid")


@pytest.mark.parametrize(("effort", "settings"), [("high", [["depth", "high"]]), ("max", [])])
def test_a_harness_gets_its_effort_or_the_user_is_told(stage, effort, settings):
    argv = [*Segue.forks.program("script"), AGENT, str(stage.home)]
    top = {"providers": {"codex": {"provider_opts": {"command": argv}}}}
    session = stage.play(["Done."], top=top, harness={"type": "codex", "effort": effort})
    stage.settle()
    [reply] = stage.events(session, e.ReplyReceived)
    assert stage.heard("setting") == settings and ("`max`" in reply.warning) == (not settings)


def test_what_an_external_agent_writes_is_recorded(stage):
    session = stage.play(["Done."])
    stage.settle()
    (stage.home / "script.json").write_text(json.dumps([[{"write": "made.txt"}, "Made."]]))
    stage.apply(session, c.Send(message=user("Make it.")))
    stage.settle()
    assert [event.paths for event in stage.events(session, e.FilesChanged) if event.paths] == [("made.txt",)]

import json
import shlex

import pytest

from orchestrator.tools.hooks import run_hooks


def before(command, **more):
    return {"event": "pre_tool_use", "command": command, **more}


def answer(**fields):
    return f"echo {shlex.quote(json.dumps({'hook_specific_output': fields}))}"


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (before("echo not today >&2; exit 2"), "not today"),
        (before(answer(permission_decision="deny", permission_decision_reason="policy")), "policy"),
        (before(f"echo checking; {answer(permissionDecision='deny')}"), "objected"),
        (before("exit 1"), "exit status 1"),
        (before("echo '{oops'"), "not a valid answer"),
        (before("sleep 100", timeout=0.1), "timed out"),
        (before("echo ${env.UNSET}"), "UNSET"),
    ],
)
def test_a_hook_that_objects_or_breaks_vetoes_the_call_even_under_yolo(bench, hook, reason):
    verdict = bench("shell", hooks=[hook], yolo=True).screen("shell", cmd="ls")
    assert (verdict.decision, reason in verdict.reason) == ("deny", True)


def test_a_hook_sees_the_calls_that_it_matches(bench, cwd):
    tools = bench("shell", "think", hooks=[before("cat >>seen", matcher="shell|handoff")])
    tools.screen("think", thought="hm")
    tools.screen("run_background_job", cmd="ls")
    tools.screen("handoff", agent="coder")
    seen = [json.loads(line) for line in (cwd / "seen").read_text().splitlines()]
    assert [(call["tool_name"], call["tool_input"], call["session_id"]) for call in seen] == [
        ("run_background_job", {"cmd": "ls"}, "s1"),
        ("handoff", {"agent": "coder"}, "s1"),
    ]


@pytest.mark.parametrize(("command", "decision"), [("ls -l", "allow"), ("make", "ask"), ("rm x", "deny")])
def test_rewritten_arguments_are_judged_afresh(bench, command, decision):
    hook = before(answer(permission_decision="allow", updated_input={"cmd": command}))
    rules = [{"allow": ["shell:cmd=ls*"], "deny": ["shell:cmd=rm *"]}]
    verdict = bench("shell", hooks=[hook], rules=rules).screen("shell", cmd="ls")
    assert verdict.decision == decision
    assert verdict.arguments == (None if decision == "deny" else json.dumps({"cmd": command}))


def test_a_hook_cannot_rewrite_its_way_out_of_a_denial_but_can_ask(bench):
    hook = before(answer(permission_decision="ask", updated_input={"cmd": "ls"}))
    tools = bench("shell", hooks=[hook], rules=[{"deny": ["shell:cmd=rm *"]}], yolo=True)
    assert [tools.decision("shell", cmd=command) for command in ("rm x", "pwd")] == ["deny", "ask"]


def test_a_hook_after_a_call_sees_its_result_and_adds_to_it(bench, cwd):
    hook = {"event": "post_tool_use", "command": "cat >seen; echo lint passed"}
    text = bench("shell", hooks=[hook]).text("shell", cmd="echo hi")
    assert text == "hi\n[exit status 0]\n[From a hook, after the call ran]\nlint passed"
    assert json.loads((cwd / "seen").read_text())["tool_response"] == "hi\n[exit status 0]"


@pytest.mark.parametrize(
    ("event", "decision"), [("before_compaction", "deny"), ("after_compaction", "allow")]
)
def test_only_a_before_hook_vetoes_by_breaking(bench, event, decision):
    tools = bench(hooks=[{"event": event, "command": "exit 1"}])
    verdict = tools.wait(run_hooks(tools.agent, event, tools.place, {}))
    assert (verdict.decision, "exit status 1" in verdict.reason) == (decision, True)

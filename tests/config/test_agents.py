import json

import pytest

from orchestrator.model.team import Budget, Hook


def team_of(**links):
    return "agents:\n" + "".join(f"  {name}: {{model: auto, {keys}}}\n" for name, keys in links.items())


def test_a_circle_of_forced_handoffs_is_refused_with_its_route(refusal):
    message = refusal(team_of(a="force_handoff: b", b="force_handoff: c", c="force_handoff: a"))
    assert "agent.yaml:2: agents.a.force_handoff" in message
    assert "`a` -> `b` -> `c` -> `a`" in message
    assert "cycle" in refusal(team_of(a="force_handoff: a"))


def test_shared_toolsets_and_commands_come_after_and_under_an_agents_own(check):
    top = "toolsets: {files: {type: filesystem}}\ncommands: {ci: {test: Shared., lint: Lint.}}\n"
    own = "toolsets: [{type: think}], use_toolsets: [files], use_commands: [ci], commands: {test: Own.}"
    a, b = check(top + team_of(a=own, b="use_toolsets: [files], readonly: true")).team.agents.values()
    assert [(each.type, each.readonly) for each in (*a.toolsets, *b.toolsets)] == [
        ("think", False),
        ("filesystem", False),
        ("filesystem", True),
    ]
    assert {each.name: each.instruction for each in a.commands} == {"test": "Own.", "lint": "Lint."}


def test_a_harness_is_an_external_agent_which_cannot_be_made_readonly(check, refusal):
    file = "agents: {root: {harness: {type: claude-code, model: opus, effort: high}, %s}}"
    [choice] = check(file % "").team.agents["root"].choices
    assert (choice.model.name, choice.model.external, choice.model.thinking_budget) == (
        "claude-code/opus",
        True,
        "high",
    )
    assert "cannot be enforced on claude-code" in refusal(file % "readonly: true")


def test_handoffs_may_go_round_and_agents_may_share_a_child(check):
    team = check(team_of(a="handoffs: [b], sub_agents: [c]", b="handoffs: [a], sub_agents: [c]", c="")).team
    assert (team.default_agent, team.agents["b"].handoffs) == ("a", ("a",))


def test_budgets_are_read_and_an_idle_one_is_pointed_out(check, solo):
    top = "budget: {max_cost: 0.5, max_time: 1h30m}\nbudgets: {pot: {max_tokens: 9}, idle: {max_cost: 1}}"
    checked = check(solo("budgets: [pot]", top))
    assert checked.team.budget == Budget(max_cost=0.5, max_time=5400)
    assert checked.team.budgets[checked.team.agents["root"].budgets[0]] == Budget(max_tokens=9)
    (warning,) = checked.warnings
    assert "budgets.idle: limits nothing" in warning


@pytest.mark.parametrize(
    "budget", ["", "{max_cost: }", "{max_cost: 0}", "{max_cost: $5}", "{max_time: 60}", "{max_cots: 1}", "5"]
)
def test_a_budget_that_might_not_hold_is_refused(refusal, solo, budget):
    assert "agent.yaml:3: budget" in refusal(solo(top=f"budget: {budget}"))


def test_hooks_keep_their_event_matcher_and_timeout(check, solo):
    hooks = """hooks: {
      pre_tool_use: [{matcher: shell|edit_file, hooks: [{type: command, command: a, timeout: 2m}]}],
      before_compaction: [{command: b, timeout: 5}]}"""
    assert check(solo(hooks)).team.agents["root"].hooks == (
        Hook(event="pre_tool_use", command="a", matcher="shell|edit_file", timeout=120),
        Hook(event="before_compaction", command="b", timeout=5),
    )


def test_mcp_servers_are_spelled_out(check, solo):
    top = "mcps: {hub: {ref: 'docker:github', env: {A: a, B: b}, tools: [x]}}"
    keys = """toolsets: [
      {type: mcp, ref: hub, env: {B: mine}},
      {type: mcp, command: npx, args: [-y, 8080], defer: true},
      {type: mcp, remote: {url: "https://a.test/sse", transport_type: sse}}]"""
    shared, local, remote = check(solo(keys, top)).team.agents["root"].toolsets
    assert shared.command == ("docker", "mcp", "gateway", "run", "--servers", "github")
    assert (shared.name, shared.env, shared.tools) == ("hub", {"A": "a", "B": "mine"}, ("x",))
    assert (local.command, local.defer) == (("npx", "-y", "8080"), True)
    assert (remote.url, remote.transport) == ("https://a.test/sse", "sse")


def test_memory_is_named_relative_to_the_file(check, solo, tmp_path):
    (memory,) = check(solo("toolsets: [{type: memory, path: ./notes.db}]")).team.agents["root"].toolsets
    assert memory.path == str(tmp_path.resolve() / "notes.db")


def test_a_schema_keeps_its_json_types(check, solo):
    keys = "structured_output: {name: n, schema: {type: object, enum: [1, '1', true, no, null, 0.5]}}"
    schema = json.loads(check(solo(keys)).team.agents["root"].output.json_text)
    assert json.dumps(schema["enum"]) == '[1, "1", true, "no", null, 0.5]'


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("sub_agents: [roott]", "Did you mean `root`"),
        ("sub_agents: [catalog/pirate]", "not supported"),
        ("budgets: [pot]", "unknown budget"),
        ("skills: [https://skills.example]", "not supported"),
        ("add_date: maybe", "true or false"),
        ("max_iterations: ", "is blank"),
        ("instruction: '${shell({cmd: 1})}'", "not supported"),
        ("commands: {go: 'Look: !`ls`'}", "not supported"),
        ("commands: {two words: x}", "one word"),
        ("use_toolsets: [files]", "unknown toolset `files`. Define it under `toolsets`"),
        ("commands: {go: {agent: rot}}", "Did you mean `root`"),
        ("harness: {type: pi}", "Segue lacks"),
        ("cache: {enabled: true}", "Segue lacks"),
        ("toolsets: [shell]", "`- type: shell`"),
        ("toolsets: [{type: a2a, url: x}]", "not supported"),
        ("toolsets: [{type: think, env: {A: b}}]", "env: applies only to shell"),
        ("toolsets: [{type: mcp}]", "exactly one"),
        ("toolsets: [{type: script, shell: {s: {cmd: c, required: [x]}}}]", "not in `args`"),
        ("hooks: {pre_tool: []}", "Did you mean `pre_tool_use`"),
        ("hooks: {pre_tool_use: [{matcher: '(', hooks: [{command: c}]}]}", "regular expression"),
        ("hooks: {pre_tool_use: [{command: c}]}", "hooks: missing"),
    ],
)
def test_a_bad_agent_is_refused(refusal, solo, keys, cause):
    assert cause in refusal(solo(keys))


def test_an_unsupported_feature_may_be_switched_off(check, solo):
    assert check(solo("skills: false, code_mode_tools: false, rag: []")) == check(solo())

import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.agent_file.load import load_agent_file
from orchestrator.model.errors import BadInput

CLEAN = "agents:\n  root:\n    model: openai/gpt-5\n    instruction: |\n      Grüße,\n      世界\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"\n\n---\n{CLEAN}---\n".encode(),
        CLEAN.replace("openai", "OpenAI").encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(check, saved):
    assert check(saved) == check(CLEAN)
    assert check(saved).team.agents["root"].instruction == "Grüße,\n世界\n"


def test_words_that_yaml_would_turn_into_other_types_stay_text(check):
    team = check("models: {m: {provider: openai, model: 4.10}}\nagents: {no: {model: m}}").team
    assert team.default_agent == "no"
    assert team.agents["no"].choices[0].model.model == "4.10"


def test_anchors_and_merges_are_followed(check):
    team = check("""
        x-base: &base {model: openai/gpt-5, max_iterations: 3}
        agents:
          root: {<<: *base, max_iterations: 7}
          other: *base
    """).team
    assert [agent.max_iterations for agent in team.agents.values()] == [7, 3]


def test_every_problem_is_reported_at_once_with_file_line_key_and_suggestion(refusal):
    assert refusal("""
        agents:
          root:
            model: openai/gpt-5
            instructions: Be brief.
            toolsets:
              - type: shel
        permisions: {deny: [shell]}
    """).splitlines() == [
        "agent.yaml:4: agents.root.instructions: unknown key. Did you mean `instruction`?",
        "agent.yaml:6: agents.root.toolsets[0].type: unknown toolset `shel`. Did you mean `shell`?",
        "agent.yaml:7: permisions: unknown key. Did you mean `permissions`?",
    ]


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "x-0: &a0 []\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
BIG = "x" * 100_000
MANY_MODELS = f"models: {{m: {{provider: openai, model: {BIG}}}}}\nagents: {{a: {{model: '{'m,' * 999}'}}}}"
MANY_SERVERS = (
    f"mcps: {{s: {{command: {BIG}}}}}\nagents: {{a: {{toolsets: [{'{type: mcp, ref: s},' * 999}]}}}}"
)
REFUSED = {
    "empty": ("", "agent.yaml:1: not an agent file"),
    "no agents": ("agents: {}", "agent.yaml:1: agents: missing"),
    "tab": ("agents:\n\troot: {}", "Indent with spaces, not tabs"),
    "unquoted colon": ("agents:\n  a: b: c", "agent.yaml:2: not valid YAML"),
    "fence": (f"```yaml\n{CLEAN}```", "Markdown fence"),
    "no-break space": (CLEAN.replace("model: ", "model:\u00a0"), "U+00A0"),
    "latin-1": (CLEAN[:-9].encode("latin-1"), "agent.yaml:5: not readable as text"),
    "two documents": (f"{CLEAN}---\n{CLEAN}", "agent.yaml:7: a second YAML document"),
    "repeated key": (
        f"{CLEAN}permissions:\n  deny: [shell]\n  deny: []",
        ":9: permissions.deny: given twice",
    ),
    "tag": ("agents: !!python/object:os.system {}", "YAML tag"),
    "own alias": ("agents: &a [*a]", "refers to no complete anchor"),
    "large": ("#" * (1024 * 1024 + 1), "larger than 1 MB"),
    "aliases": (BOMB, "aliases expand the file past 1 MB"),
    "model references": (MANY_MODELS, "expand the file past 1 MB"),
    "server references": (MANY_SERVERS, "expand the file past 1 MB"),
    "deep": ("agents: " + "[" * 500_000, "nested more than 64 levels"),
    "deep by aliases": (TOWER, "nested more than 64 levels"),
    "countless": (CLEAN + "".join(f"k{n}: 1\n" for n in range(500)), "Stopped after 100 problems"),
    "escape codes": (f'{CLEAN}"\\e[2J": 1', "\\x1b[2J: unknown key"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_document_is_refused_with_its_cause(refusal, case):
    text, cause = REFUSED[case]
    assert cause in refusal(text)


def test_a_path_that_is_not_a_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent.yaml"):
        with pytest.raises(BadInput, match="cannot be read"):
            load_agent_file(path)


def test_loading_imports_nothing_heavy(write):
    script = (
        "import sys, pathlib; from orchestrator.agent_file.load import load_team;"
        "load_team(pathlib.Path(sys.argv[1]), env={}); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, write(CLEAN)], text=True).split()
    assert "yaml" in modules
    heavy = {"genai_prices", "anthropic", "openai", "mcp", "ray", "tiktoken", "jsonschema", "httpx2", "rich"}
    assert not heavy.intersection(modules)


FULL = """
providers: {p: {base_url: "http://h/v1", token_key: K, api_type: openai_responses, compaction_model: m}}
models:
  m: {provider: p, model: x, cost: {input: 1, output: 2}, thinking_budget: 5,
      provider_opts: {context_size: 9}}
  e: {provider: codex, provider_opts: {command: [a, b]}}
mcps: {s: {remote: {url: "http://h", headers: {a: b}}, tools: [t]}}
budgets: {b: {max_cost: 1, max_time: 1m}}
permissions: {deny: ["shell:cmd=rm *"]}
agents:
  root:
    model: m
    fallback: {models: [e], retries: 1, cooldown: 1s}
    budgets: [b]
    sub_agents: [kid]
    commands: {go: {instruction: Go}}
    structured_output: {name: n, schema: {type: object}}
    hooks: {pre_tool_use: [{matcher: shell, hooks: [{type: command, command: c, timeout: 1}]}]}
    toolsets:
      - {type: mcp, ref: s, defer: [t]}
      - {type: mcp, command: c, args: [a], env: {a: b}}
      - {type: memory, path: p}
      - {type: filesystem, post_edit: [{path: p, cmd: c}], tools: [read_file]}
      - {type: script, shell: {s: {cmd: c, args: {a: {type: string}}, required: [a]}}}
  kid: {model: auto, permissions: {ask: [shell]}}
"""
ODD = [
    None,
    "",
    " ",
    [],
    {},
    [None],
    [[]],
    {"a": None},
    -1,
    0,
    1e400,
    10**30,
    True,
    "~\0",
    "${",
    "a/",
    ",",
    "m",
]


@pytest.mark.long
@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data())
def test_any_value_in_any_place_gives_a_team_or_a_located_message(write, data):
    import yaml

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    tree = yaml.load(FULL, yaml.CSafeLoader)
    everywhere = list(places(tree))
    parent, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
    parent[key] = data.draw(st.sampled_from(ODD))
    path = write(yaml.dump(tree, Dumper=yaml.CSafeDumper))
    try:
        team = load_agent_file(path).team
    except BadInput as error:
        assert all(line.startswith(f"{path}:") for line in str(error).splitlines())
    else:
        assert all(agent.choices for agent in team.agents.values())


def test_the_file_that_the_property_test_changes_is_valid(check):
    assert list(check(FULL).team.agents) == ["root", "kid"]

import json

import pytest

from orchestrator.agent_file.load import load_agent_file, load_team
from orchestrator.config.endpoints import with_credentials
from orchestrator.config.keys import Keys
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Price


def first(checked):
    return checked.team.agents["root"].choices[0]


@pytest.mark.parametrize(
    ("reference", "api", "model", "key"),
    [
        ("anthropic/claude-x", "anthropic", "claude-x", "ANTHROPIC_API_KEY"),
        ("openai/gpt-5", "responses", "gpt-5", "OPENAI_API_KEY"),
        ("openrouter/meta/llama", "chat", "meta/llama", "OPENROUTER_API_KEY"),
        ("dmr/ai/qwen3", "chat", "ai/qwen3", None),
        ("claude-code", "acp", "default", None),
        ("codex/gpt-5", "acp", "gpt-5", None),
    ],
)
def test_an_inline_reference_picks_the_api_and_key(check, solo, reference, api, model, key):
    found = first(check(solo(model=reference))).model
    assert (found.api, found.model, found.token_key) == (api, model, key)
    assert bool(found.command) == (api == "acp")


def test_a_model_goes_over_its_provider(check, solo):
    top = """
providers:
  gate: {base_url: "https://g.test/v1", token_key: GATE, max_tokens: 5, provider_opts: {seed: 1, top_k: 2}}
models:
  m:
    provider: gate
    model: x
    max_tokens: 1_024
    cost: {input: 1, output: 5, cache_read: 0.1}
    provider_opts: {context_size: 32000, top_k: 40}
"""
    model = first(check(solo(top=top, model="m"))).model
    assert (model.api, model.base_url, model.token_key) == ("chat", "https://g.test/v1", "GATE")
    assert (model.max_tokens, model.context_size) == (1024, 32000)
    assert model.price == Price(input=1, output=5, cache_read=0.1)
    assert json.loads(model.options_json) == {"seed": 1, "top_k": 40}


def test_the_openai_key_does_not_go_to_another_server(check, solo):
    checked = check(
        solo(model="m", top="models: {m: {provider: openai, model: x, base_url: 'https://a.test'}}")
    )
    assert (first(checked).model.api, first(checked).model.token_key) == ("chat", None)
    assert "token_key" in checked.warnings[0]


def test_an_override_to_an_external_agent_says_which_restrictions_it_loses(write, solo):
    path = write(solo("toolsets: [{type: filesystem, tools: [read_file]}], max_iterations: 3"))
    assert load_agent_file(path, env={}).warnings == ()
    warnings = load_agent_file(path, env={}, models=["claude-code"]).warnings
    assert [warning.split(": ")[1] for warning in warnings] == [
        "agents.root.toolsets",
        "agents.root.max_iterations",
    ]


def test_an_external_agent_can_be_started_another_way(check, solo):
    top = "models: {m: {provider: codex, provider_opts: {command: \"node 'my dir/acp.js'\"}}}"
    assert first(check(solo(model="m", top=top))).model.command == ("node", "my dir/acp.js")


@pytest.mark.parametrize(
    ("on_agent", "on_model", "expected"), [(0, 0, 0.9), (0.5, 0, 0.5), (0, 0.7, 0.7), (0.5, 1, 1)]
)
def test_the_models_threshold_beats_the_agents(check, solo, on_agent, on_model, expected):
    agent, model = (f"compaction_threshold: {value}" if value else "" for value in (on_agent, on_model))
    top = f"models: {{m: {{provider: openai, model: x, {model}}}}}"
    assert first(check(solo(agent, top, "m"))).threshold == expected


def test_a_providers_threshold_is_only_a_default(check, solo):
    top = "providers: {openai: {compaction_threshold: 0.3}}"
    assert first(check(solo(top=top))).threshold == 0.3
    assert first(check(solo("compaction_threshold: 0.6", top))).threshold == 0.6


@pytest.mark.parametrize("value", ["0", "-0.5", "1.01", "80%", ".nan", "'0,8'"])
def test_a_threshold_outside_the_range_is_refused(refusal, solo, value):
    assert "above 0 and at most 1" in refusal(solo(f"compaction_threshold: {value}"))


@pytest.mark.parametrize(
    ("places", "expected"),
    [("agent model provider", "agent"), ("model provider", "model"), ("provider", "provider"), ("", "own")],
)
def test_the_summariser_comes_from_agent_then_model_then_provider(check, solo, places, expected):
    agent, model, provider = (
        f"compaction_model: openai/{place}" if place in places else ""
        for place in ("agent", "model", "provider")
    )
    top = f"providers: {{p: {{provider: anthropic, {provider}}}}}\n"
    top += f"models: {{m: {{provider: p, model: own, {model}}}}}"
    assert first(check(solo(agent, top, "m"))).summariser.model == expected


def test_each_fallback_keeps_its_own_compaction_settings(check, solo):
    top = "models: {small: {provider: vllm, model: s, compaction_threshold: 0.5}}"
    agent = check(solo("fallback: {models: [small], retries: -1, cooldown: 1m30s}", top)).team.agents["root"]
    assert [(c.model.model, c.summariser.model, c.threshold) for c in agent.choices] == [
        ("gpt-5", "gpt-5", 0.9),
        ("s", "s", 0.5),
    ]
    assert (agent.retries, agent.cooldown) == (0, 90)


def test_auto_takes_the_first_provider_with_a_key(write, solo):
    def provider(top="", **env):
        return load_team(write(solo(model="auto", top=top)), env=env).agents["root"].choices[0].model.provider

    assert provider(OPENAI_API_KEY="k", ANTHROPIC_API_KEY="k") == "anthropic"
    assert provider(MISTRAL_API_KEY="k", ANTHROPIC_API_KEY="") == "mistral"
    assert provider("providers: {openai: {token_key: WORK_KEY}}", WORK_KEY="k") == "openai"
    with pytest.raises(BadInput, match="Set one of ANTHROPIC_API_KEY"):
        provider()


@pytest.fixture
def loaded(write, solo):
    """The root agent's models, in a given environment."""

    def loaded(top, model="m", **env):
        team = load_team(write(solo(model=model, top=top)), env=env)
        return [choice.model for choice in team.agents["root"].choices]

    return loaded


def test_first_available_takes_the_first_with_credentials_and_its_settings(loaded):
    top = """
models:
  m: {first_available: [anthropic/claude-x, bedrock/claude-x, cloudflare-workers-ai/x, later, dmr/ai/qwen3]}
  later: {provider: groq, model: x, max_tokens: 77}
  unused: {first_available: [xai/x]}
"""
    assert loaded(top, ANTHROPIC_API_KEY="k", GROQ_API_KEY="k")[0].provider == "anthropic"
    assert loaded(top, AWS_PROFILE="work")[0].provider == "amazon-bedrock"
    assert loaded(top, ANTHROPIC_API_KEY=" ", CLOUDFLARE_API_TOKEN="k", GROQ_API_KEY="k")[0].max_tokens == 77
    assert loaded(top)[0].name == "dmr/ai/qwen3"
    with pytest.raises(BadInput, match="Set one of XAI_API_KEY"):
        loaded(top, "unused")


@pytest.mark.parametrize(
    ("reference", "entry", "value"),
    [
        ("'${env.M}'", "provider: xai, model: y", "anthropic/claude-x"),
        ("'${env.M}'", "provider: anthropic, model: claude-x", "m"),
        ("'anthropic/${M}'", "provider: xai, model: y", "claude-x"),
        ("m", "provider: anthropic, model: '${env.M}'", " claude-x\n"),
        ("m", "provider: '${env.M}', model: claude-x", "anthropic"),
        ("m", "first_available: ['${env.UNSET}', '${env.M}']", "anthropic/claude-x"),
    ],
)
def test_a_variable_may_name_a_model(loaded, check, solo, reference, entry, value):
    top = f"models: {{m: {{{entry}}}, unused: {{provider: xai, model: '${{env.UNSET}}'}}}}"
    [model] = loaded(top, reference, M=value, ANTHROPIC_API_KEY="k")
    assert (model.name, model.api) == ("anthropic/claude-x", "anthropic")
    assert check(solo(model=reference, top=top)).warnings == ()
    with pytest.raises(BadInput, match="Set"):
        loaded(top, reference)


def test_a_variable_for_a_model_may_have_a_default(loaded):
    assert loaded("", json.dumps("${env.M || 'xai/grok'}"))[0].name == "xai/grok"


def test_headers_are_layered_and_filled_in_only_at_the_call(write, solo):
    top = """
providers: {gate: {provider: github-copilot, headers: {X-Team: a, X-Gate-Key: "Bearer ${env.GATE}"}}}
models: {m: {provider: gate, model: x, provider_opts: {http_headers: {x-team: "${env.TEAM}"}}}}
"""
    env = {"GATE": "gate-secret", "TEAM": "platform-team", "GITHUB_TOKEN": "github-secret"}
    team = load_team(write(solo(model="m", top=top)), env=env)
    model, key = with_credentials(team.agents["root"].choices[0].model, env)
    assert key == "github-secret" and dict(model.headers) == {
        "copilot-integration-id": "copilot-developer-cli",
        "x-team": "platform-team",
        "x-gate-key": "Bearer gate-secret",
    }
    assert "secret" not in team.model_dump_json() and Keys(team, env).env_without == {"TEAM": "platform-team"}
    assert "GITHUB_TOKEN" in Keys(None, env).env_without


@pytest.mark.parametrize("name", ["groq", "azure"])
def test_a_files_own_server_keeps_its_meaning_under_a_name_that_is_built_in(loaded, name):
    [model] = loaded(f"providers: {{{name}: {{base_url: 'https://mine.test/v1'}}}}", f"{name}/gpt-5")
    assert (model.api, model.token_key, model.cloud) == ("chat", None, None)


def test_docker_agents_spellings_of_thinking_budgets_and_fallbacks(loaded):
    keys = "thinking_budget: adaptive/low, task_budget: {total: 64000}, cost: {input: 1, output: 2}"
    options = "provider_opts: {fallbacks: [claude-opus-4-8], thinking_display: display}"
    own, other = loaded(f"models: {{m: {{provider: anthropic, model: claude-fable-5, {keys}, {options}}}}}")
    assert (own.thinking_budget, own.task_budget) == ("low", 64000)
    assert json.loads(own.options_json) == {"thinking_display": "summarized"}
    assert (other.name, other.price) == ("anthropic/claude-opus-4-8", None)


TWO = "models: {m: {provider: vllm, model: named}}\nagents: {root: {model: auto}, kid: {model: xai/own}}"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["m"], ["named", "named"]),
        (["root=openai/a"], ["a", "own"]),
        (["kid=openai/b", "openai/a"], ["a", "b"]),
        (["root=m,kid=codex"], ["named", "default"]),
    ],
)
def test_an_override_replaces_the_files_model(write, overrides, expected):
    team = load_team(write(TWO), env={}, models=overrides)
    assert [agent.choices[0].model.model for agent in team.agents.values()] == expected


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("kidd=m", "Did you mean `kid`"),
        ("opnai/x", "Did you mean `openai`"),
        ("", "missing"),
        ("a/\udcff", "text"),
    ],
)
def test_a_bad_override_is_blamed_on_the_flag(write, override, cause):
    with pytest.raises(BadInput, match=f"^--model: .*{cause}"):
        load_team(write(TWO), env={}, models=[override])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("provider: chatgpt, model: x", "Docker Agent's ChatGPT sign-in is not supported"),
        ("provider: bedrock, model: x, provider_opts: {role_arn: a}", "AWS `profile`"),
        ("provider: bedrock, model: x, provider_opts: {project: a}", "does not apply"),
        ("provider: openai, model: x, headers: {'a b': c}", "not the name of a header"),
        ('provider: openai, model: x, headers: {a: "b\\nc: d"}', "line break"),
        ("provider: openai, model: x, headers: {Content-Length: 1}", "Segue makes"),
        ("provider: openai, model: x, provider_opts: {thinking_display: loud}", "unknown display"),
        ("first_available: [m]", "cycle"),
        ("first_available: []", "is empty"),
        ("first_available: [opnai/x]", "Did you mean `openai`"),
        ("first_available: [openai/x], temperature: 1", "cannot go with"),
        ("provider: openai", "has no `model`"),
        ("provider: openai, model: x, routing: [a]", "routing by example, a Docker Agent feature"),
        ("provider: openai, model: '${env.OPENAI_API_KEY}'", "into the log"),
        ("provider: openai, model: x, provider_opts: {user: '${env.USER}'}", "not filled in"),
        ("provider: openai, model: x, provider_opts: {token_key: K}", "belongs beside"),
        ("provider: openai, model: x, context_size: 5", "under `provider_opts`"),
        ("provider: openai, model: x, base_url: 'localhost:80'", "starts with http"),
        ("provider: openai, model: x, cost: {input: 1}", "cost.output: missing"),
        ("provider: openai, model: x, max_tokens: 8k", "whole number"),
        ("provider: openai, model: x, thinking_budget: hihg", "Did you mean `high`"),
        ("provider: openai, model: x, compaction_model: nobody", "unknown model"),
    ],
)
def test_a_bad_model_is_refused_even_if_unused(refusal, solo, keys, cause):
    assert cause in refusal(solo(top=f"models: {{m: {{{keys}}}}}"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("provider: anthropic, presence_penalty: 1", "`presence_penalty` has no effect"),
        ("provider: openai, provider_opts: {top_k: 1}", "`top_k` is not sent"),
        ("provider: openai, task_budget: 64000", "`task_budget` has no effect"),
        ("provider: google, provider_opts: {google_search: true}", "lacks this feature of Docker Agent's"),
        ("provider: openai, title_model: openai/y", "lacks this feature of Docker Agent's"),
        ("provider: codex, provider_opts: {seed: 1}", "takes only"),
        ("provider: dmr, provider_opts: {runtime_flags: x}", "does not start the server"),
        ("provider: vllm, provider_opts: {contex_size: 1}", "Did you mean `context_size`"),
        ("provider: vllm, compaction_model: codex", "writes no summaries"),
        ("provider: ollama", "context_size"),
    ],
)
def test_a_setting_without_effect_gets_a_warning(check, solo, keys, cause):
    (warning,) = check(solo(top=f"models: {{m: {{model: x, {keys}}}}}")).warnings
    assert cause in warning

import json

import pytest

from orchestrator.config.load import load_checked, load_team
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
    assert load_checked(path, env={}).warnings == ()
    warnings = load_checked(path, env={}, models=["claude-code"]).warnings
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
        ("provider: amazon-bedrock, model: x", "not supported"),
        ("provider: openai", "has no `model`"),
        ("provider: openai, model: x, routing: [a]", "routing is not supported"),
        ("provider: openai, model: '${env.M}'", "not filled in"),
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
        ("provider: anthropic, temperature: 1", "`temperature` is not sent"),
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

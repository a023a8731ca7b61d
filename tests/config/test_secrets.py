import pytest

from orchestrator.agent_file.load import load_agent_file

DUMMY = "not-a-real-value"
SHAPED = "sk-" + "dummy0" * 5


def server(keys):
    return f"toolsets: [{{type: mcp, {keys}}}]"


def test_no_variables_value_reaches_the_team(write, solo):
    keys = "instruction: 'For ${env.WHO}', " + server(
        "remote: {url: 'https://a.test/?token=${env.T}', headers: {Authorization: 'Bearer ${env.T}'}}"
    )
    env = dict.fromkeys(("WHO", "T", "ANTHROPIC_API_KEY"), DUMMY)
    checked = load_agent_file(write(solo(keys, model="auto")), env=env)
    stored = checked.team.model_dump_json()
    assert DUMMY not in stored
    assert "Bearer ${env.T}" in stored
    assert checked.warnings == ()


@pytest.mark.parametrize(
    "keys",
    [
        f"remote: {{url: 'https://a.test', headers: {{Authorization: Bearer {DUMMY}}}}}",
        f"remote: {{url: 'https://a.test', headers: {{X-Api-Key: {DUMMY}}}}}",
        f"remote: {{url: 'https://a.test/mcp?api_key={DUMMY}'}}",
        f"command: c, env: {{AWS_SECRET_ACCESS_KEY: {DUMMY}}}",
        f"command: c, env: {{GITHUB_PAT: {DUMMY}}}",
        f"command: c, env: {{DB_PASSWORD: 'a$b{DUMMY}$'}}",
        f"command: c, env: {{TOKEN: '${{env.T || \"{DUMMY}\"}}'}}",
        f"command: c, env: {{DB: 'postgres://me:{DUMMY}@db/x'}}",
        f"command: c, env: {{ANYTHING: {SHAPED}}}",
        f"command: c, args: [--api-key, {DUMMY}]",
        f"command: c, args: [--token={DUMMY}]",
    ],
)
def test_a_literal_secret_gets_a_warning_that_does_not_repeat_it(check, solo, keys):
    (warning,) = check(solo(server(keys))).warnings
    assert "${env.NAME}" in warning
    assert DUMMY not in warning
    assert SHAPED not in warning


def test_ordinary_settings_are_not_taken_for_secrets(check, solo):
    keys = "command: c, args: [--token, $T, --max-tokens, 5], env: {PATH: /bin, MAX_TOKENS: 9, KEY: '${K}'}"
    assert check(solo(server(keys))).warnings == ()


@pytest.mark.parametrize(
    "keys",
    [
        f"token_key: {SHAPED}",
        f"token_key: gsk_{'dummy0' * 5}",
        f"token_key: {'dummy0' * 5}",
        f"api_key: {SHAPED}",
        f"provider_opts: {{api_key: {SHAPED}}}",
        "base_url: 'https://me:dummy0@a.test'",
    ],
)
def test_a_pasted_api_key_is_refused_and_not_repeated(refusal, solo, keys):
    assert "dummy0" not in refusal(solo(top=f"models: {{m: {{provider: vllm, model: x, {keys}}}}}"))


@pytest.mark.parametrize(
    "keys",
    [
        "instruction: '${env.ANTHROPIC_API_KEY}'",
        "commands: {env: 'Use $MINE'}",
        "toolsets: [{type: shell, instruction: '${env.MINE}'}]",
    ],
)
def test_an_api_key_cannot_be_written_into_a_prompt(refusal, solo, keys):
    top = "models: {m: {provider: vllm, model: x, token_key: MINE}}"
    assert "would put the API key" in refusal(solo(keys, top, "m"))


def test_another_secret_in_a_prompt_gets_a_warning(check, solo):
    (warning,) = check(solo("instruction: 'Use ${env.GITHUB_TOKEN}'")).warnings
    assert "GITHUB_TOKEN looks like a secret" in warning

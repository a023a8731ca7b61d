import pytest

from orchestrator.agent_file.load import load_agent_file
from orchestrator.model.errors import BadInput
from orchestrator.tools.definitions import with_secrets

REMOTE = "{type: mcp, remote: {url: 'https://%s.example/mcp', headers: {%s}}}"


@pytest.fixture
def toolsets(tmp_path):
    def load(*texts, more=""):
        file = tmp_path / "agent.yaml"
        file.write_text(f"agents: {{root: {{model: openai/gpt-5, toolsets: [{', '.join(texts)}]}}}}\n{more}")
        return load_agent_file(file).team.agents["root"].toolsets

    return load


@pytest.mark.parametrize(
    "toolset",
    [
        REMOTE % ("a", "Authorization: Bearer hunter2"),
        REMOTE % ("a", "X-Anything: hunter2"),
        REMOTE % ("a", "Authorization: \"${env.T || 'hunter2'}\""),
        "{type: mcp, remote: {url: 'https://a.example/?api_key=hunter2'}}",
        "{type: mcp, command: x, env: {DB_PWD: hunter2}}",
        "{type: mcp, command: x, env: {DB: 'postgres://me:hunter2@db/x'}}",
        "{type: mcp, command: x, env: {ACME: 0f9hunter2c41d7}}",
        "{type: mcp, command: x, args: [--token, hunter2]}",
        "{type: mcp, ref: shared}",
        "{type: shell, env: {TOKEN: hunter2}}",
        "{type: script, shell: {go: {cmd: go, env: {TOKEN: hunter2}}}}",
    ],
)
def test_a_literal_secret_is_not_in_the_team_and_is_read_again_for_use(toolsets, toolset):
    [stored] = toolsets(toolset, more="mcps: {shared: {command: x, env: {KEY: hunter2}}}")
    assert "hunter2" not in stored.model_dump_json()
    assert "hunter2" in with_secrets(stored).model_dump_json()


def test_variables_and_plain_settings_need_no_file(toolsets):
    remote = REMOTE % ("a", "Authorization: 'Bearer ${env.T}', Accept: text/plain")
    stored = toolsets(remote, "{type: shell, env: {MODE: fast, API_KEY: $K, PATH: '/opt/bin:$PATH'}}")
    assert [toolset.origin for toolset in stored] == [(), ()]


def test_a_new_secret_is_taken_up_but_never_another_servers(toolsets, tmp_path):
    [stored] = toolsets(REMOTE % ("a", "Key: one"))
    toolsets(REMOTE % ("a", "Key: two"))
    assert with_secrets(stored).headers == {"Key": "two"}
    toolsets(REMOTE % ("b", "Key: three"))
    with pytest.raises(BadInput, match="has changed"):
        with_secrets(stored)
    (tmp_path / "agent.yaml").unlink()
    with pytest.raises(BadInput, match="missing"):
        with_secrets(stored)

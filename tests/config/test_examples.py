import os
import re
from pathlib import Path

import pytest

from eventstore.codec import pack, unpack
from orchestrator.agent_file.load import load_agent_file
from orchestrator.config.settings import Settings, load_settings
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.tools.permissions import decide

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("SEGUE_CORPUS", ""), "agent-yaml")
corpus = pytest.mark.skipif(not os.environ.get("SEGUE_CORPUS"), reason="SEGUE_CORPUS is not set")


@pytest.mark.parametrize("name", ["coding-team", "long-research", "local-model", "pull-request"])
def test_an_example_is_clean_and_survives_storage(name):
    checked = load_agent_file(ROOT / "examples" / f"{name}.yaml")
    assert checked.warnings == ()
    assert Team.model_validate(unpack(pack(checked.team.model_dump(exclude_defaults=True)))) == checked.team


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "decision"),
    [
        ("coding-team", "edit_file", {"path": "src/a.py"}, "allow"),
        ("coding-team", "edit_file", {"path": "../a.py"}, "ask"),
        ("coding-team", "write_file", {"path": ".git/config"}, "deny"),
        ("coding-team", "read_file", {"path": ".env"}, "deny"),
        ("coding-team", "shell", {"cmd": "pytest && git push"}, "deny"),
        ("long-research", "write_file", {"path": "research/report.md"}, "allow"),
        ("pull-request", "shell", {"cmd": "pytest && gh pr merge 42"}, "deny"),
        ("long-research", "write_file", {"path": "README.md"}, "ask"),
    ],
)
def test_the_examples_rules_do_what_their_comments_say(name, tool, arguments, decision):
    rules = load_agent_file(ROOT / "examples" / f"{name}.yaml").team.permissions
    assert decide(tool, arguments, [rules], cwd=Path("/project")).decision == decision


def test_the_manuals_samples_are_valid(check, tmp_path):
    page = (ROOT / "docs/agent-files.md").read_text()
    samples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert samples
    assert all(check(sample).warnings == () for sample in samples)
    (settings,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "settings.toml").write_text(settings)
    assert load_settings(tmp_path) == Settings()


@corpus
@pytest.mark.parametrize(("month", "count", "least"), [("2026-03", 84, 71), ("2026-07", 163, 136)])
def test_docker_agents_examples_pass_or_name_what_is_unsupported(month, count, least):
    files = sorted((CORPUS / month).rglob("*.yaml"))
    refused = []
    for path in files:
        try:
            load_agent_file(path)
        except BadInput as error:
            refused.append(path)
            assert all("not supported" in line for line in str(error).splitlines())
    assert len(files) == count
    assert len(files) - len(refused) >= least


@corpus
def test_docker_agents_later_examples_pass():
    checked = {path.stem: load_agent_file(path) for path in (CORPUS / "later").glob("*.yaml")}
    assert [each.warnings for each in checked.values()] == [()] * 4
    agents = checked["compaction_model"].team.agents.values()
    assert {agent.choices[0].summariser.model for agent in agents} == {"claude-haiku-4-5"}

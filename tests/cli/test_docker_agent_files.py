"""Docker Agent's own example files, changed only in where their models are."""

import os
import re
from pathlib import Path

import pytest
import yaml

from orchestrator.agent_file.load import load_agent_file
from orchestrator.model.errors import BadInput
from orchestrator.transport.local import Local
from orchestrator.verbs.run import sessions
from tests.fake_model import FakeModel, use
from tests.harness import KEY_NAME, agent_file
from tests.runtime.world import SUMMARY, is_summary

pytestmark = pytest.mark.skipif(not os.environ.get("SEGUE_CORPUS"), reason="SEGUE_CORPUS is not set")
CORPUS = Path(os.environ.get("SEGUE_CORPUS", ""), "agent-yaml")


def with_endpoint(name, model, tmp_path):
    document = yaml.safe_load((CORPUS / "later" / name).read_text())
    models = document.setdefault("models", {})
    for agent in document["agents"].values():
        if agent["model"] not in models:
            models["inline"], agent["model"] = {"model": agent["model"].partition("/")[2]}, "inline"
    for entry in models.values():
        entry |= {"provider": "anthropic", "base_url": model.url, "token_key": KEY_NAME}
    (tmp_path / name).write_text(yaml.safe_dump(document))
    return tmp_path / name


def replayed(segue, *sessions):
    for session in sessions:
        segue("replay", session, "--verify")
        for number in range(1, segue.json("show", session)["requests"] + 1):
            yield segue("replay", session, "--request", number, text=False).stdout


def test_the_threshold_example_delegates_and_has_its_sub_agent_compacted(segue, tmp_path):
    steps = iter(
        [use("transfer_task", agent="archivist", task="Recite."), "A long record. " * 2000, "Filed."]
    )
    with FakeModel(lambda request: SUMMARY if is_summary(request) else next(steps), thinking=True) as model:
        root = segue.json("run", with_endpoint("compaction_threshold.yaml", model, tmp_path), "Archive it.")[
            "session"
        ]
        [child] = [each["session"] for each in segue.json("ls") if each["parent"] == root]
        done = segue.json("compact", child)
    assert done["tokens_after"] < done["tokens_before"] and segue.json("context", child)["threshold"] == 0.8
    assert model.requests[-1].model == "claude-haiku-4-5" and not model.refused
    assert sorted(replayed(segue, root, child)) == sorted(request.body for request in model.requests)


def test_the_result_limit_example_runs_commands_in_this_repository(segue, tmp_path):
    script = [use("shell", cmd="cat orchestrator/session/*.py"), use("shell", cmd="ls"), "Seen."]
    with FakeModel(script) as model:
        file = with_endpoint("max_tool_result_tokens.yaml", model, tmp_path)
        session = segue.json("run", file, "Look around.", "--yolo", "--cwd", Path(__file__).parents[2])[
            "session"
        ]
    limit = load_agent_file(file).team.agents["root"].max_tool_result_tokens
    clipped, listed = (request.results[0].text for request in model.requests[1:])
    assert limit * 2 < len(clipped) <= limit * 4 and "recall" in clipped and "pyproject.toml" in listed
    assert list(replayed(segue, session)) == [request.body for request in model.requests]


@pytest.mark.long
def test_every_valid_example_completes_a_turn(segue, tmp_path):
    """The servers that a file names are swapped for ones that are not there, and its hooks for `true`."""

    def here(original):
        # Ollama's models do not run without a window, and a cloud's would look for its credentials.
        window = original.context_size or (32_000 if original.provider == "ollama" else None)
        moved = {"base_url": model.url + "/v1", "token_key": KEY_NAME, "cloud": None, "context_size": window}
        return stand_in if original.external else original.model_copy(update=moved)

    def nowhere(toolset):
        gone = {"url": toolset.url and f"{model.url}/nothing", "command": ("no-such-server",), "origin": ()}
        return toolset.model_copy(update=gone) if toolset.type in ("mcp", "openapi") else toolset

    def local(agent):
        choices = [
            c.model_copy(update={"model": here(c.model), "summariser": here(c.summariser)})
            for c in agent.choices
        ]
        hooks = [hook.model_copy(update={"command": "true", "working_dir": None}) for hook in agent.hooks]
        toolsets = tuple(map(nowhere, agent.toolsets))
        return agent.model_copy(
            update={"choices": tuple(choices), "hooks": tuple(hooks), "toolsets": toolsets}
        )

    outcomes = {}
    with FakeModel(lambda _: "{}") as model:
        stand_in = load_agent_file(agent_file(tmp_path, model)).team.agents["root"].choices[0].model
        for path in sorted(CORPUS.rglob("*.yaml")):
            try:
                team = load_agent_file(path).team
            except BadInput:
                continue
            team = team.model_copy(
                update={"agents": {name: local(agent) for name, agent in team.agents.items()}}
            )
            env, before = (
                dict.fromkeys(re.findall(r"env\.(\w+)", path.read_text()), "set") | segue.env,
                model.count,
            )
            result = Local(segue.home, env).call(
                sessions.Start(team=team, prompt="Hello.", cwd=tmp_path, tab=False)
            )
            ended = result.outcome == "done" or "did not fit the output schema" in result.reason
            outcomes[str(path.relative_to(CORPUS))] = (model.count > before and ended) or result
    assert {name: result for name, result in outcomes.items() if result is not True} == {}
    assert model.refused == [] and len(outcomes) >= 71 + 136

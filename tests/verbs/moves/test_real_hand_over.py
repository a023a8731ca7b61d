"""The real Claude Code and Codex each go on with what the other began, through the `segue` command."""

import pytest

from orchestrator.transcripts.native import FORMATS as NATIVE
from tests.fake_model import FakeModel
from tests.harness import KEY_NAME
from tests.transcripts.real_agents import Agent, environment, needs_agents
from tests.transcripts.test_real_agents import script
from tests.verbs.moves.scenes import view

pytestmark = needs_agents


@pytest.mark.parametrize(("first", "second"), [NATIVE, NATIVE[::-1]])
def test_an_agent_resumes_the_other_s_session_and_only_its_part_comes_back(segue, tmp_path, first, second):
    env = {"HOME": str(tmp_path / "home"), KEY_NAME: None}
    with FakeModel(script, window=1_000_000) as model:
        agents = environment(tmp_path / "home", model.url)
        Agent(first, tmp_path, agents).start("Run echo for the first agent.")
        calls = len(model.requests)
        [found] = segue.json("import", env=env)
        session = segue.json("import", found["path"], env=env)["session"]
        moved = segue.json("transfer", session, "--to", second, env=env)
        assert len(model.requests) == calls
        Agent(second, tmp_path, agents).resume(moved["resume"], "What next?")
    request, before = model.requests[-1], view(segue, session)
    order = ["Run echo for the first agent.", "pendulum", "It printed.", "What next?"]
    assert sorted(order, key=request.text.index) == order and not model.refused

    assert segue.json("import", moved["path"], env=env)["session"] == session
    after = view(segue, session)
    new = [line for line in after[len(before) :] if not line.startswith("notice:")]
    assert after[: len(before)] == before and new == ["imported: What next?", "reply: Carrying on."]

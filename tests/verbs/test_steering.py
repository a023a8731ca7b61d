import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import BadInput
from orchestrator.verbs.run.approvals import Answer, ListApprovals
from orchestrator.verbs.run.models import SwitchModel
from orchestrator.verbs.run.queued_messages import ListQueued, Withdraw
from orchestrator.verbs.run.sessions import Send, Start
from tests.fake_model import FakeModel, use
from tests.harness import agent_file, model_entry


def test_a_waiting_session_lists_and_gives_back_its_messages_and_switches_model(local, tmp_path):
    command = "true " + "x" * 110_000
    with FakeModel([use("shell", cmd=command)]) as first, FakeModel(["From the second."]) as second:
        models = {"main": model_entry(first), "other": model_entry(second, model="second")}
        file = agent_file(tmp_path, first, toolsets=[{"type": "shell"}], top={"models": models})
        session = local.call(Start(team=load_team(file, env=local.env), prompt="Go.", cwd=tmp_path)).session
        assert command in local.call(ListApprovals(session=session))[0].arguments
        with pytest.raises(BadInput, match="unknown model"):
            local.call(SwitchModel(session=session, model="othr"))
        switched = local.call(SwitchModel(session=session, model="other"))
        assert (switched.model, switched.queued) == ("anthropic/second", True)
        for text in ("One.", "Two."):
            local.call(Send(session=session, text=text, detach=True))
        assert [each.text for each in local.call(ListQueued(session=session))] == ["One.", "Two."]
        assert local.call(Withdraw(session=session)).text == "Two."
        assert local.call(Answer(request=session, approved=False)).reply == "From the second."
        with pytest.raises(BadInput, match="No such message"):
            local.call(Withdraw(session=session))
    assert second.requests[0].last_text == "One."
    file.unlink()
    assert local.call(SwitchModel(session=session, model="openai/gpt-x")).model == "openai/gpt-x"
    assert local.connection.archive.info(session).model == "openai/gpt-x"

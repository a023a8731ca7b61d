import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import BadInput
from orchestrator.verbs.run.approvals import Answer, ListApprovals, ListRules, Revoke
from orchestrator.verbs.run.models import SwitchModel
from orchestrator.verbs.run.queued_messages import ListQueued, Withdraw
from orchestrator.verbs.run.sessions import ChangeAndSend, Send, Start
from tests.fake_model import FakeModel, use
from tests.harness import agent_file, model_entry


def test_a_waiting_session_lists_and_gives_back_its_messages_and_switches_model(local, tmp_path):
    command = "true " + "x" * 110_000
    with FakeModel([use("shell", cmd=command)]) as first, FakeModel(["From the second."]) as second:
        models = {"main": model_entry(first), "other": model_entry(second, model="second")}
        file = agent_file(tmp_path, first, toolsets=[{"type": "shell"}], top={"models": models})
        session = local.call(Start(team=load_team(file, env=local.env), prompt="Go.", cwd=tmp_path)).session
        assert command in local.call(ListApprovals(session=session))[0].arguments
        for wrong, cause in [("othr", "unknown model"), ("opnai/x", "`openai`"), ("a/\a", "printable")]:
            with pytest.raises(BadInput, match=f"^The model was not switched: .*{cause}") as refusal:
                local.call(SwitchModel(session=session, model=wrong))
            assert "--model" not in str(refusal.value)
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
    with pytest.raises(BadInput, match=r"`auto` found no key\..* or name a model\.$"):
        local.call(SwitchModel(session=session, model="auto"))
    assert local.call(SwitchModel(session=session, model="openai/gpt-x")).model == "openai/gpt-x"
    assert local.connection.archive.info(session).model == "openai/gpt-x"


def test_revoking_again_under_one_id_gives_the_same_reply_and_spares_newer_rules(local, tmp_path):
    script = [use("shell", cmd="touch a"), use("shell", cmd="mkdir b"), use("shell", cmd="touch a"), "Done."]
    with FakeModel(script) as model:
        team = load_team(agent_file(tmp_path, model, toolsets=[{"type": "shell"}]), env=local.env)
        session = local.call(Start(team=team, prompt="Go.", cwd=tmp_path)).session
        local.call(Answer(request=session, always=True))
        [first] = local.call(ListRules(session=session))
        one, every = Revoke(id="one", rule=first.id), Revoke(id="every", rule=session)
        assert local.call(one) == local.call(one) == [first]
        for _ in range(2):
            local.call(Answer(request=session, always=True))
    held = local.call(ListRules(session=session))
    assert len(held) == 2 and local.call(every) == held and local.call(ListRules(session=session)) == []
    with FakeModel([use("shell", cmd="touch a"), "Done."]) as model:
        team = load_team(agent_file(tmp_path, model, toolsets=[{"type": "shell"}]), env=local.env)
        local.call(ChangeAndSend(session=session, text="Again.", team=team))
        local.call(Answer(request=session, always=True))
    [newer] = local.call(ListRules(session=session))
    assert local.call(every) == held and local.call(one) == [first]
    assert local.call(ListRules(session=session)) == [newer]
    with pytest.raises(BadInput, match="other input"):
        local.call(Revoke(id="one", rule=session))


def test_withdrawing_again_under_one_id_gives_the_same_message_and_spares_the_others(local, tmp_path):
    with FakeModel([use("shell", cmd="touch a")]) as model:
        team = load_team(agent_file(tmp_path, model, toolsets=[{"type": "shell"}]), env=local.env)
        session = local.call(Start(team=team, prompt="Go.", cwd=tmp_path)).session
    for text in ("One.", "Two.", "Three."):
        local.call(Send(session=session, text=text, detach=True))
    one, two, three = local.call(ListQueued(session=session))
    latest, named = Withdraw(id="a", session=session), Withdraw(id="b", session=session, message=one.id[:12])
    assert (local.call(latest), local.call(named)) == (three, one)
    repeats = [local.call(latest), local.call(named)]
    assert [(it.id, it.text) for it in repeats] == [(three.id, ""), (one.id, "")]  # The texts are erased.
    assert local.call(ListQueued(session=session)) == [two]
    assert local.call(Withdraw(session=session)) == two
    assert local.call(latest).id == three.id
    with pytest.raises(BadInput, match="other input"):
        local.call(Withdraw(id="a", session=session, message=two.id))

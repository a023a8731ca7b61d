import pytest

import segue
from segue.testing import ScriptedModel, call
from tests.fake_model import FakeModel, error, use
from tests.harness import agent_file, model_entry

SECRET = "tr0ub4dor-and-3"


def test_a_secret_variable_that_a_program_copies_into_a_toolset_is_used_and_not_stored(place, tmp_path):
    settings = {"AUTH": f"Bearer {SECRET}", "WORD": "postgres", "ENGINE": "postgres 18"}
    model = ScriptedModel([call("shell", cmd='echo "$AUTH/$WORD/$ENGINE" > seen'), "Done."])
    agent = segue.Agent("a", model=model, toolsets=[{"type": "shell", "env": settings}])
    env = place.env | {"SHOP_TOKEN": SECRET, "DB_PASSWORD": "postgres"}
    with segue.Client(place.home, env=env, in_process=True) as client:
        session = client.run(agent, "Go", cwd=tmp_path, yolo=True).session
        stored = repr([event.data for event in client.events(session, follow=False)])
    assert (tmp_path / "seen").read_text() == f"Bearer {SECRET}/postgres/postgres 18\n"
    assert SECRET not in stored and "Bearer ${env.SHOP_TOKEN}" in stored


def on_disk(home):
    return b"".join(it.read_bytes() for it in home.glob("*.db*"))


def with_secrets(model, value):
    return {
        "toolsets": [{"type": "shell", "env": {"DB_PASS": f"tool-{value}"}}],
        "hooks": {
            "user_prompt_submit": [{"type": "command", "command": f"echo 'token=hook-{value}' >>hooked"}]
        },
    }, model_entry(model, headers={"X-Proxy-Token": f"header-{value}"})


def agent_with(model, value):
    keys, entry = with_secrets(model, value)
    return segue.Agent("a", model=segue.Model(**entry), **keys)


def test_literal_secrets_reach_only_their_own_settings_and_are_not_stored(place, client, tmp_path):
    other = {"type": "shell", "env": {"DB_PASS": "Heron55"}}
    with FakeModel([use("shell", cmd="env | tee seen"), "Done.", error(401, "Bad: header-Otter77")]) as model:
        client.run(segue.Agent("b", model=ScriptedModel(["Hi."]), toolsets=[other]), "Go")
        session = client.run(agent := agent_with(model, "Otter77"), "Go", yolo=True).session
        assert client.rerun(session, agent=agent).same
        refused = client.send(session, "More")
        assert refused.status == "waiting" and "Bad: " in refused.reason and "Otter" not in refused.reason
    seen = [
        line for line in (tmp_path / "seen").read_text().splitlines() if "Otter" in line or "Heron" in line
    ]
    assert seen == ["DB_PASS=tool-Otter77"] and model.requests[0].headers["x-proxy-token"] == "header-Otter77"
    assert (tmp_path / "hooked").read_text() == "token=hook-Otter77\n" * 2
    stored = repr([event.data for event in client.events(session, follow=False)])
    assert "Otter" not in stored and b"Otter" not in on_disk(place.home) + model.requests[1].body


def test_another_program_goes_on_once_it_has_the_agent(place, tmp_path):
    with FakeModel([use("shell", cmd="echo $DB_PASS >seen"), "Done."]) as model:
        with segue.Client(place.home, env=place.env, in_process=True) as first:
            session = first.run(agent_with(model, "Otter77"), "Go", sandbox=False).session
        with segue.Client(place.home, env=place.env, in_process=True) as second:
            second.approve(second.approvals(session)[0].id)
            assert "X_PROXY_TOKEN" in second.wait(session).reason
            assert second.wait(session, agent=agent_with(model, "Otter77")).reply == "Done."
    assert (tmp_path / "seen").read_text() == "tool-Otter77\n"


@pytest.mark.filterwarnings("ignore:.*looks like a secret")
def test_a_file_s_secrets_are_read_from_it_again(place, tmp_path):
    with FakeModel(["One.", "Two."]) as model:
        keys, entry = with_secrets(model, "Otter77")
        file = agent_file(tmp_path, model, top={"models": {"main": entry}}, **keys)
        with segue.Client(place.home, env=place.env, in_process=True) as first:
            session = first.run(file, "Go").session
        with segue.Client(place.home, env=place.env, in_process=True) as second:
            assert second.send(session, "More").reply == "Two." and second.rerun(session).same
        file.unlink()
        with segue.Client(place.home, env=place.env, in_process=True) as third:
            assert "spells out a secret" in third.send(session, "More").reason
    assert [it.headers["x-proxy-token"] for it in model.requests] == ["header-Otter77"] * 2
    assert (tmp_path / "hooked").read_text() == "token=hook-Otter77\n" * 2
    assert b"Otter" not in on_disk(place.home)

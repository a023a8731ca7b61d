import segue
from segue.testing import ScriptedModel, call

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

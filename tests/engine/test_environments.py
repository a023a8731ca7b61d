"""Whose environment a session's tools get."""

import pytest

from tests.fake_model import FakeModel, use
from tests.harness import agent_file


@pytest.mark.parametrize(("restart", "expected"), [(False, "the starter"), (True, "the approver")])
def test_an_approver_lends_an_environment_only_if_the_engine_has_lost_the_sessions(
    own_segue, tmp_path, restart, expected
):
    with FakeModel([use("shell", cmd="echo $WHO"), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = own_segue.json("run", file, "Go.", env={"WHO": "the starter"}, code=3)["session"]
        if restart:
            own_segue("down")
            own_segue("up", env={"WHO": "a stranger"})
        own_segue("approve", session, env={"WHO": "the approver"})
    assert model.requests[1].results[0].text.splitlines()[0] == expected

"""Whose environment a session's tools get."""

import pytest

from tests.fake_model import FakeModel, use
from tests.harness import agent_file


@pytest.mark.parametrize(
    ("restart", "approver", "expected"),
    [
        (False, "the approver", "the starter"),
        (True, "the starter", "the starter"),
        (True, "the approver", "Not run: it uses a variable that has no value now."),
    ],
)
def test_an_approver_only_brings_back_the_values_that_the_session_had(
    own_segue, tmp_path, restart, approver, expected
):
    with FakeModel([use("shell", cmd="echo $WHO"), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = own_segue.json("run", file, "Go.", env={"WHO": "the starter"}, code=3)["session"]
        if restart:
            own_segue("down")
            own_segue("up", env={"WHO": "a stranger"})
        own_segue("approve", session, env={"WHO": approver})
    assert model.requests[1].results[0].text.splitlines()[0] == expected

"""Which sessions `segue eval --from-label` takes as its tasks. No engine runs."""

import pytest

from orchestrator.model.trial import Snapshot, Trial
from orchestrator.session import commands as c
from tests.harness import agent_file
from tests.queries.scene import Scene


@pytest.fixture
def scene(tmp_path, monkeypatch, capsysbinary):
    made = Scene(tmp_path, monkeypatch, capsysbinary)
    yield made
    made.close()


def test_a_queued_session_or_trial_with_the_label_is_left_out(scene, tmp_path):
    scene.serve(["Done."])
    setup = scene.state(scene.run(setup={"labels": {"set": "a"}})).setup
    trial = setup.model_copy(update={"trial": Trial(files=Snapshot(origin=setup.cwd))})
    queued = {"0" * 12: setup, "1" * 12: trial}
    with scene.writer.transaction():
        scene.writer.enqueue([c.COMMANDS.envelope(id, id, c.Start(setup=it)) for id, it in queued.items()])
    options = "--from-label", "set=a", "--rubric", "It is polite.", "--dry-run"
    found = scene.json("eval", agent_file(tmp_path, scene.model), *options)
    assert "1 of 1" in found["estimate"]
    [warning] = found["warnings"]
    assert warning.startswith(f"Session {'0' * 12} is left out.")

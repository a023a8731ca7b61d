import pytest

from tests.eventstore.samples import read_only_copy


@pytest.mark.sqlite
def test_commands_that_only_read_work_on_a_read_only_state_directory(scene, monkeypatch):
    monkeypatch.setattr("orchestrator.queries.search.BACKLOG", 0)
    session = scene.reading("plum")
    commands = [
        ("ls",),
        ("search", "plum"),
        ("approvals",),
        *((name, session) for name in ("log", "show", "cost", "context")),
        ("why", session, "plum"),
        ("replay", session, "--verify"),
        ("replay", session, "--request", 2),
    ]
    expected = [scene.cli(*command) for command in commands]
    scene.writer.scrub()
    with read_only_copy([scene.home / "segue.db"]) as folder:
        monkeypatch.setenv("SEGUE_HOME", str(folder))
        assert [scene.cli(*command) for command in commands] == expected

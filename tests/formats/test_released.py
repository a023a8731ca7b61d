"""What each released format stored still opens, whole. The numbered folders are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from eventstore.opening import open_writer
from eventstore.sqlite.database import FORMAT
from orchestrator.queries.archive import Archive
from orchestrator.queries.verify import verify
from orchestrator.system.home import database
from tests.fake_model import FakeModel
from tests.formats import reading
from tests.harness import KEY, KEY_NAME, agent_file, model_entry

HERE = Path(__file__).parent
KINDS = {1: 41, 2: 58}
"""How many kinds of event each format had when it was frozen."""


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, own_segue):
    """Restores that format's backup into `own_segue`, and gives what was read from it then."""
    own_segue.home.mkdir(mode=0o700)
    shutil.copy(HERE / str(request.param) / "segue.db", database(own_segue.home))
    expected = json.loads((HERE / str(request.param) / "expected.json").read_text(encoding="utf-8"))
    kinds = {kind for stream in expected["streams"].values() for event in stream["events"] for kind in event}
    assert len(kinds) == KINDS[request.param]
    return expected


def as_then(now, then):
    """`now` without the keys that later releases added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_then, now, then))
    return now


def test_events_views_and_requests_read_as_they_did(frozen, own_segue):
    open_writer(database(own_segue.home)).close()
    now = {"streams": reading.streams(own_segue.home), "sessions": reading.sessions(own_segue.home)}
    assert as_then(now, frozen) == frozen
    reader = Archive(own_segue.home).reader
    for session, then in frozen["sessions"].items():
        assert verify(reader, session).requests == len(then["requests"])


def test_old_sessions_go_on(frozen, own_segue, tmp_path):
    assert "engine is not running" in own_segue("ls").stderr
    # The stored agent files name a server that is gone. Without their key, nothing is sent there.
    own_segue.env = {name: value for name, value in own_segue.env.items() if name != KEY_NAME}
    own_segue.env["NEW_KEY"] = KEY
    with FakeModel(lambda _: "Still here.") as model:
        file = agent_file(tmp_path, model, top={"models": {"main": model_entry(model, token_key="NEW_KEY")}})
        for title, remembered in (("prices", "Never change PRICE_7."), ("cut off", "waits in the inbox")):
            done = own_segue("send", title, "Hello again.", "--agent-file", file, "--cwd", tmp_path)
            assert "Still here." in done.stdout
            assert remembered in model.requests[-1].text
            own_segue("replay", title, "--verify")
    assert not model.refused
    assert own_segue("ls").stderr in ("", "--batch ID lists a batch's tasks.\n")
    assert own_segue.json("tab", "reopen")

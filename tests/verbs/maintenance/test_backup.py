import shutil
from pathlib import Path

import pytest

from eventstore.opening import open_reader
from orchestrator.queries import listing
from orchestrator.queries.archive import Archive
from orchestrator.queries.verify import verify
from orchestrator.transport.local import Local
from orchestrator.verbs.admin.maintenance import BackUp
from tests.fake_model import use
from tests.queries.scene import FILES, filler


def test_every_backup_made_during_a_run_verifies(scene):
    (scene.cwd / "a").write_text(filler("a", 900))
    scene.serve([use("read_file", path="a"), use("list_directory", path="."), "Done."])
    session, copies = scene.begin(toolsets=FILES, max_tool_result_tokens=500), {}

    def copy():
        if (seq := scene.writer.head(session).seq) not in copies:
            copies[seq] = Local(scene.archive.home, {}).call(BackUp(path=scene.cwd / f"{seq}.db"))

    scene.settle(each_tick=copy)
    assert len(copies) > 4
    for seq, made in copies.items():
        assert made.damage is None and verify(open_reader(Path(made.path)), session).events == seq


def test_a_backup_is_private_and_never_overwrites(scene):
    scene.reading("a")
    target = scene.cwd / "it's 备份 ?.db"
    assert scene.json("backup", target)["sessions"] == 1 and target.stat().st_mode & 0o777 == 0o600
    before = target.read_bytes()
    (scene.cwd / "link").symlink_to("nowhere")
    for taken in (target, scene.cwd / "link"):
        assert "never overwrites" in scene.cli("backup", taken, code=2)
    assert "Nothing can be written" in scene.cli("backup", scene.cwd / "no" / "a.db", code=2)
    assert "outside" in scene.cli("backup", scene.home / "search.db", code=2)
    assert target.read_bytes() == before and len(list(scene.cwd.iterdir())) == 3
    assert Path(scene.json("backup", scene.cwd)["path"]).parent == scene.cwd


@pytest.mark.parametrize(
    "damage",
    ["UPDATE events SET at = 0 WHERE seq = 3", "DELETE FROM events WHERE seq = 3", "DELETE FROM blobs"],
)
def test_a_damaged_store_is_copied_and_said_to_be_damaged(scene, damage):
    session = scene.reading(filler("a", 900), max_tool_result_tokens=500)
    scene.sql(damage)
    assert session in scene.cli("backup", scene.cwd / "copy.db", code=1)
    assert open_reader(scene.cwd / "copy.db").streams() == [session]


def test_a_dropped_listing_is_stood_in_for_and_rebuilt(scene):
    session = scene.reading("plum", setup={"title": "orchard"})
    before = scene.json("ls")
    scene.sql("DROP TABLE cards")
    assert scene.json("ls") == before and scene.json("replay", "orchard", "--verify")["ok"]
    assert scene.json("search", "plum")[0]["title"] == "orchard"
    (restored := scene.cwd / "restored").mkdir()
    shutil.copy(scene.json("backup", scene.cwd)["path"], restored / "segue.db")
    assert Archive(restored).resolve("orchard") == session
    assert listing.rebuild(scene.writer) == 1 and scene.writer.has_listing() and scene.json("ls") == before


def test_a_client_that_stood_in_for_the_listing_goes_back_to_the_real_one(scene):
    session = scene.reading("plum")
    scene.sql("DROP TABLE cards")
    waiting = Archive(scene.home)
    before = waiting.info(session).seq
    listing.rebuild(scene.writer)
    scene.send(session, "More.")
    assert waiting.info(session).seq > before

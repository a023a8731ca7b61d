"""Finding sessions by label, status and age, with and without the index."""

import random
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest

from eventstore.opening import open_writer
from eventstore.records import Commit, StoredEvent
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import STATUSES, SessionFilter
from orchestrator.model.listing import Info
from orchestrator.queries import listing
from orchestrator.queries.archive import Archive
from orchestrator.queries.owned_archive import OwnedArchive
from orchestrator.session import commands as c
from tests.fake_model import use

DAY = 86_400


def store(writer, infos):
    with writer.transaction():
        for info in infos:
            taken = writer.activate(info.session)
            event = StoredEvent((seq := len(taken.events)) + 1, "note", 1, info.updated, b"\x80")
            writer.commit(Commit(info.session, taken.epoch, seq, events=[event], listing_row=info.row()))


def made_up(chance, session):
    labels = {key: chance.choice(values) for key, values in (("user", "abc"), ("plan", "xy"))}
    return Info(
        session,
        labels=dict(chance.sample(sorted(labels.items()), chance.randrange(3))),
        status=chance.choice(STATUSES),
        owner=chance.choice(["one", "two", None]),
        updated=time.time() // DAY * DAY - chance.randrange(1, 8) * DAY,
    )


def paged(archive, wanted, limit):
    rows, cursor = archive.page(wanted, limit)
    while cursor:
        older, cursor = archive.page(wanted, limit, cursor)
        assert 0 < len(older) <= limit
        rows = older + rows
    return [info.session for _, info in rows]


@pytest.mark.parametrize("indexed", [1, 0.5])
def test_pages_hold_each_match_once_however_the_sessions_changed(scene, monkeypatch, indexed):
    monkeypatch.setattr("eventstore.terms._MANY", 15)
    chance = random.Random(1)
    names = [f"{chance.getrandbits(48):012x}" for _ in range(60)]
    store(scene.writer, [made_up(chance, name) for name in names])
    store(scene.writer, infos := [made_up(chance, name) for name in names])
    with scene.writer.transaction():
        for name in (parked := names[::9]):
            scene.writer.park(name, "It crashed.")
        for name in chance.sample(names, int(60 * (1 - indexed))):
            scene.sql("UPDATE cards SET terms = NULL WHERE stream = ?1", name)
    sizes = set()
    for _ in range(60):
        labels, status = made_up(chance, "").labels, chance.choice([None, None, *STATUSES])
        older, owner = chance.choice([None, 4 * DAY]), chance.choice([None, "one"])
        expected = [
            it.session
            for it in (sorted(infos, key=lambda it: (it.updated, it.session)) if older else infos)
            if labels.items() <= it.labels.items()
            and status in (None, "failed" if it.session in parked else it.status)
            and owner in (None, it.owner)
            and it.updated < time.time() - (older or 0)
        ]
        archive = OwnedArchive(scene.archive, owner) if owner else scene.archive
        found = paged(archive, SessionFilter(labels, status, older), chance.choice([1, 3, 100]))
        # A running session ranks as the oldest.
        assert sorted(found) == sorted(expected) and (
            found == expected or (older and status in (None, "running"))
        )
        sizes.add(len(found))
    assert len(sizes) > 8


def test_a_cursor_outlives_its_session_and_a_rebuild(scene):
    scene.serve(lambda _: "Done.")
    first, second, third = (scene.run(setup={"labels": {"user": "a"}}) for _ in range(3))
    wanted = SessionFilter({"user": "a"})
    [(_, newest)], cursor = scene.archive.page(wanted, 1)
    with scene.writer.transaction():
        scene.writer.erase([third])
    listing.rebuild(scene.writer)
    assert newest.session == third
    assert [it.session for _, it in scene.archive.page(wanted, 5, cursor)[0]] == [first, second]
    for bad, other in ((cursor, SessionFilter(older_than=1)), ("", wanted), ("snan_" + first, wanted)):
        with pytest.raises(BadInput, match="cursor"):
            scene.archive.page(other, 1, bad)


def test_a_queued_session_and_a_waiting_sub_agent_are_found(scene):
    scene.serve([use("transfer_task", agent="helper", task="Go."), use("shell", cmd="true")])
    setup, helper = {"yolo": False, "labels": {"user": "a"}}, {"toolsets": [{"type": "shell"}]}
    parent = scene.run(sub_agents=["helper"], agents={"helper": helper}, setup=setup)
    [child] = scene.state(parent).family.children
    with scene.writer.transaction():
        start = c.Start(setup=scene.state(parent).setup)
        scene.writer.enqueue([c.COMMANDS.envelope("1", queued := "0" * 12, start)])
    assert [it["session"] for it in scene.json("ls", "--status", "waiting")] == [child]
    assert paged(scene.archive, SessionFilter({"user": "a"}), 1) == [parent, child, queued]
    assert [it["labels"] for it in scene.json("ls", "--label", "user=a")] == [{"user": "a"}] * 3
    assert "No session matches" in scene.cli("ls", "--older-than", "1d")
    for option, value in (("--older-than", "30"), ("--status", "done"), ("--label", "user")):
        assert value in scene.cli("ls", option, value, code=2)


def test_a_step_leaves_the_index_alone(scene, monkeypatch):
    written = []
    monkeypatch.setattr("eventstore.terms.replace", lambda *given: written.append(given))
    scene.reading(*"abcdefgh")
    assert len(written) == 2  # The turn began, and it ended.


def test_a_lost_listing_is_filtered_too(scene):
    session = scene.reading(setup={"labels": {"user": "a"}})
    scene.reading()
    scene.sql("DROP TABLE cards")
    assert [it["session"] for it in scene.json("ls", "--label", "user=a")] == [session]
    listing.rebuild(scene.writer)
    assert [it["session"] for it in scene.json("ls", "--label", "user=a")] == [session]


@pytest.mark.sqlite
@pytest.mark.parametrize("release", ["1", "2"])
def test_a_released_store_is_filtered_when_only_read_and_then_gets_the_index(tmp_path, release):
    file = Path(shutil.copy(Path(__file__).parents[1] / "formats" / release / "segue.db", tmp_path))
    before, wanted = file.read_bytes(), SessionFilter(status="idle")
    idle = {info.session for _, info in Archive(tmp_path).tree() if info.status == "idle"}
    found = paged(Archive(tmp_path), wanted, 2)
    assert len(idle) > 2 and set(found) == idle and file.read_bytes() == before
    with closing(open_writer(file)) as writer, writer.transaction():
        for session, row in listing.unindexed_rows(writer).items():
            writer.restore_row(session, row)
        assert not writer.unindexed() and len(writer.find(wanted.terms())) >= len(idle)
    assert paged(Archive(tmp_path), wanted, 2) == found

import asyncio

import pytest

from eventstore.errors import Stale
from eventstore.opening import open_reader
from eventstore.records import Commit
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.queries.purge import perform
from orchestrator.queries.purge_plan import plan
from orchestrator.queries.search import search, update_index
from orchestrator.queries.verify import verify
from orchestrator.session import commands as c
from orchestrator.system.home import database
from tests.fake_model import use
from tests.queries.scene import filler
from tests.verbs.maintenance.traces import files_with

SECRET = "zanzibar-4471"


def purged(scene, session, **options):
    planned = plan(scene.archive.reader, session, **options)
    perform(scene.writer, planned.sessions, scene.home)
    return planned


def delegating(scene):
    scene.serve([use("transfer_task", agent="helper", task="Count."), f"{SECRET} counted.", "Done."])
    parent = scene.run(sub_agents=["helper"], agents={"helper": {}})
    return parent, *scene.state(parent).family.children


@pytest.mark.sqlite
def test_no_byte_of_the_text_is_left_and_shared_blobs_stay(scene):
    # Some builds of SQLite overwrite what they delete, which must not be what passes this test.
    scene.sql("PRAGMA secure_delete = OFF")
    shared = filler("shared", 900)
    keep = scene.reading(shared, max_tool_result_tokens=1000)
    session = scene.reading(
        shared,
        filler(SECRET, 900),
        *map(filler, "abcdef"),
        max_tool_result_tokens=1000,
        setup={"title": SECRET},
    )
    scene.send(session, f"Remember {SECRET}.")
    scene.apply(session, c.Compact(force=True, budget=4000))
    update_index(scene.archive)
    (scene.scratch / session).mkdir(parents=True)
    (scene.scratch / session / "note").write_text(SECRET)
    (scene.home / "engine.log").write_text(f"{session} failed: {SECRET}")
    (scene.cwd / "f1.txt").unlink()
    assert {"note", "engine.log", "segue.db-wal"} <= set(files_with(scene.home, SECRET))

    purged(scene, session)
    assert not files_with(scene.home, SECRET) and not (scene.home / "search.db").exists()
    assert not search(scene.archive, SECRET) and search(scene.archive, "shared says")
    assert verify(scene.archive.reader, keep).blobs == 1
    assert [each["session"] for each in scene.json("ls")] == [keep]
    assert "no session" in scene.cli("show", session, code=2)


def test_sub_agents_go_with_their_parent(scene):
    parent, child = delegating(scene)
    assert purged(scene, parent).sub_agents == [child]
    assert not scene.writer.streams() and not files_with(scene.home, SECRET)


def test_a_parent_that_keeps_the_report_is_named_and_still_works(scene):
    parent, child = delegating(scene)
    [note] = scene.json("purge", child, "--dry-run")["notes"]
    purged(scene, child)
    assert f"segue purge {parent}" in note and scene.json("replay", parent, "--verify")["ok"]
    assert scene.json("cost", parent)["own_usd"] and SECRET in scene.cli("show", parent)


def test_forks_are_named_and_go_only_when_asked(scene):
    session = scene.reading(SECRET)
    copy = scene.fork(session)
    further, leaf = scene.fork(copy), scene.fork(copy)
    purged(scene, leaf)
    refusal = scene.cli("purge", session, code=2)
    assert copy in refusal and further in refusal and leaf not in refusal and "--cascade" in refusal
    assert scene.json("purge", session, "--cascade", "--dry-run")["dependants"] == [copy, further]
    assert verify(scene.archive.reader, further).references == 2
    purged(scene, session, cascade=True)
    assert not files_with(scene.home, SECRET)


def test_a_fork_made_after_the_plan_stops_the_purge(scene):
    session = scene.reading(SECRET)
    planned, copy = plan(scene.writer, session), scene.fork(session)
    with pytest.raises(BadInput, match=copy):
        perform(scene.writer, planned.sessions, scene.home)
    assert verify(scene.archive.reader, copy)


def test_a_running_session_is_refused(scene):
    scene.serve(["Done."])
    scene.before_reply = lambda _: asyncio.Event().wait()
    session = scene.begin()
    scene.settle(until=lambda: scene.model.requests)
    assert "segue interrupt" in scene.cli("purge", session, code=2)
    with pytest.raises(BadInput, match="running"):
        perform(scene.writer, [session], scene.home)


def test_a_sub_agent_that_its_parent_waits_for_is_refused(scene):
    scene.serve([use("transfer_task", agent="helper", task="Go."), use("shell", cmd="true")])
    helper = {"toolsets": [{"type": "shell"}]}
    parent = scene.run(sub_agents=["helper"], agents={"helper": helper}, setup={"yolo": False})
    [child] = scene.state(parent).family.children
    assert f"{parent} is waiting" in scene.cli("purge", child, code=2)


def test_an_actor_that_remembers_the_session_cannot_bring_it_back(scene):
    session = scene.reading(SECRET)
    epoch = scene.writer.head(session).epoch
    events = scene.writer.events(session)
    purged(scene, session)
    for expected in (0, len(events)):
        with pytest.raises(Stale), scene.writer.transaction():
            scene.writer.commit(Commit(session, epoch, expected, events=events))
    assert session in scene.runners and "no session" in scene.send(session, "Well?")["error"]
    scene.post(session, c.Start(setup=scene.state(scene.reading()).setup))
    scene.send(session, "Afresh.")
    assert verify(scene.archive.reader, session).requests == 1 and not files_with(scene.home, SECRET)


def test_shared_memories_are_explained(scene):
    scene.serve([use("add_memory", memory=SECRET), "Done."])
    session = scene.run(toolsets=[{"type": "memory", "path": "team.db"}])
    [note] = scene.json("purge", session, "--dry-run")["notes"]
    purged(scene, session)
    assert "team.db" in note and "segue search" in note and not files_with(scene.home, SECRET)


def test_a_purge_that_a_reader_holds_up_says_so_and_can_be_finished(scene, monkeypatch):
    monkeypatch.setattr("eventstore.sqlite.writable._READER_TIMEOUT", 0)
    session, reader = scene.reading(SECRET), open_reader(database(scene.home))
    with reader.snapshot():
        reader.events(session)
        with pytest.raises(SegueError, match=f"segue purge {session}` again"):
            purged(scene, session)
    assert scene.json("purge", session, "--dry-run")["sessions"] == [session]
    purged(scene, session)
    assert not files_with(scene.home, SECRET)
